"""Which model grades which camera, and on what."""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    model_validator,
)

from retigon_node.findings import OperatingPoint
from retigon_node.headers import Header
from retigon_node.settings.fields import LocalPath, Lower, Section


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
    operating_point: Annotated[OperatingPoint, Lower] = OperatingPoint.BALANCED
    float32: bool = False
    workers: int | None = Field(default=None, ge=1, le=64)
