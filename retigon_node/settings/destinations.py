"""Where results go: a tagged union, with a transport for each member."""

from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, SecretStr, Tag, model_validator

from retigon_node.records import Kind
from retigon_node.settings.fields import AeTitle, ClientTls, Host, Lower, Port, Section, matching

Name = Annotated[str, matching(r"[\w .-]{1,64}", "1 to 64 letters, digits, spaces, dots or hyphens")]
Url = Annotated[
    str, matching(r"https?://[^/@]+(/[^?#]*)?", "an http:// or https:// URL, with no user name or query")
]
StowUrl = Annotated[str, matching(r"https?://[^/@]+(/.*)?", "an http:// or https:// URL, with no user name")]
Uri = Annotated[str, matching(r"[a-z][a-z0-9+.-]*:\S+", 'a URI, such as "https://hospital.example/mrn"')]
Sent = Annotated[Literal["sr", "image", "pdf", "original", "rejection"], Lower]
Namespace = Annotated[str, Field(max_length=200)]


class Named(Section):
    name: Name
    tls: ClientTls | None = None


class Archive(Named):
    send: tuple[Sent, ...] = ("sr", "image")
    sr_class: Annotated[Literal["comprehensive", "enhanced", "comprehensive_3d"], Lower] = "comprehensive"

    @property
    def kinds(self) -> set[Kind]:
        """The objects that it is sent."""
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
    url: StowUrl
    authorization: SecretStr | None = None
    commitment: Literal[False] = False
    """Only a C-STORE destination can be asked for it."""


class Record(Named):
    """An electronic health record."""

    pdf: bool = False
    """Whether each message carries the visit's PDF."""


class Hl7Destination(Record):
    protocol: Annotated[Literal["hl7"], Lower]
    host: Host
    port: Port
    sending_application: Namespace = "RETIGON"
    sending_facility: Namespace = ""
    receiving_application: Namespace = ""
    receiving_facility: Namespace = ""
    default_issuer: Namespace = ""
    """Of a patient ID whose header names none."""

    @property
    def kinds(self) -> set[Kind]:
        return {Kind.HL7}


class OAuthClient(Section):
    token_url: Url
    client_id: str
    client_secret: SecretStr
    scope: str = ""


class FhirDestination(Record):
    protocol: Annotated[Literal["fhir"], Lower]
    url: Url
    authorization: SecretStr | None = None
    oauth: OAuthClient | None = None
    patient_systems: dict[str, Uri] = Field(default_factory=dict)
    """The identifier system of each issuer of patient IDs; "" stands for no issuer."""
    resolve_patient: bool = False

    @model_validator(mode="after")
    def _one_login(self) -> Self:
        if self.authorization and self.oauth:
            raise ValueError("give authorization or oauth, not both")
        return self

    @property
    def kinds(self) -> set[Kind]:
        return {Kind.FHIR}


def _protocol(given: Any) -> str:
    """An archive need not name its protocol: a `url` means STOW-RS."""
    keys = given if isinstance(given, dict) else getattr(given, "__dict__", {})
    return str(keys.get("protocol", "stow" if "url" in keys else "dicom")).strip().lower()


Destination = Annotated[
    Annotated[DimseDestination, Tag("dicom")]
    | Annotated[StowDestination, Tag("stow")]
    | Annotated[Hl7Destination, Tag("hl7")]
    | Annotated[FhirDestination, Tag("fhir")],
    Discriminator(
        _protocol, custom_error_type="protocol", custom_error_message="protocol is dicom, stow, hl7 or fhir"
    ),
]
