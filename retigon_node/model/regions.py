"""From a plane of stage 1's logits to outlines in the photograph."""

import math
from dataclasses import dataclass
from typing import cast

import cv2
import numpy as np

from retigon_node.images import Floats, Pixels
from retigon_node.model.views import Square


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

    def height(self, up: float = 0.0) -> float:
        """Along the direction that lies `up` radians clockwise from the photograph's top."""
        return float(np.ptp(self.outline @ np.array([-math.sin(up), math.cos(up)], np.float32)))

    def evenly_spaced(self, count: int) -> Floats:
        closed = np.vstack([self.outline, self.outline[:1]])
        along = np.concatenate([[0], np.cumsum(np.hypot(*np.diff(closed, axis=0).T))])
        stops = np.linspace(0, along[-1], count, endpoint=False)
        return np.column_stack([np.interp(stops, along, axis) for axis in closed.T]).astype(np.float32)

    def around(self, span: float, angle: float = 0.0) -> Square:
        return Square(self.x, self.y, self.diameter * span, angle)

    def agrees_with(self, other: Region) -> bool:
        near = math.dist((self.x, self.y), (other.x, other.y)) < 0.25 * self.diameter
        return near and 0.75 < self.diameter / other.diameter < 1.33


def find_regions(logits: Floats, square: Square, *, size: int, smallest: float) -> list[Region]:
    """The convex outline of each patch of positive logits in a view of `square`, the strongest first.

    They are traced at `size` pixels across. One narrower than `smallest`, of the view's width, is a speck.
    """
    fine = cv2.resize(logits, (size, size))
    contours, _ = cv2.findContours((fine > 0).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    found = []
    for contour in contours:
        if cv2.contourArea(contour) <= (smallest * size) ** 2 * math.pi / 4:
            continue
        left, top, width, height = cv2.boundingRect(contour)
        box = fine[top : top + height, left : left + width]
        inside = box[box > 0]
        hull = cast(Pixels, cv2.convexHull(contour))
        outline = square.to_image(hull[:, 0].astype(np.float32) + 0.5, size)
        moments = cv2.moments(outline)
        region = Region(
            outline,
            x=moments["m10"] / moments["m00"],
            y=moments["m01"] / moments["m00"],
            diameter=2 * math.sqrt(moments["m00"] / math.pi),
            confidence=float(np.mean(1 / (1 + np.exp(-inside)))),
        )
        found.append((float(inside.sum()), region))
    return [region for _, region in sorted(found, key=lambda pair: -pair[0])]
