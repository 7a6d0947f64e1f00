"""The configuration: retigon.toml, overridden by RETIGON_… variables."""

import difflib
import ipaddress
import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from retigon_node.errors import ConfigError
from retigon_node.records import Header, Kind

PREFIX = "RETIGON_"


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


class Listener(Section):
    ae_title: AeTitle = "RETIGON"
    host: Host = "127.0.0.1"
    port: Port = 11112
    tls: ServerTls | None = None


class Web(Section):
    host: Host = "127.0.0.1"
    port: Port = 8080
    tls: ServerTls | None = None
    proxies: tuple[Host, ...] = ()

    @property
    def is_loopback(self) -> bool:
        return self.host in ("localhost", "::1") or bool(re.fullmatch(r"127(\.\d+){3}", self.host))

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if self.tls else 'http'}://{host}:{self.port}"

    @model_validator(mode="after")
    def _never_plain_on_a_network(self) -> Self:
        if not (self.is_loopback or self.tls or self.proxies):
            raise ValueError("off loopback, set web.tls, or name the HTTPS proxy's address in web.proxies")
        for proxy in self.proxies:
            ipaddress.ip_network(proxy)
        return self


class Sender(Section):
    ae_title: AeTitle
    host: Host
    worklist: bool = False
    token: Annotated[SecretStr, Field(min_length=16)] | None = None


class Destination(Section):
    name: str = Field(pattern=r"^[\w .-]{1,64}$")
    ae_title: AeTitle | None = None
    host: Host | None = None
    port: Port | None = None
    url: str | None = Field(default=None, pattern=r"^https?://[^/@]+(/.*)?$")
    authorization: SecretStr | None = None
    tls: ClientTls | None = None
    send: tuple[Annotated[Literal["sr", "image", "pdf", "original"], Lower], ...] = ("sr", "image")
    sr_class: Annotated[Literal["comprehensive", "enhanced", "comprehensive_3d"], Lower] = "comprehensive"
    commitment: bool = False

    @model_validator(mode="after")
    def _one_protocol(self) -> Self:
        dimse = (self.ae_title, self.host, self.port)
        if not (any(dimse) is False if self.url else all(dimse)):
            raise ValueError("give ae_title, host and port for C-STORE, or only url for STOW-RS")
        if self.url and self.commitment:
            raise ValueError("commitment needs a C-STORE destination")
        return self

    @property
    def kinds(self) -> set[Kind]:
        sr = {"comprehensive": Kind.SR, "enhanced": Kind.ENHANCED_SR, "comprehensive_3d": Kind.SR_3D}
        return {sr[self.sr_class] if name == "sr" else Kind(name) for name in self.send}


class Camera(Section):
    station: str | None = None
    model: str | None = None
    serial: str | None = None
    shadow: bool = False
    bundle: LocalPath | None = None

    @model_validator(mode="after")
    def _names_a_camera(self) -> Self:
        if not (self.station or self.model or self.serial):
            raise ValueError("give at least one of station, model and serial")
        return self

    @property
    def name(self) -> str:
        return " / ".join(filter(None, (self.station, self.model, self.serial)))

    def matches(self, header: Header) -> bool:
        pairs = (
            (self.station, header.station),
            (self.model, header.camera_model),
            (self.serial, header.camera_serial),
        )
        return all(wanted.strip().casefold() == said.strip().casefold() for wanted, said in pairs if wanted)


class ModelSettings(Section):
    bundle: LocalPath | None = None
    device: Annotated[Literal["auto", "cpu", "cuda"], Lower] = "auto"
    float32: bool = False
    workers: int | None = Field(default=None, ge=1, le=64)


class Review(Section):
    audit_share: float = Field(default=0, ge=0, le=1)
    claim_minutes: float = Field(default=10, gt=0)
    overdue_days: float = Field(default=3, gt=0)
    referral_overdue_days: float = Field(default=7, gt=0)


class Settings(Section):
    data_dir: LocalPath
    database_url: SecretStr | None = None
    institution: str = Field(default="Not stated", pattern=r"^[^\\\x00-\x1f]{1,64}$")
    shadow: bool = False
    reserve_mb: int = Field(default=1024, ge=0)
    retention_days: float | None = Field(default=None, gt=0)
    pdf_quiet_seconds: float = Field(default=120, ge=0)
    commitment_wait_seconds: float = Field(default=60, gt=0)
    log_format: Annotated[Literal["text", "json"], Lower] = "text"
    log_level: Annotated[Literal["info", "warning", "error"], Lower] = "info"
    listener: Listener = Listener()
    web: Web = Web()
    model: ModelSettings = ModelSettings()
    review: Review = Review()
    senders: tuple[Sender, ...] = ()
    destinations: tuple[Destination, ...] = ()
    cameras: tuple[Camera, ...] = ()

    @model_validator(mode="after")
    def _distinct_destinations(self) -> Self:
        names = [destination.name for destination in self.destinations]
        if len(set(names)) < len(names):
            raise ValueError("each destination needs a name of its own")
        return self

    def routes(self, kind: Kind) -> list[str]:
        return [destination.name for destination in self.destinations if kind in destination.kinds]

    def in_shadow(self, header: Header) -> bool:
        return self.shadow or any(camera.shadow and camera.matches(header) for camera in self.cameras)

    def bundle_for(self, header: Header) -> Path | None:
        own = (camera.bundle for camera in self.cameras if camera.bundle and camera.matches(header))
        return next(own, self.model.bundle)

    @property
    def bundles(self) -> set[Path | None]:
        return {self.model.bundle, *(camera.bundle for camera in self.cameras if camera.bundle)}


def _from_environment() -> dict[str, Any]:
    for variable in os.environ:
        key = variable.removeprefix(PREFIX).lower().split("__")[0]
        if variable.startswith(PREFIX) and key not in Settings.model_fields:
            # Other programs may share the prefix, so only a near miss is taken for a mistake.
            near = difflib.get_close_matches(key, Settings.model_fields, cutoff=0.85)
            if near or key.startswith(("listener_", "web_", "model_", "review_")):
                raise ConfigError(
                    f"{variable} names no key. Nested keys are written like {PREFIX}LISTENER__PORT."
                )
    # Imported here, since the node's children are handed their settings and need not hold it.
    from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsError

    class Variables(Settings, BaseSettings):  # type: ignore[misc]
        """Only tells pydantic-settings which variables to look for."""

    try:
        return EnvSettingsSource(Variables, env_prefix=PREFIX, env_nested_delimiter="__")()
    except SettingsError as error:
        raise ConfigError(f"A {PREFIX}… variable for a list or a table must hold JSON: {error}.") from error


def _merged(base: Any, override: Any) -> Any:
    if isinstance(base, dict) and isinstance(override, dict):
        return base | {key: _merged(base.get(key), value) for key, value in override.items()}
    return override


def _explain(error: ValidationError) -> str:
    lines = []
    for problem in error.errors():
        key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in problem["loc"])
        plain = {"extra_forbidden": "unknown key", "missing": "this key is required"}
        cause = plain.get(problem["type"], problem["msg"].removeprefix("Value error, "))
        lines.append(f"  {key[1:] or 'file'}: {cause}")
    return "\n".join(lines)


def load_settings(path: Path | None) -> Settings:
    """From `path`, else ./retigon.toml, else the environment alone. Relative paths start at the file."""
    variables = _from_environment()
    file, written = path or Path("retigon.toml"), {}
    if path or file.exists() or "data_dir" not in variables:
        try:
            written = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise ConfigError(
                f"{file} cannot be read: {error.strerror}. "
                "Write one with `retigon init`, or name it with --config."
            ) from error
        except ValueError as error:
            raise ConfigError(f"{file} is not valid TOML in UTF-8: {error}.") from error
    try:
        return Settings.model_validate(_merged(written, variables), context={"folder": file.resolve().parent})
    except ValidationError as error:
        raise ConfigError(f"The configuration ({file}) is not valid:\n{_explain(error)}") from None
