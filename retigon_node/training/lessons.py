"""Each photograph as stage 1 learns from it: cut once to a working size, with all that is known of it."""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from rich.progress import Progress

from retigon_node.errors import RetigonError, TableError
from retigon_node.evaluation.photos import YES_NO, Row
from retigon_node.evaluation.table import Line
from retigon_node.findings import Eye
from retigon_node.grading import read_photo
from retigon_node.images import Floats, Pixels
from retigon_node.model.outputs import Sign
from retigon_node.model.views import Field, Square, cut, find_field
from retigon_node.training.teacher import Taught

WHOLE_SIZE = 448
CLOSE_SIZE, CLOSE_SPAN = 320, 4
OFF_CENTRE = 0.17
"""Of the field's width. A disc further to one side than this tells which eye it is."""
TAUGHT_CUP_WEIGHT = 0.3


@dataclass(frozen=True)
class Plate:
    """A square of a photograph, resampled."""

    pixels: Pixels
    square: Square

    def cut(self, square: Square, size: int) -> Pixels:
        """`square` is in the photograph's pixels."""
        scale, half = len(self.pixels) / self.square.side, len(self.pixels) / 2
        x, y = (square.x - self.square.x) * scale + half, (square.y - self.square.y) * scale + half
        return cut(self.pixels, Square(x, y, square.side * scale, square.angle), size)


@dataclass(frozen=True, kw_only=True)
class Lesson:
    """Outlines are in the photograph's pixels, and None where unknown. The photograph is upright."""

    whole: Plate
    close: Plate | None
    outlines: tuple[Floats | None, Floats | None, Floats | None]
    """Of disc, cup and retina."""
    cup_weight: float
    """How far the cup's outline is trusted."""
    eye: Eye
    signs: Mapping[Sign, float]
    cropped: bool
    masked: bool
    """Outlined by the data's authors, not by a teacher."""

    @property
    def disc(self) -> Square | None:
        return replace(self.close.square, side=self.close.square.side / CLOSE_SPAN) if self.close else None


def _masked_outlines(row: Row, width: int) -> list[Floats | None]:
    assert row.mask
    with Image.open(row.mask) as image:
        regions = np.asarray(image)
    if regions.ndim != 2 or not 0 < regions.max() <= 2:
        raise TableError(f"The mask {row.mask} must have one channel: 0 background, 1 disc, 2 cup.")

    def outline(level: int) -> Floats | None:
        # Enlarged, so that the contour runs along the pixels' edges rather than through their centres.
        fine = cv2.resize((regions >= level).astype(np.uint8) * 255, None, fx=3, fy=3) > 127
        contours, _ = cv2.findContours(fine.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        if not contours:
            return None
        largest = max(contours, key=cv2.contourArea)[:, 0].astype(np.float32)
        return np.asarray((largest + 0.5) * (width / fine.shape[1]), np.float32)

    return [outline(1), outline(2) if row.mask_has_cup else None]


def _around(outline: Floats) -> Square:
    moments = cv2.moments(outline)
    area = moments["m00"]
    return Square(moments["m10"] / area, moments["m01"] / area, 2 * math.sqrt(area / math.pi))


def _is_clear_of_the_edge(disc: Floats, field: Field) -> bool:
    widened = disc.mean(axis=0) + 1.1 * (disc - disc.mean(axis=0))
    return all(cv2.pointPolygonTest(field.hull, tuple(point / field.scale), False) > 0 for point in widened)


def _signs(row: Row, labels: Line, disc: Floats | None, field: Field) -> dict[Sign, float]:
    """Only what is known. Most eyes are not highly myopic, so one that is not said to be is taken as not."""
    notes = row.line.text("notes").lower()
    legible = labels.choice("legible", {**YES_NO, "doubtful": None})
    if not labels.text("legible") and disc is not None:
        legible = True
    signs: dict[Sign, float] = {}
    if row.high_myopia or "myopi" not in notes:
        signs[Sign.MYOPIC] = bool(row.high_myopia)
    if legible is not None:
        signs[Sign.ILLEGIBLE] = not legible
    if row.has_opacity:
        signs[Sign.HAZY] = True
    elif legible and not labels.text("legible"):  # One that needed looking at was not plainly clear.
        signs[Sign.HAZY] = False
    if disc is not None and _is_clear_of_the_edge(disc, field):
        signs[Sign.CUT_OFF] = False
    return signs


def _lesson(row: Row, labels: Line, taught: Taught, whole: Pixels, close: Pixels) -> Lesson:
    """Fills `whole` and `close`."""
    pixels = read_photo(row.path).pixels
    field, width = find_field(pixels), pixels.shape[1]
    if row.mask:
        disc, cup = _masked_outlines(row, width)
    else:
        trusted = labels.choice("outline", {"wrong": False}) is None
        told = taught.get(row.line.text("path"), {}) if trusted else {}
        disc, cup = (
            np.float32(width) * np.array(told[n], np.float32) if n in told else None for n in ("disc", "cup")
        )
    whole[:] = cut(pixels, field.square, WHOLE_SIZE)
    eye, plate = row.eye, None
    if disc is not None:
        at = _around(disc)
        plate = Plate(close, Square(at.x, at.y, at.side * CLOSE_SPAN))
        close[:] = cut(pixels, plate.square, CLOSE_SIZE)
        offset = (at.x - field.square.x) / field.square.side
        if eye is Eye.UNKNOWN and not row.cropped and abs(offset) > OFF_CENTRE:
            eye = Eye.RIGHT if offset > 0 else Eye.LEFT
    retina = field.hull[:, 0] * field.scale if row.cropped or field.is_round else None
    return Lesson(
        whole=Plate(whole, field.square),
        close=plate,
        outlines=(disc, cup, retina),
        cup_weight=1 if row.mask else TAUGHT_CUP_WEIGHT,
        eye=eye,
        signs=_signs(row, labels, disc, field),
        cropped=row.cropped,
        masked=bool(row.mask),
    )


def prepare_lessons(
    rows: Sequence[Row], labels: Mapping[str, Line], taught: Taught, work: Path, progress: Progress
) -> list[Lesson]:
    """`labels` holds, by path, lines that stand in for a row's own `legible` and `outline`."""
    wholes, closes = (
        np.asarray(np.lib.format.open_memmap(work / name, "w+", np.uint8, (len(rows), size, size, 3)))
        for name, size in (("wholes.npy", WHOLE_SIZE), ("closes.npy", CLOSE_SIZE))
    )

    def prepare(row: Row, whole: Pixels, close: Pixels) -> Lesson | None:
        try:
            return _lesson(row, labels.get(row.line.text("path"), row.line), taught, whole, close)
        except TableError:
            raise
        except RetigonError as error:
            progress.console.print(f"Left out {row.path}: {error}", markup=False)
            return None

    with ThreadPoolExecutor() as pool:
        lessons = progress.track(pool.map(prepare, rows, wholes, closes), len(rows), description="Reading")
        return [lesson for lesson in lessons if lesson]
