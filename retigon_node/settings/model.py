"""Which model grades which camera, and on what."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from retigon_node.findings import OperatingPoint
from retigon_node.headers import Header
from retigon_node.settings.fields import LocalPath, Lower, Section, matching

# A blank would match every camera whose header lacks the attribute.
Mark = Annotated[str, matching(r"(?s)(.*\S.*)?", "what the camera's header says, not spaces")]


class Camera(Section):
    station: Mark | None = None
    model: Mark | None = None
    serial: Mark | None = None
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
        """On all that is given, in any letter case."""
        pairs = (
            (self.station, header.station),
            (self.model, header.camera_model),
            (self.serial, header.camera_serial),
        )
        return all(wanted.strip().casefold() == said.strip().casefold() for wanted, said in pairs if wanted)


class ModelSettings(Section):
    bundle: LocalPath | None = None
    device: Annotated[Literal["auto", "cpu", "cuda"], Lower] = "auto"
    operating_point: Annotated[OperatingPoint, Lower] = OperatingPoint.BALANCED
    float32: bool = False
    workers: int | None = Field(default=None, ge=1, le=64)
