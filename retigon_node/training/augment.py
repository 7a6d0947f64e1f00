"""Random changes that cameras and eyes make to a photograph, none of which may tell the label."""

from typing import cast

import cv2
import numpy as np
from numpy.random import Generator

from retigon_node.images import Floats, Pixels


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def smooth_noise(rng: Generator, size: int, cells: int) -> Floats:
    coarse = rng.standard_normal((cells, cells), dtype=np.float32)
    return cast(Floats, cv2.resize(coarse, (size, size), interpolation=cv2.INTER_CUBIC))


def relight(view: Pixels, rng: Generator) -> Pixels:
    """Another camera's colour response, exposure and uneven flash, through a hazier lens."""
    gamma = log_uniform(rng, 0.7, 1.4) * np.exp(rng.uniform(-0.25, 0.25, 3))
    gain = log_uniform(rng, 0.6, 1.3) * np.exp(rng.uniform(-0.2, 0.2, 3))
    curves = (np.linspace(0, 1, 256)[:, None, None] ** gamma * gain * 255).astype(np.float32)
    saturation = rng.uniform(0.5, 1.3)
    light = cv2.transform(cv2.LUT(view, curves), saturation * np.eye(3) + (1 - saturation) / 3)
    if rng.random() < 0.6:
        light *= np.exp(smooth_noise(rng, len(view), 3) * rng.uniform(0, 0.2))[..., None]
    if rng.random() < 0.3:
        haze = np.clip(rng.uniform(0.1, 0.5) + 0.08 * smooth_noise(rng, len(view), 3), 0, 1)
        veil = np.array(cv2.mean(light)[:3], np.float32) * rng.uniform(0.8, 1.4, 3).astype(np.float32)
        light += (haze * (view[..., 0] > 8))[..., None] * (veil - light)
    return cast(Pixels, np.clip(light, 0, 255).astype(np.uint8))


def resample(view: Pixels, rng: Generator, size: int) -> Pixels:
    """The view as a camera with `size` pixels across it would focus, sharpen and compress it."""
    small = cv2.resize(view, (size, size), interpolation=cv2.INTER_AREA)
    optics = rng.random()
    if optics < 0.25:
        small = cv2.GaussianBlur(small, (0, 0), rng.uniform(0.4, 1.2))
    elif optics < 0.5:
        amount = rng.uniform(0.3, 1.5)
        small = cv2.addWeighted(
            small, 1 + amount, cv2.GaussianBlur(small, (0, 0), rng.uniform(1, 3)), -amount, 0
        )
    if rng.random() < 0.25:
        noise = rng.standard_normal(small.shape, dtype=np.float32) * rng.uniform(0.5, 3)
        small = np.clip(small + noise, 0, 255).astype(np.uint8)
    if rng.random() < 0.5:
        bgr = cv2.cvtColor(small, cv2.COLOR_RGB2BGR)
        _, stream = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(60, 96))])
        small = cast(Pixels, cv2.imdecode(stream, cv2.IMREAD_COLOR_RGB))
    return cast(Pixels, small)


def blacken_margins(pixels: Pixels, margin: int, *, at_sides: bool) -> None:
    """So many columns at the left and the right, or else so many rows at the top and the bottom."""
    lines = pixels.swapaxes(0, 1) if at_sides else pixels
    lines[:margin] = lines[len(lines) - margin :] = 0


def aperture(size: int, x: float, y: float, radius: float) -> Pixels:
    """A round field stop as a mask; the arguments are fractions of the side."""
    mask = np.zeros((size, size, 1), np.uint8)
    cv2.circle(mask, (round(x * size), round(y * size)), round(radius * size), (1,), -1)
    return mask
