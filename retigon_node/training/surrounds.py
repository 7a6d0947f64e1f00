"""Photographs as screen captures and printouts hold them: on a colour or a page, alone or several."""

import math
import string
from collections.abc import Callable
from typing import cast

import cv2
import numpy as np
from numpy.random import Generator

from retigon_node.images import Pixels
from retigon_node.model.outputs import CUP, RETINA, Sign
from retigon_node.training.augment import blacken_margins, log_uniform, smooth_noise
from retigon_node.training.example import Example
from retigon_node.training.negatives import photographed

LETTERS = np.array(list(string.ascii_letters + string.digits + " " * 14))


def write_on(picture: Pixels, rng: Generator, lines: int, ink: list[float]) -> None:
    size, scale = len(picture), rng.uniform(0.7, 2) * len(picture) / 1000
    x, y = (int(rng.uniform(0, size / 2)) if rng.random() < 0.5 else 0 for _ in range(2))
    for line in range(lines):
        text = "".join(rng.choice(LETTERS, rng.integers(6, 70)))
        cv2.putText(picture, text, (x, y + round((line + 1) * 40 * scale)), 0, scale, ink, 1, cv2.LINE_AA)


def backdrop(rng: Generator, size: int) -> Pixels:
    kind = rng.random()
    if kind < 0.07:
        return photographed(rng, size)
    colour = rng.uniform(0, 255, 3) * rng.uniform(0.3, 1)
    if kind < 0.55:
        colour = np.full(3, 255 if kind < 0.4 else rng.uniform(30, 255))
    shade = 1 + smooth_noise(rng, size, 3)[..., None] * (0.08 if rng.random() < 0.2 else 0)
    picture = cast(Pixels, np.clip(shade * colour, 0, 255).astype(np.uint8))
    if rng.random() < 0.55:
        for _ in range(rng.integers(0, 4)):
            corner = rng.uniform(-0.1, 0.9, 2) * size
            start, end = np.array([corner, corner + rng.uniform(0.02, (1, 0.3)) * size], int).tolist()
            cv2.rectangle(picture, start, end, rng.uniform(0, 255, 3).tolist(), int(rng.choice((-1, 1))))
        ink = rng.uniform(0, 120) if colour.mean() > 110 else rng.uniform(150, 255)
        write_on(picture, rng, int(rng.integers(1, 24)), [ink] * 3)
    return picture


def _paste(page: Example, part: Example, left: int, top: int, *, boxed: bool) -> None:
    place = np.s_[top : top + part.size, left : left + part.size]
    cover = np.float32(1) if boxed else part.masks[..., RETINA:] / np.float32(255)
    page.view[place] = page.view[place] * (1 - cover) + part.view * cover
    page.masks[place] = np.maximum(page.masks[place], part.masks)
    page.trust = list(map(min, page.trust, part.trust, strict=False))


def _page(rng: Generator, size: int, *, black: bool) -> Example:
    view = np.zeros((size, size, 3), np.uint8) if black else backdrop(rng, size)
    trust = [1.0, 1.0, 1.0]
    trust[CUP] = 0
    return Example(view=view, masks=np.zeros_like(view), trust=trust, signs={Sign.FUNDUS: True})


def _trim(page: Example, rng: Generator, left: int, top: int, right: int, bottom: int) -> None:
    """Few pictures are square, and what lies beyond one is seen as black."""
    at_sides = bottom - top >= right - left and rng.random() >= 0.3
    room = min(left, page.size - right) if at_sides else min(top, page.size - bottom)
    blacken_margins(page.view, round(max(0, room) * min(1, rng.uniform(0, 1.4))), at_sides=at_sides)


def empty_page(rng: Generator, size: int) -> Pixels:
    page, near, far = _page(rng, size, black=False), size // 4, size - size // 4
    _trim(page, rng, near, near, far, far)
    return page.view


def one_on_a_page(draw: Callable[[int], Example], rng: Generator, size: int) -> Example:
    """`draw` makes a whole photograph of a given size."""
    page = _page(rng, size, black=rng.random() < 0.08)
    part = draw(round(size * min(1, log_uniform(rng, 0.22, 1.25))))
    room = size - part.size
    left, top = (room // 2 if rng.random() < 0.5 else int(rng.integers(room + 1)) for _ in range(2))
    if rng.random() < 0.2:  # A black frame that was turned with the photograph.
        centre, sides = (
            (left + part.size / 2, top + part.size / 2),
            (part.size * rng.uniform(1, 1.5), part.size),
        )
        corners = cv2.boxPoints((centre, sides, rng.uniform(0, 180) if rng.random() < 0.5 else 0))
        cv2.fillConvexPoly(page.view, corners.astype(np.int32), (0, 0, 0))
    _paste(page, part, left, top, boxed=rng.random() < 0.4)
    _trim(page, rng, left, top, left + part.size, top + part.size)
    page.signs[Sign.SEVERAL] = False
    if part.size > size / 2:
        page.up, page.eye = part.up, part.eye
    return page


def several_on_a_page(draw: Callable[[int], Example], rng: Generator, size: int) -> Example:
    page, boxed = _page(rng, size, black=rng.random() < 0.55), rng.random() < 0.5
    columns, rows = ((2, 1), (1, 2), (2, 2), (3, 1))[rng.choice(4, p=(0.6, 0.2, 0.12, 0.08))]
    pitch = math.floor(size / max(columns, rows) * min(1, rng.uniform(0.55, 1.5)))
    side = round(pitch * min(1, rng.uniform(0.65, 1.4)))
    width, height = (columns - 1) * pitch + side, (rows - 1) * pitch + side
    left, top = (
        room // 2 if rng.random() < 0.7 else int(rng.integers(room + 1))
        for room in (size - width, size - height)
    )
    for index in rng.permutation(columns * rows):
        part = draw(side if index == 0 or rng.random() < 0.8 else round(side * rng.uniform(0.55, 1)))
        _paste(page, part, left + index % columns * pitch, top + index // columns * pitch, boxed=boxed)
    _trim(page, rng, left, top, left + width, top + height)
    page.signs[Sign.SEVERAL] = True
    return page
