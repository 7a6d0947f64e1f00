"""Where results go."""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    SecretStr,
    model_validator,
)

from retigon_node.records import Kind
from retigon_node.settings.fields import AeTitle, ClientTls, Host, Lower, Port, Section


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
