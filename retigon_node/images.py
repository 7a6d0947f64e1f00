"""Decodes image streams to RGB, at no more resolution than grading and the result picture use."""

import io
import math
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image
from PIL.Jpeg2KImagePlugin import Jpeg2KImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.TiffImagePlugin import TiffImageFile

from retigon_node.errors import UndecodableError, UnreadableError
from retigon_node.headers import check_frames

Pixels = NDArray[np.uint8]
Floats = NDArray[np.float32]

MAX_PIXELS = 80_000_000
WORKING_SIDE = 768
"""The shorter side is never reduced below this."""

FILE_FORMATS: dict[bytes, Callable[[io.BytesIO], Image.Image]] = {
    b"\xff\xd8": JpegImageFile,
    b"\x89P": PngImageFile,
    b"II": TiffImageFile,
    b"MM": TiffImageFile,
}


@dataclass(frozen=True)
class Photo:
    pixels: Pixels
    """Rows × columns × RGB."""
    scale: int = 1
    """Source pixels along the side of one of these."""
    up: float | None = None
    """Radians, clockwise on the screen, from the top of `pixels` to the patient's. None if not stated."""
    mirrored: bool = False
    """Whether a header says that `pixels` are a mirror image."""


def undecodable(cause: str) -> UndecodableError:
    """The cause reaches a clinical sentence, so it is never a library's message."""
    return UndecodableError(f"the pixels cannot be decoded ({cause})")


def check_size(columns: int, rows: int) -> None:
    if columns * rows > MAX_PIXELS:
        raise UndecodableError(
            f"{columns} × {rows} pixels is above the limit of {MAX_PIXELS // 10**6} megapixels"
        )


def shrink(pixels: Pixels, factor: int) -> Pixels:
    """Average blocks of factor × factor pixels, dropping the incomplete ones."""
    if factor <= 1:
        return pixels
    if factor > 2 and factor % 2 == 0:  # OpenCV halves five times as fast as it divides by anything else.
        return shrink(shrink(pixels, 2), factor // 2)
    rows, columns = pixels.shape[0] // factor, pixels.shape[1] // factor
    whole = pixels[: rows * factor, : columns * factor]
    return cast(Pixels, cv2.resize(whole, (columns, rows), interpolation=cv2.INTER_AREA))


def every(step: int, pixels: Pixels) -> Pixels:
    """Each `step`-th row and column, as a new array. NumPy takes ten times as long to copy such a slice."""
    rows, columns = (math.ceil(length / step) for length in pixels.shape[:2])
    matrix = np.array([[step, 0, 0], [0, step, 0]], float)
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    return cast(Pixels, cv2.warpAffine(pixels, matrix, (columns, rows), flags=flags))


def _halvings(shorter: int, side: int) -> int:
    """Only powers of two, which the JPEG decoders offer, so that every encoding is reduced alike."""
    return max(1, shorter // side).bit_length() - 1


def working_photo(pixels: Pixels, side: int, scale: int = 1) -> Photo:
    factor = 2 ** _halvings(min(pixels.shape[:2]), side)
    return Photo(shrink(pixels, factor), scale * factor)


def _reduce_jpeg_2000(image: Jpeg2KImageFile, side: int) -> None:
    assert image.fp
    image.fp.seek(0)
    _, _, coding_style = image.fp.read(512).partition(b"\xff\x52")
    halvings = min(_halvings(min(image.size), side), int.from_bytes(coding_style[7:8]))
    # Pillow rounds the reduced size where the codec rounds up, and fails when the two differ.
    while any(0 < length % 2**halvings < 2**halvings / 2 for length in image.size):
        halvings -= 1
    image.reduce = halvings


def decode(image: Image.Image, side: int = WORKING_SIDE) -> Photo:
    """Decode an opened image. Reducing it inside the decoder is several times faster."""
    check_size(*image.size)
    columns = image.width
    image.draft(None, (side, side))
    if isinstance(image, Jpeg2KImageFile):
        _reduce_jpeg_2000(image, side)
    try:
        image.load()
    except (OSError, SyntaxError, ValueError) as error:
        fault = "truncated" if "truncated" in str(error) else "damaged"
        raise undecodable(f"the {image.format} stream is {fault}") from error
    pixels = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    # When a stream ends early but has its end marker, libjpeg fills the rest with mid-grey and no error.
    if image.format == "JPEG" and (pixels[-1] == 128).all() and (pixels[0] != 128).any():
        raise undecodable("the JPEG stream is truncated")
    return working_photo(pixels, side, round(columns / image.width))


def open_image(data: bytes) -> Image.Image:
    """Read a file's header. Not by `Image.open`, whose size limit is a global of the whole process."""
    if not (reader := FILE_FORMATS.get(data[:2])):
        raise UnreadableError("not a DICOM, JPEG, PNG or TIFF file")
    try:
        return reader(io.BytesIO(data))
    except SyntaxError as error:
        raise UnreadableError("not a DICOM, JPEG, PNG or TIFF file, or its header is damaged") from error
    except (OSError, ValueError) as error:
        raise UnreadableError("the image's header is damaged") from error


def exif_orientation(image: Image.Image) -> int:
    """1 to 8; 1, upright, if the image does not say."""
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except OSError, SyntaxError, ValueError, struct.error:
        return 1
    return int(orientation) if orientation and orientation in range(1, 9) else 1


def count_pages(image: Image.Image) -> int:
    """Only a TIFF has several: the further pictures in a JPEG are previews."""
    try:
        pages = image.n_frames if isinstance(image, TiffImageFile) else 1
    except (OSError, SyntaxError, TypeError, ValueError) as error:
        raise UnreadableError("the image's list of pages is damaged") from error
    check_frames(pages)
    return pages
