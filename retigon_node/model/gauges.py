"""What the gate measures for itself: exposure and colour, which the networks' views are rid of."""

import math
from dataclasses import dataclass
from typing import cast

import cv2
import numpy as np

from retigon_node.images import Floats, Pixels, every
from retigon_node.model.regions import Region
from retigon_node.model.views import Field, circle, cut

SHARP_EDGE = 40
"""Levels of green."""
INK_SIZE = 128
GAUGE_SIZE = 96
"""The disc is measured at 48 pixels across, whatever the camera."""


@dataclass(frozen=True)
class Light:
    """Of the whole lit field. Levels are 0 to 255."""

    red: float = 0
    green: float = 0
    blue: float = 0
    """The mean of each."""
    brightest: float = 0
    """Leaving out the highest 1%."""
    saturated: float = 0
    """The share that is saturated in red."""
    off_axis: float = 0
    """The variance away from a single tint."""
    off_curve: float = 0
    """The variance of colour among places of equal brightness. A colour map leaves none."""


def _planes(pixels: Pixels, where: Pixels) -> Floats:
    """RGB × the chosen pixels. NumPy is many times slower along an axis of three."""
    chosen = where.view(bool)
    return np.array([plane[chosen] for plane in cv2.split(pixels)], np.float32)


def _off_curve(pixels: Pixels, lit: Pixels) -> float:
    """On a coarse grid and away from every sharp edge, across which colours are mixed."""
    steps = cv2.morphologyEx(cv2.extractChannel(pixels, 1), cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8))
    inner = cast(Pixels, cv2.erode(lit, np.ones((9, 9), np.uint8))) & (steps < SHARP_EDGE)
    colours = _planes(cast(Pixels, cv2.blur(pixels, (3, 3))), inner).astype(np.float64)
    levels = colours.sum(axis=0).astype(np.intp)
    counts = np.maximum(np.bincount(levels), 1)
    explained = sum(float((np.bincount(levels, channel) ** 2 / counts).sum()) for channel in colours)
    return (float(np.square(colours).sum()) - explained) / max(len(levels), 1)


def measure_light(field: Field) -> Light:
    pixels, lit = every(2, field.overview), every(2, field.lit.view(np.uint8))
    colours = _planes(pixels, lit)
    if (count := colours.shape[1]) < 16:
        return Light()
    red, green, blue = colours.mean(axis=1).tolist()
    return Light(
        red,
        green,
        blue,
        brightest=float(np.percentile(colours.max(axis=0), 99)),
        saturated=np.count_nonzero(colours[0] >= 250) / count,
        off_axis=float(np.linalg.eigvalsh(colours @ colours.T / count)[1]),
        off_curve=_off_curve(pixels, lit),
    )


@dataclass(frozen=True)
class DiscGauges:
    brightness: float
    """Of the disc's brightest channel, 0 to 255."""
    blue: float
    """Its mean in blue. The rest of a fundus can have next to none, but the disc is pale."""
    washed_out: float
    """Share of the disc that is saturated in green."""
    contrast: float
    """At the width of a vessel, over the mean. Haze lowers it."""
    focus: float
    """That contrast over the contrast at three times the width. Blur lowers it."""
    outside: float
    """Share of the disc's margin that lies beyond the lit field."""


def measure_disc(pixels: Pixels, field: Field, disc: Region) -> DiscGauges:
    view = cut(pixels, disc.around(2), GAUGE_SIZE)
    inside = circle(GAUGE_SIZE, 0.5)
    green = view[..., 1].astype(np.float32)
    bands = (cv2.GaussianBlur(green, (0, 0), s) - cv2.GaussianBlur(green, (0, 0), 2 * s) for s in (0.8, 2.4))
    fine, coarse = (cv2.mean(np.abs(band), inside)[0] for band in bands)
    centre = np.array((disc.x, disc.y))
    ring = centre + 1.06 * (disc.evenly_spaced(32) - centre)
    outside = [cv2.pointPolygonTest(field.hull, point, False) <= 0 for point in (ring / field.scale).tolist()]
    means = cv2.mean(view, inside)
    return DiscGauges(
        brightness=max(means),
        blue=means[2],
        washed_out=cv2.mean((green >= 250).view(np.uint8), inside)[0],
        contrast=fine / max(means[1], 1),
        focus=fine / max(coarse, 1e-3),
        outside=sum(outside) / len(outside),
    )


def measure_ink(pixels: Pixels, disc: Region) -> float:
    """The share of the disc and its margin that is covered by thin strokes unlike any vessel.

    Vessels absorb green and leave red nearly alone; a pen changes red too, or is far paler than its ground.
    """
    view = cut(pixels, disc.around(1.4), INK_SIZE)
    ground = cv2.medianBlur(view, 5).astype(np.int16)
    red, green, blue = (view - ground).transpose(2, 0, 1)
    dark = (-red > 8 + 0.15 * ground[..., 0]) & (green > 0.9 * red)
    return float(np.mean(dark | (np.maximum(green, blue) > 45) | ((red > 15) & (green < -15))))


@dataclass(frozen=True)
class Edge:
    """The field's edge, where it is nearest to the disc."""

    clearance: float
    """From the disc's centre, over the disc's longer radius: 0.4 for half a disc."""
    direction: float
    """Radians clockwise from the top of the photograph."""


def measure_edge(field: Field, disc: Region) -> Edge:
    def distance(right: float, down: float) -> float:
        point = ((disc.x + right) / field.scale, (disc.y + down) / field.scale)
        return cv2.pointPolygonTest(field.hull, point, True) * field.scale

    _, radius = cv2.minEnclosingCircle(disc.outline)
    nearer_right = distance(-radius, 0) - distance(radius, 0)
    nearer_above = distance(0, radius) - distance(0, -radius)
    return Edge(distance(0, 0) / radius, math.atan2(nearer_right, nearer_above))
