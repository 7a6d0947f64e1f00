"""The kinds of value that the sections share."""

import codecs
import ipaddress
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
)


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    folder: Path = info.context["folder"] if info.context else Path.cwd()
    return folder / path.expanduser()


def _ae_title(title: str) -> str:
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", title.strip()):
        raise ValueError("an AE title is 1 to 16 ASCII characters, without a backslash")
    return title.strip()


def _host(host: str) -> str:
    if re.search(r"[/:]|^[\d.]+$", host):
        ipaddress.ip_network(host, strict=False)
    elif not re.fullmatch(r"\w[\w-]{0,62}(\.[\w-]{1,63})*\.?", host):
        raise ValueError("a host is an address, a name or, for a sender, a CIDR range")
    return host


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
