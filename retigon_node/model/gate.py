"""The quality gate: why a photograph cannot be graded, in words that a photographer can act on.

It reads stage 1's signs, which are logits, and its own gauges.
"""

import math
from enum import StrEnum

from retigon_node.model.gauges import (
    DiscGauges,
    Light,
    measure_disc,
    measure_edge,
    measure_ink,
    measure_light,
)
from retigon_node.model.locate import Located
from retigon_node.model.outputs import Sign
from retigon_node.model.regions import Region

MIN_DISC_PIXELS = 30
MIN_DISC_SHARE = 0.065
MIN_BRIGHTNESS = 40
NASAL_WITHIN = math.radians(45)
DIM = 70
"""Below this, darkness is the likeliest cause of whatever else is wrong."""


class Fault(StrEnum):
    NOT_FUNDUS = "not a colour fundus photograph"
    WRONG_COLOURS = "not a colour fundus photograph, or its colours are wrong: use the camera's colour mode"
    STRIP = "the picture is a narrow strip: send the whole photograph"
    SEVERAL = "more than one photograph in the picture: send each eye on its own"
    DRAWN_ON = "lines or text are drawn over the optic disc: send the photograph without them"
    DARK = "too dark: raise the flash, or let the pupil widen"
    OVEREXPOSED = "overexposed: lower the flash"
    HAZY = "too hazy to see the optic disc: clean the lens, let the pupil widen, and check for a cataract"
    BLURRED = "blurred: refocus, clean the lens, and check for a media opacity"
    NO_DISC = "the optic disc was not found: centre it, and check focus and exposure"
    ATROPHY = "the optic disc cannot be told from the atrophy around it: a retake is unlikely to help"
    CUT_OFF = "the optic disc is cut off: bring it toward the centre"
    TOO_SMALL = "too few pixels across the optic disc: send the photograph at full size"
    TOO_WIDE = "the optic disc is too small a part of the picture: take one field of 30° to 60°"


Checks = dict[Fault, bool]
"""In order: the first that is true is the reason."""


def _is_reddish(light: Light) -> bool:
    return (
        light.red >= 1.02 * light.blue and light.red >= 0.85 * light.green and light.green >= 0.1 * light.red
    )


def _is_glaring(light: Light) -> bool:
    return light.saturated > 0.5 and light.green > 180


def _light_checks(light: Light) -> Checks:
    """A fundus is reddish; grey and mis-decoded pictures are not."""
    return {
        Fault.DARK: light.brightest < MIN_BRIGHTNESS,
        Fault.OVEREXPOSED: min(light.red, light.green) > 240,
        Fault.WRONG_COLOURS: not _is_reddish(light),
    }


def _has_lost_a_colour(light: Light, gauges: DiscGauges) -> bool:
    """One channel under a colour map, or blue set to zero. Checked last: dense haze looks much the same."""
    least = min(5, max(1.5, 5 * (light.red / 110) ** 2))  # A dark photograph varies less.
    return light.off_curve < least or gauges.blue < 2.3


def _gauged_checks(located: Located, light: Light, disc: Region | None) -> Checks:
    """For the first generation of stage 1."""
    if light.off_axis < 1:
        return {Fault.WRONG_COLOURS: True}
    if located.whole[Sign.FUNDUS] < 0:
        return {Fault.NOT_FUNDUS: True}
    if not disc:
        return {Fault.OVEREXPOSED: light.saturated > 0.5, Fault.NO_DISC: True}
    gauges = measure_disc(located.pixels, located.field, disc)
    return {
        Fault.TOO_SMALL: disc.diameter < MIN_DISC_PIXELS,
        Fault.DARK: gauges.brightness < MIN_BRIGHTNESS,
        Fault.OVEREXPOSED: gauges.washed_out > 0.4,
        Fault.CUT_OFF: gauges.outside > 0.15,
        Fault.BLURRED: gauges.contrast < 0.0065 or gauges.focus < 0.33,
        Fault.NO_DISC: disc.confidence < 0.9,
        Fault.TOO_WIDE: disc.diameter < MIN_DISC_SHARE * located.field.square.side,
        Fault.WRONG_COLOURS: _has_lost_a_colour(light, gauges),
    }


def _why_no_disc(located: Located, light: Light) -> Checks:
    whole = located.whole
    return {
        Fault.DARK: light.brightest < DIM,
        Fault.OVEREXPOSED: _is_glaring(light),
        Fault.HAZY: whole[Sign.ILLEGIBLE] > 0.5 and whole[Sign.HAZY] > 0,
        Fault.BLURRED: whole[Sign.ILLEGIBLE] > 0.5,
        Fault.ATROPHY: whole[Sign.MYOPIC] > 0 and located.close.get(Sign.MYOPIC, 0) > 0,
        Fault.NO_DISC: True,
    }


def _is_cut_off(located: Located, disc: Region, gauges: DiscGauges) -> bool:
    """A photograph aimed at the macula often trims the nasal rim, which hardly moves the score.

    Glaucoma shows above, below and on the temporal side, so there the whole rim must be in view.
    """
    edge, sign = measure_edge(located.field, disc), located.close[Sign.CUT_OFF]
    if edge.clearance < 0.56:
        return True
    from_nasal = abs(math.remainder(edge.direction - located.pose.nasal, 2 * math.pi))
    # Stage 1 is apt to take any side that is cut for the nasal one, but is then not sure of the eye.
    if from_nasal < NASAL_WITHIN and located.pose.is_sure_of_eye:
        return sign > 4
    return sign > -1 or gauges.outside > 0.2


def _learnt_checks(located: Located, light: Light, disc: Region | None) -> Checks:
    if located.whole[Sign.FUNDUS] < 0:
        seen_close = located.close.get(Sign.FUNDUS, 0) > 0
        tiny = bool(seen_close and disc and disc.diameter < MIN_DISC_SHARE * located.field.square.side)
        return {Fault.TOO_WIDE: tiny, Fault.NOT_FUNDUS: True}
    if not disc or disc.confidence < 0.85:
        return _why_no_disc(located, light)
    gauges, close = measure_disc(located.pixels, located.field, disc), located.close
    illegible = close[Sign.ILLEGIBLE] > 0 or gauges.contrast < 0.0036 or gauges.focus < 0.26
    # Blur takes only the fine detail; haze takes the coarse as well.
    veiled = gauges.contrast < 0.015 * gauges.focus
    cut_off = _is_cut_off(located, disc, gauges)
    tiny = disc.diameter < MIN_DISC_SHARE * located.field.square.side
    lost_colour = _has_lost_a_colour(light, gauges)
    return {
        Fault.TOO_WIDE: tiny and not (illegible or cut_off),
        Fault.TOO_SMALL: disc.diameter < MIN_DISC_PIXELS
        and (located.field.square.side < 300 or not (illegible or cut_off)),
        Fault.DARK: gauges.brightness < (DIM if illegible else MIN_BRIGHTNESS),
        Fault.OVEREXPOSED: gauges.washed_out > 0.55 or (_is_glaring(light) and (illegible or lost_colour)),
        Fault.DRAWN_ON: close[Sign.DRAWN_ON] > 0 or measure_ink(located.pixels, disc) > 0.002,
        Fault.CUT_OFF: cut_off,
        Fault.HAZY: illegible and veiled,
        Fault.BLURRED: illegible,
        Fault.WRONG_COLOURS: lost_colour,
    }


def _first(checks: Checks) -> Fault | None:
    return next((fault for fault, found in checks.items() if found), None)


def inspect(located: Located) -> Fault | None:
    """The first fault found, or None for a gradable photograph."""
    if not located.whole:
        return Fault.STRIP
    if located.several and located.whole[Sign.FUNDUS] > 0:
        return Fault.SEVERAL
    light, checks = measure_light(located.field), _learnt_checks if located.sees_the_eye else _gauged_checks
    return _first(_light_checks(light)) or _first(checks(located, light, located.disc))


def suggests_an_eye(located: Located, fault: Fault) -> bool:
    """Whether a refused picture may be a failed fundus photograph, rather than something else entirely."""
    if fault is Fault.STRIP:
        return True
    # Any patch of colour looks somewhat like a fundus once all around it is black. So does a dense cataract.
    doubtful = located.framed and located.whole[Sign.HAZY] < 3
    fundus = located.whole[Sign.FUNDUS] >= (4 if doubtful else 0)
    if located.sees_the_eye:
        return fundus or fault is Fault.DARK or located.field.is_round
    return fault is not Fault.NOT_FUNDUS and (
        located.field.is_round or (fundus and fault is not Fault.WRONG_COLOURS)
    )
