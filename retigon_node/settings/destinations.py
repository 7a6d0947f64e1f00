"""Where results go: a tagged union, with a transport for each member."""

from typing import Annotated, Any, Literal

from pydantic import Discriminator, Field, SecretStr, Tag

from retigon_node.records import Kind
from retigon_node.settings.fields import AeTitle, ClientTls, Host, Lower, Port, Section


class Named(Section):
    name: str = Field(pattern=r"^[\w .-]{1,64}$")
    tls: ClientTls | None = None


class Archive(Named):
    send: tuple[Annotated[Literal["sr", "image", "pdf", "original", "rejection"], Lower], ...] = (
        "sr",
        "image",
    )
    sr_class: Annotated[Literal["comprehensive", "enhanced", "comprehensive_3d"], Lower] = "comprehensive"

    @property
    def kinds(self) -> set[Kind]:
        sr = {"comprehensive": Kind.SR, "enhanced": Kind.ENHANCED_SR, "comprehensive_3d": Kind.SR_3D}
        return {sr[self.sr_class] if name == "sr" else Kind(name) for name in self.send}


class DimseDestination(Archive):
    protocol: Annotated[Literal["dicom"], Lower] = "dicom"
    ae_title: AeTitle
    host: Host
    port: Port
    commitment: bool = False


class StowDestination(Archive):
    protocol: Annotated[Literal["stow"], Lower] = "stow"
    url: str = Field(pattern=r"^https?://[^/@]+(/.*)?$")
    authorization: SecretStr | None = None
    commitment: Literal[False] = False
    """Only a C-STORE destination can be asked for it."""


def _protocol(given: Any) -> str:
    """An archive need not name its protocol: a `url` means STOW-RS."""
    keys = given if isinstance(given, dict) else getattr(given, "__dict__", {})
    return str(keys.get("protocol", "stow" if "url" in keys else "dicom")).strip().lower()


Destination = Annotated[
    Annotated[DimseDestination, Tag("dicom")] | Annotated[StowDestination, Tag("stow")],
    Discriminator(_protocol, custom_error_type="protocol", custom_error_message="protocol is dicom or stow"),
]
