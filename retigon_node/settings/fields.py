"""The kinds of value that the sections share."""

import codecs
import ipaddress
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    model_validator,
)


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    folder: Path = info.context["folder"] if info.context else Path.cwd()
    return folder / path.expanduser()


def _ae_title(title: str) -> str:
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", title.strip()):
        raise ValueError("an AE title is 1 to 16 ASCII characters, without a backslash")
    return title.strip()


def _is_network(text: str) -> bool:
    try:
        ipaddress.ip_network(text, strict=False)
    except ValueError:
        return False
    return True


def _host_or_range(host: str) -> str:
    is_name = re.fullmatch(r"\w[\w-]{0,62}(\.[\w-]{1,63})*\.?", host) and not re.fullmatch(r"[\d.]+", host)
    if not (is_name or _is_network(host)):
        raise ValueError(
            "a host is an address, a name or, for a sender, a CIDR range, with no scheme or port"
        )
    return host


def _host(host: str) -> str:
    if "/" in _host_or_range(host):
        raise ValueError("it must be one address or name, not a range")
    return host


def matching(pattern: str, meaning: str) -> AfterValidator:
    """Like pydantic's `pattern`, but its error gives the meaning and not the expression."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"it must be {meaning}")
        return text

    return AfterValidator(check)


def _character_set(name: str) -> str:
    from pydicom.charset import python_encoding  # Too slow an import for the sites that name none.

    terms = [term.strip().upper() for term in name.split("\\")]
    if any(terms) and all(term in python_encoding for term in terms):
        return "\\".join(terms)
    with suppress(LookupError, ValueError):
        if b"Name^1".decode(name) == "Name^1":
            return codecs.lookup(name).name
    raise ValueError(
        'a character set is a DICOM term or a code page, such as "ISO_IR 144", "GBK" or "cp1251"'
    )


Lower = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
LocalPath = Annotated[Path, AfterValidator(_beside_config)]
AeTitle = Annotated[str, AfterValidator(_ae_title)]
Host = Annotated[str, AfterValidator(_host)]
HostOrRange = Annotated[str, AfterValidator(_host_or_range)]
CharacterSet = Annotated[str, AfterValidator(_character_set)]
Port = Annotated[int, Field(ge=1, le=65535)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class ServerTls(Section):
    certificate: LocalPath
    key: LocalPath
    client_ca: LocalPath | None = None


class ClientTls(Section):
    ca: LocalPath | None = None
    certificate: LocalPath | None = None
    key: LocalPath | None = None

    @model_validator(mode="after")
    def _key_has_a_certificate(self) -> Self:
        if self.key and not self.certificate:
            raise ValueError("a key needs its certificate")
        return self
