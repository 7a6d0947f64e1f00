"""What the Python API returns, and its forms as JSON, as a row and as a picture."""

import io
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from retigon_node.errors import ConfigError, RetigonError
from retigon_node.findings import Finding, Outcome
from retigon_node.grading import Subject
from retigon_node.images import Floats
from retigon_node.records import Result


def _summary(finding: Finding, *, outlines: bool) -> dict[str, Any]:
    summary = finding.summary()
    if outlines and finding.disc:
        summary["disc"] |= {"outline": finding.disc.outline, "cup_outline": finding.disc.cup_outline}
    return summary


def _row(entry: dict[str, Any], threshold: float | None, *, outlines: bool) -> dict[str, Any]:
    row: dict[str, Any] = {}
    disc = entry["disc"] or {}
    for name, value in entry.items():
        if name == "disc":
            row |= {f"disc_{part}": disc.get(part) for part in ("x", "y", "diameter")}
        elif name != "frames":
            row[name] = value
    row["threshold"] = threshold
    if outlines:
        row |= {"disc_outline": disc.get("outline"), "cup_outline": disc.get("cup_outline")}
    return row


@dataclass(frozen=True, kw_only=True, repr=False)
class Analysis(Finding):
    """The finding on a photograph or, where it has several frames, on the most serious one."""

    file: Path | None = None
    frames: tuple[Finding, ...] = ()
    """Each frame's finding, if there are several."""
    subject: Subject | None = field(default=None, compare=False)
    """The pixels, if they were kept for the picture."""

    def __repr__(self) -> str:
        said = {name: self.entry()[name] for name in ("outcome", "probability", "vcdr", "reason", "file")}
        listed = ", ".join(f"{name}={value!r}" for name, value in said.items() if value is not None)
        return f"Analysis({listed})"

    def entry(self, *, outlines: bool = False) -> dict[str, Any]:
        """The object that `retigon analyze --json` prints."""
        entry = {"file": self.file and str(self.file), **_summary(self, outlines=outlines)}
        if self.frames:
            entry["frames"] = [_summary(frame, outlines=outlines) for frame in self.frames]
        return entry

    def row(self, *, outlines: bool = False) -> dict[str, Any]:
        """For a DataFrame or a CSV file. Every result has the same keys."""
        return _row(self.entry(outlines=outlines), self.threshold, outlines=outlines)

    def saliency_map(self) -> Floats | None:
        """A square grid over the crop, from -1 (reassuring) to 1 (suspicious). None without a score."""
        if not self.saliency:
            return None
        side = math.isqrt(len(self.saliency.evidence))
        return np.array([patch / 100 for patch in self.saliency.evidence], np.float32).reshape(side, side)

    def picture(self) -> Image.Image:
        """The result picture, as the PACS gets it. Raises `ConfigError` if the pixels were not kept."""
        from retigon_node.reports.picture import draw

        if not self.subject:
            raise ConfigError("The pixels were not kept. Call analyze_many with pictures=True.")
        return Image.fromarray(draw(Result(self), self.subject.header, self.subject.photo))

    def _repr_png_(self) -> bytes | None:
        """A notebook shows the picture."""
        if not self.subject:
            return None
        self.picture().save(encoded := io.BytesIO(), "PNG", compress_level=1)
        return encoded.getvalue()


@dataclass(frozen=True, kw_only=True)
class Failure:
    """Among many photographs, one that could not be read."""

    outcome: ClassVar[str] = "error"
    file: Path | None
    error: RetigonError
    model: str

    def entry(self, *, outlines: bool = False) -> dict[str, Any]:
        """As `Analysis.entry`, with no numbers."""
        nothing = Analysis(outcome=Outcome.DECLINED, model=self.model, reason=str(self.error), file=self.file)
        return nothing.entry(outlines=outlines) | {"outcome": self.outcome}

    def row(self, *, outlines: bool = False) -> dict[str, Any]:
        """As `Analysis.row`, with no numbers."""
        return _row(self.entry(), None, outlines=outlines)
