"""Pictures that are not a fundus, for teaching stage 1 to refuse them."""

from functools import cache
from typing import cast

import cv2
import numpy as np
from numpy.random import Generator
from skimage import data

from retigon_node.images import Pixels
from retigon_node.model.views import Square, cut
from retigon_node.training.augment import aperture, log_uniform, smooth_noise

# The tests keep scikit-image's `coffee` and `chelsea` as pictures that the model has not seen.
SCENES = (
    "astronaut", "brick", "camera", "cell", "clock", "coins", "colorwheel", "grass", "gravel",
    "hubble_deep_field", "immunohistochemistry", "moon", "page", "rocket", "shepp_logan_phantom",
)  # fmt: skip


@cache
def _scene(name: str) -> Pixels:
    pixels = getattr(data, name)()
    if pixels.dtype != np.uint8:
        pixels = (pixels * 255).astype(np.uint8)
    return cast(Pixels, pixels if pixels.ndim == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB))


def photographed(rng: Generator, size: int) -> Pixels:
    pixels = _scene(rng.choice(SCENES + ("astronaut", "immunohistochemistry") * 3))
    rows, columns = pixels.shape[:2]
    side = min(rows, columns) * log_uniform(rng, 0.2, 1.1)
    x, y = rng.uniform(0.25, 0.75, 2) * (columns, rows)
    return cut(pixels, Square(x, y, side, rng.uniform(0, 2 * np.pi)), size)


def _drawn(rng: Generator, size: int) -> Pixels:
    """Nested round shapes and strokes: lamps, irises and pupils, which could pass for a disc."""
    ground = rng.uniform(40, 200) + smooth_noise(rng, size, int(rng.integers(2, 40))) * rng.uniform(0, 30)
    picture = cv2.cvtColor(np.clip(ground, 0, 255).astype(np.uint8), cv2.COLOR_GRAY2RGB)
    for _ in range(rng.integers(1, 4)):
        centre = tuple(rng.uniform(0.2, 0.8, 2) * size)
        axes = log_uniform(rng, 0.1, 0.9) * size * rng.uniform(0.8, 1.2, 2)
        for _ in range(rng.integers(1, 4)):
            colour = (rng.uniform(0, 300) * rng.uniform(0.7, 1, 3)).tolist()
            cv2.ellipse(picture, (centre, tuple(axes), rng.uniform(0, 180)), colour, -1, cv2.LINE_AA)
            axes = axes * rng.uniform(0.3, 0.8)
    for _ in range(rng.integers(12) if rng.random() < 0.5 else 0):
        start, end = rng.integers(0, size, (2, 2)).tolist()
        cv2.line(picture, start, end, rng.uniform(0, 160, 3).tolist(), 1, cv2.LINE_AA)
    return cast(Pixels, picture)


def not_a_fundus(rng: Generator, size: int) -> Pixels:
    """Most are tinted and framed like a fundus, so that colour and outline alone do not tell."""
    picture = photographed(rng, size) if rng.random() < 0.6 else _drawn(rng, size)
    if rng.random() < 0.7:
        picture = (picture * np.array([1, rng.uniform(0.4, 0.8), rng.uniform(0.1, 0.6)])).astype(np.uint8)
    return picture * aperture(size, 0.5, 0.5, 0.5) if rng.random() < 0.5 else picture
