"""The kinds of value that the sections share."""

import ipaddress
import re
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


Lower = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
LocalPath = Annotated[Path, AfterValidator(_beside_config)]
AeTitle = Annotated[str, AfterValidator(_ae_title)]
Host = Annotated[str, AfterValidator(_host)]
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
