"""The table of photographs that training, calibration and evaluation read, and its split by patient."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from retigon_node.errors import TableError
from retigon_node.evaluation.table import Line, read_table
from retigon_node.findings import Eye, is_high_myopia

YES_NO = {"1": True, "0": False, "yes": True, "no": False, "true": True, "false": False}
LABELS: dict[str, bool | None] = {
    **YES_NO,
    **dict.fromkeys(("glaucoma", "glaucoma_suspected", "positive"), True),
    **dict.fromkeys(("no_glaucoma", "normal", "healthy", "negative"), False),
    **dict.fromkeys(("suspect", "ungradable"), None),
}
EYES = {**dict.fromkeys(("r", "od", "right"), Eye.RIGHT), **dict.fromkeys(("l", "os", "left"), Eye.LEFT)}


class Split(StrEnum):
    TRAIN = "train"
    VALIDATION = "validation"
    TEST = "test"
    EXTERNAL = "external"


@dataclass(frozen=True, kw_only=True)
class Row:
    line: Line
    path: Path
    label: bool | None
    patient: str
    eye: Eye
    source: str
    external: bool
    cropped: bool
    mask: Path | None
    mask_has_cup: bool
    high_myopia: bool | None
    chosen_by_model: bool
    """Labelled only because the model sent it to review, so no fair sample of the site."""

    @property
    def has_opacity(self) -> bool:
        return any(word in self.line.text("notes").lower() for word in ("cataract", "media opacity"))

    def lot(self, seed: int) -> float:
        """The patient's place between 0 and 1. Adding rows never moves a patient."""
        return int.from_bytes(hashlib.sha256(f"{seed}:{self.patient}".encode()).digest()[:4]) / 2**32

    def split(self, seed: int) -> Split:
        if self.external:
            return Split.EXTERNAL
        lot = self.lot(seed)
        return Split.TRAIN if lot < 0.7 else Split.VALIDATION if lot < 0.8 else Split.TEST


def _row(line: Line, folder: Path) -> Row:
    def file(column: str) -> Path:
        return folder / line.cells.get(column, "").replace("\\", "/")

    if not line.text("patient"):
        raise line.error("patient", "filled in, since splits and intervals are by patient")
    stated_myopia = line.choice("high_myopia", YES_NO)
    measured_myopia = is_high_myopia(line.number("spherical_equivalent"), line.number("axial_length"))
    return Row(
        line=line,
        path=file("path"),
        label=line.choice("label", LABELS),
        patient=line.text("patient").casefold(),
        eye=line.choice("eye", EYES) or Eye.UNKNOWN,
        source=line.text("source").lower() or "site",
        external=bool(line.choice("role", {"train": False, "external": True})),
        cropped=bool(line.choice("view", {"full": False, "crop": True})),
        mask=file("mask") if line.text("mask") else None,
        mask_has_cup=bool(line.choice("mask_kind", {"disc": False, "disc+cup": True})),
        high_myopia=measured_myopia if stated_myopia is None else stated_myopia,
        chosen_by_model=bool(line.choice("selection", {"random": False, "model": True, "reviewer": True})),
    )


def read_photos(table: Path, required: Sequence[str] = ("path", "label", "patient")) -> list[Row]:
    """Paths are relative to the table."""
    return [_row(line, table.parent) for line in read_table(table, required)]


def require_files(rows: Sequence[Row]) -> None:
    """Fail before the long work, not in the middle of it."""
    missing = [(row, path) for row in rows for path in (row.path, row.mask) if path and not path.is_file()]
    if missing:
        row, path = missing[0]
        raise TableError(f"{row.line.place}: there is no file {path} ({len(missing)} missing in all).")


def check_sources(rows: Sequence[Row], names: Sequence[str]) -> None:
    known = sorted({row.source for row in rows})
    if unknown := sorted(set(names) - set(known)):
        raise TableError(f"The table has no source {unknown[0]!r}. It has: {', '.join(known)}.")
