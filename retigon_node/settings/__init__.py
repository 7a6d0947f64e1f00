"""The configuration."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, SecretStr, model_validator

from retigon_node.headers import Header
from retigon_node.records import Kind
from retigon_node.settings.advice import Advice
from retigon_node.settings.destinations import Destination, DimseDestination
from retigon_node.settings.fields import LocalPath, Lower, Section, matching
from retigon_node.settings.intake import Listener, Sender
from retigon_node.settings.model import Camera, ModelSettings
from retigon_node.settings.web import Review, Web

Institution = Annotated[
    str, matching(r"[^\\\x00-\x1f]{1,64}", "one line of 1 to 64 characters, without a backslash")
]


class Settings(Section):
    """docs/configuration.md gives each key's meaning."""

    data_dir: LocalPath
    database_url: SecretStr | None = None
    institution: Institution = "Not stated"
    shadow: bool = False
    reserve_mb: int = Field(default=1024, ge=0)
    retention_days: float | None = Field(default=None, gt=0)
    pdf_quiet_seconds: float = Field(default=120, ge=0)
    commitment_wait_seconds: float = Field(default=60, gt=0)
    log_format: Annotated[Literal["text", "json"], Lower] = "text"
    log_level: Annotated[Literal["debug", "info", "warning", "error"], Lower] = "info"
    listener: Listener = Listener()
    web: Web = Web()
    model: ModelSettings = ModelSettings()
    review: Review = Review()
    advice: Advice = Advice()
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
        """The names of the destinations that are sent this kind of object."""
        return [destination.name for destination in self.destinations if kind in destination.kinds]

    @property
    def archives(self) -> list[DimseDestination]:
        """The destinations that are reached by DICOM associations."""
        return [destination for destination in self.destinations if isinstance(destination, DimseDestination)]

    def in_shadow(self, header: Header) -> bool:
        """Whether the whole node is, or the camera that took this photograph."""
        return self.shadow or any(camera.shadow and camera.matches(header) for camera in self.cameras)

    def bundle_for(self, header: Header) -> Path | None:
        """The first matching camera's, else the node's. None stands for the shipped one."""
        own = (camera.bundle for camera in self.cameras if camera.bundle and camera.matches(header))
        return next(own, self.model.bundle)

    @property
    def bundles(self) -> set[Path | None]:
        """Every one that `bundle_for` can return."""
        return {self.model.bundle, *(camera.bundle for camera in self.cameras if camera.bundle)}
