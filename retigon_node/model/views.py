"""What each network sees of a photograph. Training and serving both come through here."""

import math
from dataclasses import dataclass
from functools import cache
from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray

from retigon_node.images import Floats, Pixels, shrink
from retigon_node.model.bundle import ClassifierSpec

OVERVIEW_SIDE = 256


@dataclass(frozen=True)
class Square:
    """A region of an image, turned by `angle` radians about its centre."""

    x: float
    y: float
    side: float
    angle: float = 0.0

    def scaled(self, factor: float) -> Square:
        return Square(self.x * factor, self.y * factor, self.side * factor, self.angle)

    def to_image(self, points: Floats, size: int) -> Floats:
        """Where (column, row) points of a size × size view of this square lie in the image."""
        matrix = self.matrix(size)
        return (points @ matrix[:, :2].T + matrix[:, 2]).astype(np.float32)

    def to_view(self, points: Floats, size: int) -> Floats:
        """The inverse of `to_image`."""
        matrix = cv2.invertAffineTransform(self.matrix(size))
        return (points @ matrix[:, :2].T + matrix[:, 2]).astype(np.float32)

    def matrix(self, size: int) -> NDArray[np.float64]:
        """From a size × size view of this square to the image."""
        cos, sin = math.cos(self.angle) * self.side, math.sin(self.angle) * self.side
        corner = self.x - (cos - sin) / 2, self.y - (sin + cos) / 2
        return np.array([[cos / size, -sin / size, corner[0]], [sin / size, cos / size, corner[1]]])


def cut(pixels: Pixels, square: Square, size: int) -> Pixels:
    """Resample a square to size × size without aliasing. What lies outside the image is black."""
    oversampled = size * math.ceil(square.side / size)
    matrix = square.matrix(oversampled)
    matrix[:, 2] += matrix[:, :2] @ (0.5, 0.5) - 0.5  # OpenCV counts from pixel centres.
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    view = cv2.warpAffine(pixels, matrix, (oversampled, oversampled), flags=flags)
    return shrink(cast(Pixels, view), oversampled // size)


@dataclass(frozen=True)
class Field:
    """The lit part of a photograph, found in a small copy of it."""

    overview: Pixels
    scale: int
    lit: NDArray[np.bool_]
    square: Square
    """Around the lit part, in the photograph's pixels."""
    hull: Floats
    """The lit part's convex outline, in the overview's pixels."""

    @property
    def is_round(self) -> bool:
        """Whether it looks like a camera's field stop: a filled circle, perhaps cut at top and bottom."""
        _, radius = cv2.minEnclosingCircle(self.hull)
        _, _, width, height = cv2.boundingRect(self.hull)
        area = cv2.contourArea(self.hull)
        return area > 0.74 * math.pi * radius**2 and area < 0.93 * width * height

    def view(self, pixels: Pixels, size: int) -> Pixels:
        """From the overview, unless the field is too small a part of it."""
        small = self.square.scaled(1 / self.scale)
        return cut(self.overview, small, size) if small.side >= size else cut(pixels, self.square, size)


def find_field(pixels: Pixels) -> Field:
    scale = max(1, min(max(pixels.shape[:2]) // OVERVIEW_SIDE, *pixels.shape[:2]))
    if scale > 3:
        scale -= scale % 2  # Four times as fast to shrink by.
    overview = shrink(pixels, scale)
    brightness = np.maximum(np.maximum(overview[..., 0], overview[..., 1]), overview[..., 2])
    black, bright = np.percentile(brightness[::2, ::2], (1, 90))
    lit = brightness > min(black, 20) + 0.1 * bright
    # Opening removes burned-in text, which would widen the field.
    solid = cv2.morphologyEx(lit.view(np.uint8), cv2.MORPH_OPEN, np.ones((7, 7), np.uint8))
    contours, _ = cv2.findContours(
        solid if solid.any() else solid + 1, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
    )
    hull = cv2.convexHull(np.vstack(contours))
    left, top, width, height = cv2.boundingRect(hull)
    square = Square(left + width / 2, top + height / 2, max(width, height))
    return Field(overview, scale, lit, square.scaled(scale), hull.astype(np.float32) + 0.5)


@cache
def circle(size: int, diameter: float) -> Pixels:
    """A centred mask; the diameter is a fraction of the side."""
    offsets = (np.arange(size) + 0.5) / size - 0.5
    return (np.hypot(offsets[:, None], offsets) <= diameter / 2).astype(np.uint8)


def standardise(view: Pixels) -> Floats:
    """A network's input, RGB × rows × columns, rid of the camera's tint and exposure.

    The statistics come from the middle, so that a dark surround does not move them.
    """
    mean, deviation = cv2.meanStdDev(view, mask=circle(len(view), 0.7))
    spread = max(math.sqrt(float(np.square(deviation).mean())), 1.0)
    planes = view.transpose(2, 0, 1).astype(np.float32, order="C")
    planes -= mean.astype(np.float32)[:, None]
    planes /= spread
    return np.clip(planes, -4, 4, out=planes)


def classifier_input(detail: Pixels, spec: ClassifierSpec) -> Floats:
    """`detail` is the disc cut at `spec.detail` pixels: coarse enough that every camera looks as sharp."""
    enlarged = cv2.resize(detail, (spec.size, spec.size), interpolation=cv2.INTER_CUBIC)
    return standardise(cast(Pixels, enlarged))
