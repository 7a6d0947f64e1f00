"""Which views stage 1 is shown, and how often."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast

import cv2
import numpy as np
from numpy.random import Generator

from retigon_node.errors import TableError
from retigon_node.images import Pixels
from retigon_node.model.outputs import CUP, DISC, Sign
from retigon_node.model.views import Square
from retigon_node.training import spoil, surrounds
from retigon_node.training.augment import aperture, blacken_margins, log_uniform, relight, resample
from retigon_node.training.example import Example, example_of
from retigon_node.training.lessons import Lesson
from retigon_node.training.negatives import not_a_fundus

FLAWS = {spoil.defocus: 0.09, spoil.veil: 0.07, spoil.misexpose: 0.05, spoil.discolour: 0.02}
"""At most one to a view."""


def _turn(rng: Generator) -> float:
    """Upside down as often as upright, so that the network's odds are evidence and hold no prior."""
    kind = rng.random()
    if kind < 0.35:
        return rng.uniform(0, 2 * math.pi)
    quarters = int(rng.choice((1, 3) if kind < 0.48 else (0, 2)))
    return quarters * math.pi / 2 + (rng.normal(0, 0.12) if rng.random() < 0.7 else 0)


def _jitter(square: Square, rng: Generator, zoom: float, shift: float) -> Square:
    dx, dy = rng.uniform(-shift, shift, 2) * square.side
    return Square(square.x + dx, square.y + dy, square.side * zoom, _turn(rng))


def _field_stop(example: Example, rng: Generator, radius: float) -> None:
    """Another camera's stop. The notch and the flat edges of the true one would tell which way is up."""
    size, toward = example.size, rng.uniform(0, 2 * math.pi)
    stop = aperture(size, 0.5, 0.5, radius)
    if rng.random() < 0.25:
        margin = max(1, round(size * rng.uniform(0.02, 0.14)))
        blacken_margins(stop, margin, at_sides=rng.random() < 0.25)
    example.keep(stop)
    if rng.random() < 0.3:
        x, y = (round(size * (0.5 + radius * part)) for part in (math.cos(toward), math.sin(toward)))
        colour = np.multiply(cv2.mean(example.view, stop)[:3], rng.uniform(0.5, 1.1)).tolist()
        cv2.circle(example.view, (x, y), max(1, size // 45), colour, -1)


def _as_photographed(example: Example, rng: Generator) -> Example:
    if example.disc and rng.random() < 0.1:
        spoil.add_atrophy(example, rng)
    if rng.random() < 0.8:
        example.view = relight(example.view, rng)
    if rng.random() < 0.12:
        spoil.add_glare(example, rng)
    flaw = int(np.searchsorted(np.cumsum(list(FLAWS.values())), rng.random()))
    if flaw < len(FLAWS):
        list(FLAWS)[flaw](example, rng)
    if rng.random() < 0.5:
        example.mirror()
    return example


class Pool:
    """Lessons to draw from, in which the rare and the difficult count for more."""

    def __init__(self, lessons: Sequence[Lesson]) -> None:
        rare = (Sign.MYOPIC, Sign.HAZY, Sign.ILLEGIBLE)
        weights = [
            (3 if any(map(item.signs.get, rare)) else 1) * (0.4 if item.cropped else 1) for item in lessons
        ]
        self.lessons, self.bounds = lessons, np.cumsum(weights)

    def pick(self, rng: Generator) -> Lesson:
        return self.lessons[int(np.searchsorted(self.bounds, rng.uniform(0, self.bounds[-1])))]


class Curriculum:
    def __init__(self, lessons: Sequence[Lesson], size: int) -> None:
        outlined = [item for item in lessons if item.disc]
        cupped = [item for item in outlined if item.outlines[CUP] is not None]
        whole = [item for item in outlined if not item.cropped]
        if not whole or not cupped:
            raise TableError(
                "Stage 1 needs training rows with masks, some of whole photographs and some with a cup. "
                "Add them, name a --teacher, or keep an existing stage 1 with --segmenter."
            )
        self.size = size
        self.any, self.outlined, self.whole = Pool(lessons), Pool(outlined), Pool(whole)
        self.cupped = Pool([item for item in cupped if item.masked] or cupped)
        self.bounded = Pool([item for item in lessons if item.outlines[-1] is not None] or lessons)

    def _whole(self, rng: Generator, size: int, pool: Pool) -> Example:
        lesson = pool.pick(rng)
        if lesson.cropped:
            square = replace(lesson.whole.square, angle=int(rng.integers(4)) * math.pi / 2)
            return _as_photographed(example_of(lesson, lesson.whole, square, size), rng)
        zoom = rng.uniform(0.88, 1) if rng.random() < 0.8 else rng.uniform(1, 1.25)
        example = example_of(lesson, lesson.whole, _jitter(lesson.whole.square, rng, zoom, 0.02), size)
        _field_stop(example, rng, min(0.5, 0.49 / zoom))
        example.forget(Sign.CUT_OFF)
        return _as_photographed(example, rng)

    def _field(self, rng: Generator) -> Example:
        example = self._whole(rng, self.size, self.any)
        if rng.random() < 0.1:
            surrounds.write_on(example.view, rng, int(rng.integers(1, 3)), [rng.uniform(120, 255)] * 3)
            example.forget(Sign.DRAWN_ON)
        return example

    def _wide_field(self, rng: Generator) -> Example:
        lesson = self.whole.pick(rng)
        example = example_of(lesson, lesson.whole, _jitter(lesson.whole.square, rng, 1, 0), self.size)
        spoil.widen_field(example, rng)
        return _as_photographed(example, rng)

    def _narrow_field(self, rng: Generator) -> Example:
        """A narrower camera, aimed at the disc or, sometimes, missing it."""
        lesson, zoom = self.whole.pick(rng), log_uniform(rng, 3, 6.5)
        assert lesson.disc
        aim = lesson.disc if rng.random() < 0.7 else replace(lesson.whole.square, side=lesson.disc.side)
        square = _jitter(aim, rng, zoom, zoom * rng.uniform(0, 0.27))
        example = example_of(lesson, lesson.whole, square, self.size)
        if rng.random() < 0.8:
            _field_stop(example, rng, rng.uniform(0.5, 0.6))
        example.forget(Sign.CUT_OFF)
        return _as_photographed(example, rng)

    def _close(self, rng: Generator) -> Example:
        lesson = (self.cupped if rng.random() < 0.25 else self.outlined).pick(rng)
        assert lesson.disc
        assert lesson.close
        square = _jitter(lesson.disc, rng, log_uniform(rng, 1.45, 2.9), rng.uniform(0.05, 0.3))
        example = example_of(lesson, lesson.close, square, self.size)
        if example.trust[CUP] and rng.random() < 0.25:
            spoil.widen_cup(example, rng)
        if rng.random() < 0.2:
            spoil.cut_near_the_disc(example, rng)
        _as_photographed(example, rng)
        if rng.random() < 0.08:
            spoil.draw_on(example, rng)
        return example

    def _astray(self, rng: Generator) -> Example:
        """A first look can be wrong, so the second must be able to find nothing."""
        lesson = self.any.pick(rng)
        if lesson.cropped:
            return self._close(rng)
        square = _jitter(lesson.whole.square, rng, log_uniform(rng, 0.14, 0.4), 0.3)
        example = example_of(lesson, lesson.whole, square, self.size)
        example.forget(Sign.CUT_OFF, Sign.HAZY, Sign.MYOPIC, Sign.FUNDUS)
        example.up, example.disc = None, None
        _as_photographed(example, rng)
        if not lesson.signs.get(Sign.ILLEGIBLE):
            example.forget(Sign.ILLEGIBLE)
        return example

    def _other(self, rng: Generator) -> Example:
        view = (surrounds.empty_page if rng.random() < 0.15 else not_a_fundus)(rng, self.size)
        view = relight(view, rng) if rng.random() < 0.7 else view
        return Example(view=view, masks=np.zeros_like(view), trust=[1, 1, 1], signs={Sign.FUNDUS: False})

    def draw(self, rng: Generator) -> Example:
        def part(size: int) -> Example:
            return self._whole(rng, size, self.bounded)

        kinds: dict[Callable[[Generator], Example], float] = {
            self._close: 0.35,
            self._field: 0.28,
            self._narrow_field: 0.09,
            self._wide_field: 0.02,
            self._astray: 0.05,
            self._other: 0.06,
            lambda rng: surrounds.one_on_a_page(part, rng, self.size): 0.1,
            lambda rng: surrounds.several_on_a_page(part, rng, self.size): 0.05,
        }
        example = list(kinds)[rng.choice(len(kinds), p=list(kinds.values()))](rng)
        if not example.masks[..., DISC].any() and example.trust[DISC]:
            example.forget(Sign.CUT_OFF, Sign.MYOPIC)
        if rng.random() < 0.7:
            coarse = resample(example.view, rng, round(self.size * min(1, log_uniform(rng, 0.55, 2.2))))
            example.view = cast(Pixels, cv2.resize(coarse, (self.size, self.size)))
        return example
