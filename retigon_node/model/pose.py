"""Which way up the eye lies, and which eye it is."""

import math
from dataclasses import dataclass

import numpy as np

from retigon_node.findings import Eye
from retigon_node.images import Floats
from retigon_node.model.outputs import LEFT, RIGHT, TURNS

STEP = 2 * math.pi / TURNS
AS_STATED, UPSIDE_DOWN = 3, 0.1
"""Weights, before looking, on lying as the header says (or else upright), and on the very opposite.

Stage 1 was taught to expect a level eye already, but either way up alike.
"""
SQUARE_WITHIN = math.radians(13)
"""Heads tilt and eyes roll, so an eye this near to a quarter turn is taken to lie at it."""
SURE_OF_SIDE, LIKELY_SIDE = 0.96, 0.8
UPSIDE_DOWN_DOUBT = 0.012
"""Reached by 99 in 100 photographs that are upside down, and by 6 in 100 that are upright."""


@dataclass(frozen=True)
class Pose:
    up: float = 0.0
    """Radians clockwise from the top of the photograph to the top of the eye."""
    may_be_upside_down: bool = False
    """Whether the opposite of `up` is also likely: an upside-down left eye looks much like a right one."""
    likely_eye: Eye | None = None
    """Enough to doubt a header by: if it is wrong, the photograph is probably upside down."""
    is_sure_of_eye: bool = False
    nasal: float = 0.0
    """From the macula toward the disc, measured like `up`. It is the same whichever end is taken for up."""

    @property
    def eye(self) -> Eye | None:
        """Only when sure."""
        return self.likely_eye if self.is_sure_of_eye else None


def _apart(angles: Floats, angle: float) -> Floats:
    return np.asarray((angles - angle + math.pi) % (2 * math.pi) - math.pi, np.float32)


def lies_square(logits: Floats) -> bool:
    """Whether stage 1's output `pose` plainly has the eye at a quarter turn, or none."""
    chances = np.exp(logits - logits.max()).reshape(-1, TURNS // 4).sum(axis=0)
    return bool(chances[[-1, 0, 1]].sum() > 0.85 * chances.sum())


def pose_of(logits: Floats, stated_up: float) -> Pose:
    """From stage 1's output `pose`, and the way up that the header states."""
    angles = np.arange(TURNS, dtype=np.float32) * STEP
    seen = np.exp(logits - logits.max())
    away = np.abs(_apart(angles, stated_up))
    chances = seen * np.select([away < 1.5 * STEP, away > math.pi - 1.5 * STEP], [AS_STATED, UPSIDE_DOWN], 1)
    chances /= chances.sum()
    by_turn = chances.sum(axis=0)
    likeliest = float(angles[np.argmax(by_turn + (np.roll(by_turn, 1) + np.roll(by_turn, -1)) / 2)])
    offsets = _apart(angles, likeliest)
    up = likeliest + float(np.average(offsets, weights=by_turn * (np.abs(offsets) < 2.5 * STEP)))
    quarter = stated_up + round((up - stated_up) / (math.pi / 2)) * math.pi / 2
    sides = {Eye.RIGHT: chances[RIGHT].sum(), Eye.LEFT: chances[LEFT].sum()}
    side, turn = np.unravel_index(np.argmax(chances), chances.shape)
    return Pose(
        nasal=float(angles[turn]) + (math.pi / 2 if side == RIGHT else -math.pi / 2),
        up=math.remainder(quarter if abs(up - quarter) < SQUARE_WITHIN else up, 2 * math.pi),
        may_be_upside_down=bool(by_turn[np.abs(offsets) > 0.75 * math.pi].sum() > UPSIDE_DOWN_DOUBT),
        likely_eye=next((eye for eye, chance in sides.items() if chance > LIKELY_SIDE), None),
        is_sure_of_eye=bool(max(sides.values()) > SURE_OF_SIDE),
    )
