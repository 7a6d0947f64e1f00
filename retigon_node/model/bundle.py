"""A model bundle: a folder of safetensors files, and a manifest that describes and checksums them."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from retigon_node.errors import BundleError
from retigon_node.findings import OperatingPoint
from retigon_node.shipped import shipped

DEFAULT_BUNDLE = shipped("models/default")
MANIFEST = "manifest.json"
SEGMENTER = "segmenter.safetensors"
CLASSIFIER = "classifier.safetensors"
FAMILIARITY = "familiarity.safetensors"
FILES = (SEGMENTER, CLASSIFIER, FAMILIARITY)
GRAPHS = ("segmenter.graph.npz", "classifier.graph.npz")
"""From format 2 on."""

Version = Annotated[str, Field(pattern=r"^[A-Za-z0-9._+-]{1,48}$")]


class Spec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class SegmenterSpec(Spec):
    file: ClassVar[str] = SEGMENTER
    generation: Literal[1, 2] = 1
    """The first only outlines disc and cup. The second has the outputs of `model.outputs`."""
    encoder: str
    decoder_channels: tuple[int, ...]
    size: int = Field(gt=0, multiple_of=32)
    span: float = Field(gt=1)
    """Width of the second look, in disc diameters."""


class ClassifierSpec(Spec):
    file: ClassVar[str] = CLASSIFIER
    backbone: str
    """The timm name."""
    size: int = Field(gt=0)
    detail: int = Field(gt=0)
    """The crop is reduced to this many pixels before it is enlarged to `size`."""
    span: float = Field(gt=1)
    """Width of the crop, in disc diameters."""


class Thresholds(Spec):
    temperature: float = Field(gt=0)
    bias: float
    """The probability is sigmoid(logit / temperature + bias)."""
    decision: float = Field(gt=0, lt=1)
    entropy: float = Field(ge=0, le=1)
    unfamiliarity: float = Field(gt=0)
    usual_unfamiliarity: float = Field(gt=0)
    """The mean on the photographs that these were fitted to: the reference for drift."""


class OperatingPoints(Spec):
    """The log-odds by which each moves the threshold and the review band, so that a site's own move too."""

    sensitive: float = Field(default=-0.7, lt=0)
    specific: float = Field(default=0.9, gt=0)

    def shift(self, point: OperatingPoint) -> float:
        return {OperatingPoint.SENSITIVE: self.sensitive, OperatingPoint.SPECIFIC: self.specific}.get(
            point, 0
        )


class Source(Spec):
    name: str
    credit: str
    terms: str


class Training(Spec):
    seed: int
    """Also fixes which patients are in which split."""
    segmenter_steps: int = Field(gt=0)
    classifier_steps: int = Field(gt=0)
    validation_auroc: float
    sources: tuple[Source, ...]


class Calibration(Spec):
    """How a site's thresholds were fitted."""

    base: Version
    camera: str | None = None
    patients: tuple[str, ...]
    """Marks of those whom the thresholds were fitted to, by which `evaluate` leaves them out."""


class Manifest(Spec):
    format: Literal[1, 2] = 2
    version: Version
    segmenter: SegmenterSpec
    classifier: ClassifierSpec
    thresholds: Thresholds
    operating_points: OperatingPoints = OperatingPoints()
    training: Training
    calibration: Calibration | None = None
    checksums: dict[str, str]

    @property
    def files(self) -> tuple[str, ...]:
        """Those that belong to the bundle, beside the manifest."""
        return FILES if self.format == 1 else FILES + GRAPHS


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _unusable(folder: Path, cause: str) -> BundleError:
    return BundleError(
        f"The model bundle in {folder} cannot be used: {cause}. "
        "Copy the bundle again, name another with model.bundle, or reinstall retigon-node."
    )


def read_manifest(folder: Path | None = None) -> Manifest:
    folder = folder or DEFAULT_BUNDLE
    try:
        return Manifest.model_validate_json((folder / MANIFEST).read_bytes())
    except OSError as error:
        raise _unusable(folder, f"{MANIFEST} cannot be read ({error.strerror})") from error
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the file"
        raise _unusable(
            folder, f"{MANIFEST} is damaged or from a later release ({place}: {first['msg']})"
        ) from error


def load_bundle(folder: Path | None = None) -> Bundle:
    """Read and verify a bundle; by default the one that ships with the package."""
    folder = folder or DEFAULT_BUNDLE
    manifest = read_manifest(folder)
    for name in manifest.files:
        try:
            if checksum(folder / name) != manifest.checksums.get(name):
                raise _unusable(folder, f"{name} is damaged (its checksum is not the manifest's)")
        except OSError as error:
            raise _unusable(folder, f"{name} cannot be read ({error.strerror})") from error
    return Bundle(folder, manifest)


def write_manifest(folder: Path, manifest: Manifest) -> None:
    (folder / MANIFEST).write_text(manifest.model_dump_json(indent=2) + "\n")
