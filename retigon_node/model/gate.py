"""The quality gate: why a photograph cannot be graded, in words that a photographer can act on."""

from dataclasses import dataclass
from enum import StrEnum

import cv2
import numpy as np

from retigon_node.images import Pixels
from retigon_node.model.locate import Located, Region
from retigon_node.model.views import Field, circle, cut

MIN_DISC_PIXELS = 30
MIN_DISC_SHARE = 0.065
MIN_CONFIDENCE = 0.9
MIN_BRIGHTNESS = 40
MAX_WASHED_OUT = 0.4
MAX_OUTSIDE = 0.15
MIN_CONTRAST = 0.0065
MIN_FOCUS = 0.33
GAUGE_SIZE = 96
"""The disc is measured at 48 pixels across, whatever the camera."""


class Fault(StrEnum):
    NOT_FUNDUS = "not a colour fundus photograph"
    WRONG_COLOURS = "not a colour fundus photograph, or its colours are wrong: use the camera's colour mode"
    DARK = "too dark: raise the flash, or let the pupil widen"
    OVEREXPOSED = "overexposed: lower the flash"
    BLURRED = "blurred: refocus, clean the lens, and check for a media opacity"
    NO_DISC = "the optic disc was not found: centre it, and check focus and exposure"
    CUT_OFF = "the optic disc is cut off: bring it toward the centre"
    TOO_SMALL = "too few pixels across the optic disc: send the photograph at full size"
    TOO_WIDE = "the optic disc is too small a part of the picture: take one field of 30° to 60°"


@dataclass(frozen=True)
class Gauges:
    brightness: float
    """Of the disc's brightest channel, 0 to 255."""
    washed_out: float
    """Share of the disc that is saturated in green."""
    contrast: float
    """At the width of a vessel, over the mean. Haze lowers it."""
    focus: float
    """That contrast over the contrast at three times the width. Blur lowers it."""
    outside: float
    """Share of the disc's margin that lies beyond the lit field."""


def measure(pixels: Pixels, field: Field, disc: Region) -> Gauges:
    view = cut(pixels, disc.around(2), GAUGE_SIZE)
    inside = circle(GAUGE_SIZE, 0.5).view(bool)
    green = view[..., 1].astype(np.float32)
    bands = (cv2.GaussianBlur(green, (0, 0), s) - cv2.GaussianBlur(green, (0, 0), 2 * s) for s in (0.8, 2.4))
    fine, coarse = (float(np.abs(band[inside]).mean()) for band in bands)
    centre = np.array((disc.x, disc.y))
    ring = centre + 1.06 * (disc.evenly_spaced(32) - centre)
    outside = [cv2.pointPolygonTest(field.hull, tuple(point / field.scale), False) <= 0 for point in ring]
    return Gauges(
        brightness=float(view[inside].mean(axis=0).max()),
        washed_out=float(np.mean(green[inside] >= 250)),
        contrast=fine / max(float(green[inside].mean()), 1),
        focus=fine / max(coarse, 1e-3),
        outside=float(np.mean(outside)),
    )


def _colour_fault(field: Field) -> Fault | None:
    """A fundus is reddish, and its hue varies; grey, tinted and mis-decoded pictures are not both."""
    lit = field.overview[::2, ::2][field.lit[::2, ::2]].astype(np.float32)
    if len(lit) < 16 or np.percentile(lit.max(axis=1), 99) < MIN_BRIGHTNESS:
        return Fault.DARK
    red, green, blue = lit.mean(axis=0)
    if min(red, green) > 240:
        return Fault.OVEREXPOSED
    off_axis = np.linalg.eigvalsh(lit.T @ lit / len(lit))[1]
    if red < 1.02 * blue or red < 0.85 * green or green < 0.1 * red or off_axis < 1:
        return Fault.WRONG_COLOURS
    return None


def _why_no_disc(field: Field) -> Fault:
    saturated = np.mean(field.overview[..., 0][field.lit] >= 250)
    return Fault.OVEREXPOSED if saturated > 0.5 else Fault.NO_DISC


def inspect(pixels: Pixels, located: Located) -> Fault | None:
    """The first fault found, or None for a gradable photograph."""
    if fault := _colour_fault(located.field):
        return fault
    if located.fundus < 0.5:
        return Fault.NOT_FUNDUS
    disc = located.disc
    if not disc:
        return _why_no_disc(located.field)
    gauges = measure(pixels, located.field, disc)
    checks = {
        Fault.TOO_SMALL: disc.diameter < MIN_DISC_PIXELS,
        Fault.DARK: gauges.brightness < MIN_BRIGHTNESS,
        Fault.OVEREXPOSED: gauges.washed_out > MAX_WASHED_OUT,
        Fault.CUT_OFF: gauges.outside > MAX_OUTSIDE,
        Fault.BLURRED: gauges.contrast < MIN_CONTRAST or gauges.focus < MIN_FOCUS,
        Fault.NO_DISC: disc.confidence < MIN_CONFIDENCE,
        Fault.TOO_WIDE: disc.diameter < MIN_DISC_SHARE * located.field.square.side,
    }
    return next((fault for fault, found in checks.items() if found), None)


def suggests_an_eye(located: Located, fault: Fault) -> bool:
    """Whether a refused picture may be a failed fundus photograph, rather than something else entirely."""
    if fault is Fault.NOT_FUNDUS:
        return False
    return located.field.is_round or (located.fundus >= 0.5 and fault is not Fault.WRONG_COLOURS)
