"""The views of a photograph that people are shown: whole, and the disc with outlines or saliency."""

import base64
import math
from typing import cast

import cv2
import numpy as np

from retigon_node.findings import Disc, Saliency
from retigon_node.images import Photo, Pixels, shrink

DISC_COLOUR = (80, 230, 255)
CUP_COLOUR = (30, 30, 140)
SPAN = 2.0
SUBPIXEL_BITS = 4
RAISED, LOWERED, INFLUENCE = (127, -100, -110), (-120, -30, 127), (90, 70, -110)
"""What the strongest evidence adds to red, green and blue."""
SMOOTH = 48


def _window(photo: Photo, x: float, y: float, side: float, size: int) -> Pixels:
    """A square given in source pixels."""
    factor = 2 ** max(0, int(math.log2(1.3 * side / photo.scale / size)))
    unit, zoom = photo.scale * factor, size / side
    linear = unit * zoom
    matrix = np.array([[linear, 0, -x * zoom], [0, linear, -y * zoom]])
    matrix[:, 2] += size / 2 + (linear - 1) / 2
    return cast(Pixels, cv2.warpAffine(shrink(photo.pixels, factor), matrix, (size, size)))


def whole(photo: Photo, size: int, disc: Disc | None = None) -> Pixels:
    """Nothing is cut off. A frame marks the part that is shown enlarged."""
    rows, columns = (length * photo.scale for length in photo.pixels.shape[:2])
    side = max(rows, columns)
    view = _window(photo, columns / 2, rows / 2, side, size)
    if disc:
        centre = (np.array((disc.x - columns / 2, disc.y - rows / 2)) / side + 0.5) * size
        half = disc.diameter * SPAN / 2 * size / side
        cv2.rectangle(
            view,
            np.rint(centre - half).astype(int).tolist(),
            np.rint(centre + half).astype(int).tolist(),
            (255, 255, 255),
        )
    return view


def enlarged(photo: Photo, disc: Disc, size: int) -> Pixels:
    return _window(photo, disc.x, disc.y, disc.diameter * SPAN, size)


def with_outlines(view: Pixels, disc: Disc) -> Pixels:
    drawn, size = view.copy(), len(view)
    for outline, colour in ((disc.outline, DISC_COLOUR), (disc.cup_outline, CUP_COLOUR)):
        if outline:
            points = (np.array(outline) - (disc.x, disc.y)) * size / (disc.diameter * SPAN) + (size - 1) / 2
            fixed = np.rint(points * 2**SUBPIXEL_BITS).astype(np.int32)
            cv2.polylines(drawn, [fixed], True, colour, 2, cv2.LINE_AA, SUBPIXEL_BITS)
    return drawn


def saliency_caption(saliency: Saliency) -> str:
    if saliency.evidence:
        return "Red raised the score, blue lowered it"
    return "Yellow: most influence (relative scale)"


def heat_map(saliency: Saliency, size: int) -> Pixels:
    """The tint of an upright square of `saliency.side` source pixels. Mid-grey is no tint.

    A colour means the same in every photograph. Analyses that hold only `heat` have no such scale, and so
    get a colour of their own.
    """
    values = np.array(saliency.evidence or saliency.heat, np.float32)
    cells = math.isqrt(len(values))
    smooth = cv2.resize(values.reshape(cells, cells), (SMOOTH, SMOOTH), interpolation=cv2.INTER_CUBIC)
    turn = cv2.getRotationMatrix2D(((SMOOTH - 1) / 2,) * 2, -math.degrees(saliency.angle), 1)
    shares = np.clip(cv2.warpAffine(smooth, turn, (SMOOTH, SMOOTH))[..., None] / 100, -1, 1)
    tint = (
        np.maximum(shares, 0) * (RAISED if saliency.evidence else INFLUENCE)
        + np.maximum(-shares, 0) * LOWERED
    )
    return cast(Pixels, cv2.resize((128 + tint).astype(np.uint8), (size, size)))


def with_saliency(photo: Photo, disc: Disc, saliency: Saliency, size: int) -> Pixels:
    """Over the green channel in grey, so that the retina's own red is not read as evidence."""
    green = cv2.extractChannel(_window(photo, disc.x, disc.y, saliency.side, size), 1)
    grey = cv2.cvtColor(green, cv2.COLOR_GRAY2RGB)
    return cast(Pixels, cv2.addWeighted(grey, 0.8, heat_map(saliency, size), 1, 20 - 128))


def jpeg(pixels: Pixels) -> bytes:
    """Baseline and 4:2:2, as DICOM's YBR_FULL_422 promises."""
    options = [
        cv2.IMWRITE_JPEG_QUALITY,
        88,
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR,
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR_422,
    ]
    return cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), options)[1].tobytes()


def data_url(pixels: Pixels) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg(pixels)).decode()}"
