"""Which way up the eye lies, and which eye it is."""

import math
from dataclasses import dataclass

import numpy as np

from retigon_node.findings import Eye
from retigon_node.images import Floats
from retigon_node.model.outputs import LEFT, RIGHT, TURNS

STEP = 2 * math.pi / TURNS
AS_STATED = 30
"""The odds, before looking, that a photograph lies as its header says or upright, against any other way."""
SQUARE_WITHIN = math.radians(13)
"""Heads tilt and eyes roll, so an eye this near to a quarter turn is taken to lie at it."""
SURE_OF_SIDE = 0.985
UPSIDE_DOWN_DOUBT = 0.05


@dataclass(frozen=True)
class Pose:
    up: float = 0.0
    """Radians clockwise from the top of the photograph to the top of the eye."""
    may_be_upside_down: bool = False
    """Whether the opposite of `up` is also likely: an upside-down left eye looks much like a right one."""
    eye: Eye | None = None
    """Only when sure."""


def _apart(angles: Floats, angle: float) -> Floats:
    return np.asarray((angles - angle + math.pi) % (2 * math.pi) - math.pi, np.float32)


def pose_of(logits: Floats, stated_up: float) -> Pose:
    """From stage 1's output `pose`, and the way up that the header states."""
    angles = np.arange(TURNS, dtype=np.float32) * STEP
    seen = np.exp(logits - logits.max())
    chances = seen * np.where(np.abs(_apart(angles, stated_up)) <= STEP / 2, AS_STATED, 1)
    chances /= chances.sum()
    by_turn = chances.sum(axis=0)
    likeliest = float(angles[np.argmax(by_turn + (np.roll(by_turn, 1) + np.roll(by_turn, -1)) / 2)])
    offsets = _apart(angles, likeliest)
    up = likeliest + float(np.average(offsets, weights=by_turn * (np.abs(offsets) < 2.5 * STEP)))
    quarter = stated_up + round((up - stated_up) / (math.pi / 2)) * math.pi / 2
    sides = {Eye.RIGHT: chances[RIGHT].sum(), Eye.LEFT: chances[LEFT].sum()}
    return Pose(
        up=math.remainder(quarter if abs(up - quarter) < SQUARE_WITHIN else up, 2 * math.pi),
        may_be_upside_down=bool(by_turn[np.abs(offsets) > 0.75 * math.pi].sum() > UPSIDE_DOWN_DOUBT),
        eye=next((eye for eye, chance in sides.items() if chance > SURE_OF_SIDE), None),
    )
