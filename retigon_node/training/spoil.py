"""What disease, a poor exposure and other software do to a photograph, and what each means for a reader."""

import math
from typing import Any, cast

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from retigon_node.images import Floats, Pixels
from retigon_node.model.outputs import CUP, DISC, RETINA, Sign
from retigon_node.training.augment import log_uniform, smooth_noise
from retigon_node.training.example import Example

LEGIBLE_BLUR, ILLEGIBLE_BLUR = 0.02, 0.04
"""Sigma, in disc diameters. Between the two, readers would differ, so nothing is taught."""
WHOLE_DISC, CUT_DISC = 0.04, 0.14
"""Likewise, the share of the disc that is missing."""
INKS = ((0, 255, 0), (0, 0, 255), (0, 255, 255), (255, 255, 255), (0, 0, 0), (255, 255, 0), (255, 0, 0))


def _bytes(light: NDArray[Any]) -> Pixels:
    return cast(Pixels, np.clip(light + 0.5, 0, 255).astype(np.uint8))


def _distances(size: int, x: float, y: float) -> Floats:
    steps = np.arange(size, dtype=np.float32) + 0.5
    return cast(Floats, np.hypot(steps - np.float32(x), steps[:, None] - np.float32(y)))


def _lit(example: Example) -> Floats:
    if example.trust[RETINA]:
        return np.divide(example.masks[..., RETINA:], 255, dtype=np.float32)
    return (example.view[..., :1] > 8).astype(np.float32)


def _make_illegible(example: Example, *, surely: bool) -> None:
    if surely:
        example.signs[Sign.ILLEGIBLE] = True
    elif not example.signs.get(Sign.ILLEGIBLE):
        example.forget(Sign.ILLEGIBLE)


def widen_cup(example: Example, rng: Generator) -> None:
    """Swell the disc's middle and thin its rim: outlined photographs have few large cups."""
    assert example.disc
    centre = np.array([example.disc.x, example.disc.y], np.float32)
    offsets = np.dstack(np.meshgrid(*[np.arange(example.size, dtype=np.float32)] * 2)) - centre
    reach = _distances(example.size, *centre)[..., None] / (example.disc.side / 2)
    origins = centre + offsets * (1 - rng.uniform(0, 0.4) * np.maximum(1 - reach**4, 0))
    example.view, example.masks = (
        cast(Pixels, cv2.remap(a, origins.astype(np.float32), None, cv2.INTER_LINEAR))
        for a in (example.view, example.masks)
    )


def add_atrophy(example: Example, rng: Generator) -> None:
    """Pale patches, beside the disc or anywhere, through which the vessels still show."""
    assert example.disc
    size, disc = example.size, example.disc
    ragged = smooth_noise(rng, size, max(4, round(2.5 * size / disc.side))) * 0.18 * disc.side
    patches = np.zeros((size, size), np.float32)
    for spread in (0.5, 2.5, 2.5)[: rng.integers(1, 4)]:
        x, y = (disc.x, disc.y) + rng.normal(0, spread, 2) * disc.side
        edge = rng.uniform(0.5, 1.5) * disc.side + ragged - _distances(size, x, y)
        patches = np.maximum(patches, np.clip(edge / (0.1 * disc.side), 0, 1))
    patches *= 1 - cv2.blur(example.masks[..., DISC], (3, 3)) / np.float32(255)
    gain = (rng.uniform(0.3, 1.3) * np.array([0.4, 1, rng.uniform(0.6, 1.5)])).astype(np.float32)
    example.view = _bytes(example.view * (1 + patches[..., None] * gain))
    example.forget(Sign.MYOPIC, Sign.HAZY)


def cut_near_the_disc(example: Example, rng: Generator) -> None:
    """The edge of the field, or of the picture, passing by the disc or through it."""
    assert example.disc
    disc, toward = example.disc, rng.uniform(0, 2 * math.pi)
    radius = disc.side * (rng.uniform(2, 4.5) if rng.random() < 0.7 else 100)
    back = radius - disc.side * rng.uniform(-0.15, 0.8)
    x, y = disc.x - back * math.cos(toward), disc.y - back * math.sin(toward)
    before = float(example.masks[..., DISC].sum())
    example.keep((_distances(example.size, x, y) < radius).view(np.uint8))
    lost = 1 - float(example.masks[..., DISC].sum()) / max(before, 1)
    if lost > CUT_DISC:
        example.signs[Sign.CUT_OFF] = True
    elif lost > WHOLE_DISC:
        example.forget(Sign.CUT_OFF)


def add_glare(example: Example, rng: Generator) -> None:
    """A reflection in the lens, a speck of dust or a shadow. Over the disc, it hides it."""
    size, disc = example.size, example.disc
    width = disc.side if disc else size / 7
    x, y = rng.uniform(0.1, 0.9, 2) * size
    if disc and disc.side > size / 4 and rng.random() < 0.4:
        x, y = (disc.x, disc.y) + rng.normal(0, 0.3, 2) * width
    radius = width * log_uniform(rng, 0.15, 1.3)
    cover = np.clip((1 - _distances(size, x, y) / radius) * rng.uniform(1.5, 5), 0, rng.uniform(0.5, 1.3))
    cover = np.minimum(cover, 1)
    colour = (rng.uniform(150, 280) if rng.random() < 0.7 else 10) * rng.uniform(0.75, 1, 3)
    example.view = _bytes(example.view + cover[..., None] * _lit(example) * (colour - example.view))
    hidden = float(np.average(cover, weights=example.masks[..., DISC] + np.float32(1e-6)))
    if hidden > 0.15:
        _make_illegible(example, surely=hidden > 0.55 and disc is not None and disc.side > size / 4)
    if hidden > 0.5:
        example.forget_outlines()


def defocus(example: Example, rng: Generator) -> None:
    width = example.disc.side if example.disc else example.size / 7
    blur = log_uniform(rng, 0.012, 0.1) * (1 if width > example.size / 4 else 2.5)
    blurred = cv2.GaussianBlur(example.view, (0, 0), blur * width)
    # An eye out of focus leaves the field's edge sharp; software does not.
    sharp_edge = example.trust[RETINA] and rng.random() < 0.6
    example.view = _bytes(blurred * _lit(example)) if sharp_edge else cast(Pixels, blurred)
    if blur > LEGIBLE_BLUR:
        _make_illegible(example, surely=blur > ILLEGIBLE_BLUR and blur * width > 1.3)
        example.forget(Sign.HAZY)
        example.trust[CUP] = 0
    if blur > 0.12:
        example.forget_outlines()
        example.forget(Sign.MYOPIC)


def veil(example: Example, rng: Generator) -> None:
    """A dense cataract: scattered light swamps the picture, and the sensor's noise remains."""
    left, size = log_uniform(rng, 0.03, 0.5), example.size
    colour = rng.uniform(90, 220) * np.array([1, rng.uniform(0.55, 0.95), rng.uniform(0.25, 0.7)])
    glow = (1 + smooth_noise(rng, size, 3) * rng.uniform(0, 0.08))[..., None] * colour.astype(np.float32)
    noise = rng.standard_normal((size, size, 1), dtype=np.float32) * rng.uniform(0, 1)
    soft = cv2.GaussianBlur(example.view, (0, 0), rng.uniform(0.3, 1.2))
    example.view = _bytes((left * soft + (1 - left) * glow + noise) * _lit(example))
    example.forget(Sign.HAZY)
    if left < 0.3:
        example.signs[Sign.HAZY] = True
        _make_illegible(example, surely=left < 0.06)
        example.trust[CUP] = 0


def misexpose(example: Example, rng: Generator) -> None:
    """The gate's gauges judge these. The network only has to know the eye still."""
    gain = log_uniform(rng, 0.02, 0.25) if rng.random() < 0.6 else rng.uniform(1.5, 3.5)
    noise = rng.standard_normal(example.view.shape, dtype=np.float32) * rng.uniform(0, 0.8)
    example.view = _bytes(example.view * np.float32(gain) + noise)
    _make_illegible(example, surely=False)
    example.forget(Sign.HAZY)
    example.trust[CUP] = 0


def discolour(example: Example, rng: Generator) -> None:
    """Likewise: grey, one channel tinted, a channel lost, or channels swapped."""
    tint = (1, 1, 1) if rng.random() < 0.5 else (1.3, rng.uniform(0.6, 1), rng.uniform(0, 0.4))
    mixes = (np.outer(tint, rng.dirichlet((1, 2, 0.3))), np.diag((1, 1, 0)), np.eye(3)[::-1])
    example.view = cast(Pixels, cv2.transform(example.view, mixes[rng.choice((0, 0, 1, 2))].astype(float)))
    example.forget(Sign.HAZY, Sign.MYOPIC)


def draw_on(example: Example, rng: Generator) -> None:
    """Another program's rings, callipers or writing, on the disc."""
    assert example.disc
    fine, disc = np.zeros((2 * example.size,) * 2, np.uint8), example.disc
    centre, width, kind = np.array([disc.x, disc.y]) * 2, disc.side * 2, rng.random()
    pen = int(rng.choice((1, 1, 2, 2, 3, 5)))
    if kind < 0.75:
        cup = rng.uniform(0.3, 0.7)
        for share in (1, cup) if rng.random() < 2 / 3 else (rng.choice((1, cup)),):
            axes = share * width * rng.uniform(0.92, 1.12, 2)
            box = (tuple(centre + rng.normal(0, 0.03, 2) * width), tuple(axes), rng.uniform(0, 180))
            cv2.ellipse(fine, box, (255,), pen, cv2.LINE_AA)
    elif kind < 0.9:
        for _ in range(rng.integers(1, 4)):
            middle, toward = centre + rng.normal(0, 0.12, 2) * width, rng.uniform(0, math.pi)
            reach = np.array([math.cos(toward), math.sin(toward)]) * width * rng.uniform(0.35, 1)
            start, end = np.array([middle - reach, middle + reach], int).tolist()
            cv2.line(fine, start, end, (255,), pen, cv2.LINE_AA)
    else:
        corner = (centre - width * rng.uniform((0.2, -0.3), (0.6, 0.2))).astype(int).tolist()
        cv2.putText(fine, f"C/D {rng.random():.2f}", corner, 0, width / 160, (255,), min(pen, 3))
    cover = cv2.resize(fine, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)[..., None]
    ink = np.array(INKS[rng.integers(len(INKS))], np.float32)
    example.view = _bytes(example.view + cover * np.float32(rng.uniform(0.5, 1) / 255) * (ink - example.view))
    example.signs[Sign.DRAWN_ON] = True


def widen_field(example: Example, rng: Generator) -> None:
    """As a wide-field camera shows it: the middle small, and the periphery drawn out to the edge."""
    size, power = example.size, rng.uniform(2.2, 5)
    half = size / 2
    reach = np.maximum(_distances(size, half, half), 0.5)[..., None] / half
    offsets = np.dstack(np.meshgrid(*[np.arange(size, dtype=np.float32) + 0.5 - half] * 2))
    origins = (half - 0.5 + offsets * 0.96 * np.tanh(power * reach) / reach).astype(np.float32)
    example.view, example.masks = (
        cast(Pixels, cv2.remap(cv2.blur(a, (3, 3)), origins, None, cv2.INTER_LINEAR))
        for a in (example.view, example.masks)
    )
    example.keep((reach < rng.uniform(0.95, 1.15)).view(np.uint8))
    example.forget(Sign.ILLEGIBLE, Sign.HAZY, Sign.MYOPIC, Sign.CUT_OFF)
    example.disc, example.trust[CUP] = None, 0
