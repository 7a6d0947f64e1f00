"""Recognises a picture that has been recompressed, at a cost that does not grow with the number stored.

A picture's *cells* are the colour and the detail of each square of a coarse grid. Its *bucket* rounds their
lowest frequencies, which recompression hardly moves, so that an index finds the few pictures worth comparing.
"""

from itertools import product
from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray

from retigon_node.images import Photo, Pixels

GRID = 12
FREQUENCIES = ((0, 1), (1, 0), (0, 2), (1, 1), (2, 0), (0, 3), (1, 2), (2, 1), (3, 0), (0, 4), (2, 2), (4, 0))
STEP = 16
MARGIN = 3
"""JPEG quality 50 moves a frequency by up to 2.7."""
MOST_DOUBTS = 8
FEATURELESS = 2.5
"""Blank frames are all alike, whoever they were taken of."""

_WAVES = np.cos(np.pi * np.outer(np.arange(GRID), np.arange(GRID) + 0.5) / GRID)
_WAVES /= np.linalg.norm(_WAVES, axis=1, keepdims=True)
_PATTERNS = np.array([np.outer(_WAVES[down], _WAVES[across]).ravel() for down, across in FREQUENCIES])


def cells_of(photo: Photo) -> bytes:
    overview = photo.pixels
    while min(overview.shape[:2]) >= 320:  # Not by `shrink`: dropping an odd row would shift the grid.
        half = (overview.shape[1] // 2, overview.shape[0] // 2)
        overview = cast(Pixels, cv2.resize(overview, half, interpolation=cv2.INTER_AREA))
    overview = cast(Pixels, cv2.resize(overview, (96, 96), interpolation=cv2.INTER_AREA))
    detail = cv2.convertScaleAbs(cv2.Laplacian(overview[..., 1], cv2.CV_16S), alpha=2)
    return cv2.resize(np.dstack([overview, detail]), (GRID, GRID), interpolation=cv2.INTER_AREA).tobytes()


def _values(cells: bytes) -> NDArray[np.float64]:
    return np.frombuffer(cells, np.uint8).reshape(-1, 4).astype(np.float64)


def same_picture(first: bytes, second: bytes) -> bool:
    one, other = _values(first), _values(second)
    difference = np.abs(one - other)
    # Decoders round a reduced size differently, which shows most where there is detail.
    allowed = (3, 3, 3, 5) + np.maximum(one, other)[:, 3:] * (0.06, 0.06, 0.06, 0.2)
    return bool((difference <= allowed).all())


def _position(cells: bytes) -> NDArray[np.float64] | None:
    values = _values(cells)
    if values[:, 3].mean() < FEATURELESS:
        return None
    return cast(NDArray[np.float64], _PATTERNS @ (values[:, 0] + values[:, 1]) / (2 * STEP))


def _digit(place: int, step: int) -> int:
    """Five bits for each frequency. Distant pictures that collide only cost a comparison."""
    return (step % 32) << (5 * place)


def bucket(cells: bytes) -> int | None:
    """Where a picture is filed; None for one with no features."""
    position = _position(cells)
    if position is None:
        return None
    return sum(_digit(place, round(value)) for place, value in enumerate(position.tolist()))


def buckets_near(cells: bytes) -> list[int]:
    """Where a copy of it may have been filed: about 45 buckets, and never more than 256."""
    if (position := _position(cells)) is None:
        return []
    off_centre = position - np.rint(position)
    doubtful = np.argsort(-np.abs(off_centre))[:MOST_DOUBTS].tolist()
    choices = []
    for place, value in enumerate(position.tolist()):
        reach = MARGIN / STEP if place in doubtful else 0
        choices.append({_digit(place, round(value + shift)) for shift in (-reach, reach)})
    return list(map(sum, product(*choices)))
