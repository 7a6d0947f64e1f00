"""One view for stage 1 to learn from, with its right answers."""

from dataclasses import dataclass, field
from typing import cast

import cv2
import numpy as np

from retigon_node.findings import Eye
from retigon_node.images import Floats, Pixels, shrink
from retigon_node.model.outputs import CUP, DISC, Sign
from retigon_node.model.views import Square
from retigon_node.training.lessons import Lesson, Plate


@dataclass(kw_only=True)
class Example:
    """Changes are made in place, and mend the answers that they make untrue."""

    view: Pixels
    masks: Pixels
    """Rows × columns × (disc, cup, retina), 0 to 255."""
    trust: list[float]
    """In each of those masks; 0 for one that is unknown."""
    signs: dict[Sign, float] = field(default_factory=dict)
    """The chance of each that is known."""
    up: float | None = None
    """Radians clockwise from the top of the view to the top of the eye."""
    eye: Eye = Eye.UNKNOWN
    disc: Square | None = None

    @property
    def size(self) -> int:
        return len(self.view)

    def forget(self, *signs: Sign) -> None:
        for sign in signs:
            self.signs.pop(sign, None)

    def forget_outlines(self) -> None:
        self.trust[DISC] = self.trust[CUP] = 0

    def keep(self, window: Pixels) -> None:
        """Blacken all else. `window` is 1 or 0 at each pixel."""
        self.view, self.masks = (cast(Pixels, cv2.copyTo(a, window)) for a in (self.view, self.masks))

    def mirror(self) -> None:
        self.view, self.masks = (cast(Pixels, cv2.flip(a, 1)) for a in (self.view, self.masks))
        self.up, self.eye = None if self.up is None else -self.up, self.eye.opposite
        self.disc = self.disc and Square(self.size - self.disc.x, self.disc.y, self.disc.side)


def _filled(outline: Floats | None, square: Square, size: int) -> Pixels:
    fine = np.zeros((2 * size, 2 * size), np.uint8)
    if outline is not None:
        points = square.to_view(outline, 2 * size) - 0.5
        cv2.fillPoly(fine, [np.rint(points * 16).astype(np.int32)], (255,), shift=4)
    return shrink(fine, 2)


def example_of(lesson: Lesson, plate: Plate, square: Square, size: int) -> Example:
    known = [float(outline is not None) for outline in lesson.outlines]
    known[CUP] *= lesson.cup_weight
    disc = None
    if lesson.disc:
        [(x, y)] = square.to_view(np.array([[lesson.disc.x, lesson.disc.y]], np.float32), size)
        disc = Square(float(x), float(y), lesson.disc.side * size / square.side)
    return Example(
        view=plate.cut(square, size),
        masks=cast(Pixels, cv2.merge([_filled(outline, square, size) for outline in lesson.outlines])),
        trust=known,
        signs={Sign.FUNDUS: True, Sign.SEVERAL: False, Sign.DRAWN_ON: False, **lesson.signs},
        up=-square.angle,
        eye=lesson.eye,
        disc=disc,
    )
