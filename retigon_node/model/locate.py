"""Stage 1: a look at the whole field to find the disc, then a close look to outline disc and cup."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import cv2
import numpy as np

from retigon_node.images import Floats, Pixels
from retigon_node.model.bundle import SegmenterSpec
from retigon_node.model.forward import Forward
from retigon_node.model.views import Field, Square, cut, find_field, standardise

SUBPIXELS = 3
SMALLEST_DISC = 0.04
"""Of a view's width. Anything smaller is a speck."""


@dataclass(frozen=True)
class Region:
    outline: Floats
    """(column, row) points in the photograph."""
    x: float
    y: float
    diameter: float
    """Of a circle of the same area."""
    confidence: float
    """The network's mean probability inside."""

    @property
    def height(self) -> float:
        return float(np.ptp(self.outline[:, 1]))

    def evenly_spaced(self, count: int) -> Floats:
        closed = np.vstack([self.outline, self.outline[:1]])
        along = np.concatenate([[0], np.cumsum(np.hypot(*np.diff(closed, axis=0).T))])
        stops = np.linspace(0, along[-1], count, endpoint=False)
        return np.column_stack([np.interp(stops, along, axis) for axis in closed.T]).astype(np.float32)

    def around(self, span: float) -> Square:
        return Square(self.x, self.y, self.diameter * span)


@dataclass(frozen=True)
class Located:
    field: Field
    fundus: float
    """The network's probability that the photograph shows a fundus."""
    glimpse: Region | None
    """The disc at the first look."""
    disc: Region | None = None
    cup: Region | None = None

    @property
    def vcdr(self) -> float | None:
        """The vertical cup-to-disc ratio; unknown when no cup was seen."""
        return min(1.0, self.cup.height / self.disc.height) if self.disc and self.cup else None


def sigmoid(logit: float) -> float:
    return 0.5 + 0.5 * math.tanh(logit / 2)


def _strongest_region(logits: Floats, square: Square) -> Region | None:
    if not np.isfinite(logits).all():
        raise FloatingPointError("stage 1 returned values that are not numbers")
    size = len(logits) * SUBPIXELS
    fine = cv2.resize(logits, (size, size))
    contours, _ = cv2.findContours((fine > 0).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)

    def inside(contour: Pixels) -> Floats:
        left, top, width, height = cv2.boundingRect(contour)
        box = fine[top : top + height, left : left + width]
        return cast(Floats, box[box > 0])

    large = [
        cast(Pixels, c) for c in contours if cv2.contourArea(c) > (SMALLEST_DISC * size) ** 2 * math.pi / 4
    ]
    if not large:
        return None
    best = max(large, key=lambda contour: float(inside(contour).sum()))
    outline = square.to_image(cv2.convexHull(best)[:, 0].astype(np.float32) + 0.5, size)
    moments = cv2.moments(outline)
    return Region(
        outline,
        x=moments["m10"] / moments["m00"],
        y=moments["m01"] / moments["m00"],
        diameter=2 * math.sqrt(moments["m00"] / math.pi),
        confidence=float(np.mean(1 / (1 + np.exp(-inside(best))))),
    )


def locate(photos: Sequence[Pixels], segment: Forward, spec: SegmenterSpec) -> list[Located]:
    fields = [find_field(pixels) for pixels in photos]
    seen = segment(np.stack([standardise(field.view(spec.size)) for field in fields]))
    found = [
        Located(field, sigmoid(logit), _strongest_region(mask[0], field.square))
        for field, mask, logit in zip(fields, seen["masks"], seen["fundus"], strict=True)
    ]
    squares = {index: first.glimpse.around(spec.span) for index, first in enumerate(found) if first.glimpse}
    if squares:
        seen = segment(np.stack([standardise(cut(photos[i], at, spec.size)) for i, at in squares.items()]))
        for (index, square), (disc, cup) in zip(squares.items(), seen["masks"], strict=True):
            first = found[index]
            regions = (_strongest_region(logits, square) for logits in (disc, np.minimum(disc, cup)))
            found[index] = Located(first.field, first.fundus, first.glimpse, *regions)
    return found
