"""One frame of a data set as RGB. Where a header contradicts its stream, the stream is believed."""

import io
import math
import struct
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.Jpeg2KImagePlugin import Jpeg2KImageFile
from PIL.JpegImagePlugin import JpegImageFile
from pydicom import Dataset, uid
from pydicom.datadict import dictionary_description
from pydicom.encaps import get_frame
from pydicom.pixels import apply_color_lut, pixel_array

from retigon_node.dicom.values import number, text
from retigon_node.errors import UndecodableError
from retigon_node.images import (
    Photo,
    Pixels,
    check_size,
    decode,
    every,
    exif_orientation,
    undecodable,
    working_photo,
)

JPEG_2000 = (uid.JPEG2000Lossless, uid.JPEG2000)
LOSSY_JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
FRAME_MARKERS = {0xC0, 0xC1, 0xC2, 0xC3, 0xF7}
# By Patient Orientation, the directions of rows and columns: the EXIF orientation that means the same.
ORIENTATIONS = {"L\\F": 1, "R\\F": 2, "R\\H": 3, "L\\H": 4, "F\\L": 5, "F\\R": 6, "H\\R": 7, "H\\L": 8}
QUARTER_TURNS = {1: 0, 2: 0, 3: 2, 4: 2, 5: -1, 6: -1, 7: 1, 8: 1}
MIRRORED = {2, 4, 5, 7}


def _required(dataset: Dataset, keyword: str) -> int:
    if not (value := number(dataset, keyword)):
        raise undecodable(f"the header has no {dictionary_description(keyword)}")
    return int(value)


def _jpeg_frame(stream: bytes) -> tuple[int, int, int]:
    """The bits, rows and columns in the frame header of a JPEG or JPEG-LS stream (T.81 B.2.2)."""
    at = 2
    while stream[at] == 0xFF and stream[at + 1] not in FRAME_MARKERS:
        at += 1 if stream[at + 1] == 0xFF else 2 + int.from_bytes(stream[at + 2 : at + 4])
    if stream[at] != 0xFF:
        raise undecodable("the stream is not JPEG, as the header says")
    return struct.unpack_from(">BHH", stream, at + 4)


def _stream_knows_its_colours(image: Image.Image, label: str) -> bool:
    """Whether Pillow's reading of the colours is to be trusted over the header's label."""
    if label == "PALETTE COLOR":
        return False
    if image.format == "JPEG2000":
        return label in ("RGB", "YBR_ICT", "YBR_RCT")
    subsampled = len({layer[1:3] for layer in getattr(image, "layer", ())}) > 1
    return label != "RGB" or subsampled or "jfif" in image.info or "adobe" in image.info


def _eight_bits(values: NDArray[Any], bits: int) -> Pixels:
    """Cameras put 8, 10 or 12 bits under a Bits Stored of 16, which by the header would be black."""
    if values.dtype == np.uint8:
        return values
    used = int(values.max()).bit_length()
    if used <= bits - 4:
        bits = used + used % 2
    return np.asarray(values >> max(0, bits - 8)).astype(np.uint8)


def _as_photo(values: NDArray[Any], bits: int, dataset: Dataset, side: int) -> Photo:
    if text(dataset, "PhotometricInterpretation") == "PALETTE COLOR":
        values = apply_color_lut(values, dataset)[..., :3]
        bits = 8 * values.itemsize
    pixels = _eight_bits(values, bits)
    return working_photo(np.ascontiguousarray(pixels if pixels.ndim == 3 else np.dstack([pixels] * 3)), side)


def _is_planar(data: bytes, size: int, bits: int) -> bool:
    """With no Planar Configuration, only one reading is a picture: neighbouring pixels are alike."""
    run = np.frombuffer(data, f"u{bits // 8}", size)[size // 8 : size // 8 + 2**18].astype(int)
    return bool(np.abs(run[1:] - run[:-1]).sum() < np.abs(run[3:] - run[:-3]).sum())


def _native(dataset: Dataset, index: int, side: int) -> Photo:
    size = math.prod(_required(dataset, keyword) for keyword in ("Rows", "Columns", "SamplesPerPixel"))
    allocated, data = _required(dataset, "BitsAllocated"), dataset.PixelData
    if text(dataset, "PhotometricInterpretation") == "YBR_FULL_422":
        size = size * 2 // 3
    if len(data) < (index + 1) * size * allocated // 8:
        raise undecodable("there are fewer than the header's rows, columns and bits need")
    planar = number(dataset, "PlanarConfiguration")
    bits = min(int(number(dataset, "BitsStored") or allocated), allocated)
    values = pixel_array(
        dataset,
        index=index,
        bits_stored=bits,
        pixel_representation=0,
        planar_configuration=int(_is_planar(data, size, allocated) if planar is None else planar),
    )
    return _as_photo(values, bits, dataset, side)


def _compressed(dataset: Dataset, syntax: str, index: int, side: int) -> tuple[Photo, int]:
    """The photograph, and the EXIF orientation in its stream."""
    declared = _required(dataset, "Rows"), _required(dataset, "Columns")
    frames = int(number(dataset, "NumberOfFrames") or 1)
    stream = get_frame(dataset.PixelData, index, number_of_frames=frames)
    image: Image.Image | None = None
    if syntax in JPEG_2000:
        bits, opened = _required(dataset, "BitsStored"), Jpeg2KImageFile(io.BytesIO(stream))
        (columns, rows), image = opened.size, opened if bits == 8 else None
    else:
        bits, rows, columns = _jpeg_frame(stream)
        if syntax in LOSSY_JPEG and bits != 8:
            raise undecodable(f"lossy JPEG is read at 8 bits, not {bits}")
        image = JpegImageFile(io.BytesIO(stream)) if syntax in LOSSY_JPEG else None
    if declared not in ((rows, columns), (columns, rows)):
        raise undecodable("their size is not the header's")
    orientation = exif_orientation(image) if image else 1
    if image and _stream_knows_its_colours(image, text(dataset, "PhotometricInterpretation")):
        # pydicom's own route converts colours in floating point at full size, which takes ten times as long.
        return decode(image, side), orientation
    if image or syntax in uid.JPEGLSTransferSyntaxes:
        plugin = "pillow" if image else "pyjpegls"
    else:
        from retigon_node.dicom.late_gdcm import add_gdcm

        plugin = add_gdcm()
    values = pixel_array(
        dataset,
        index=index,
        decoding_plugin=plugin,
        rows=rows,
        columns=columns,
        bits_allocated=8 if bits <= 8 else 16,
        bits_stored=bits,
        pixel_representation=0,
        planar_configuration=0,
    )
    return _as_photo(values, bits, dataset, side), orientation


def _decode(dataset: Dataset, index: int, side: int) -> Photo:
    if "PixelData" not in dataset or not dataset.PixelData:
        raise UndecodableError("the object has no pixels")
    check_size(_required(dataset, "Columns"), _required(dataset, "Rows"))
    syntax, orientation = text(dataset.file_meta, "TransferSyntaxUID"), 1
    if syntax in uid.UncompressedTransferSyntaxes:
        photo = _native(dataset, index, side)
    elif syntax == uid.RLELossless:
        values = pixel_array(dataset, index=index, planar_configuration=1)
        photo = _as_photo(values, _required(dataset, "BitsStored"), dataset, side)
    elif syntax in (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, *JPEG_2000):
        photo, orientation = _compressed(dataset, syntax, index, side)
    else:
        raise undecodable("their transfer syntax is not in the conformance statement")
    # Programs that wrap a JPEG write the upright L\F without looking, so EXIF prevails over that.
    stated = ORIENTATIONS.get(text(dataset, "PatientOrientation").replace(" ", "").upper(), 1)
    if (orientation := orientation if stated == 1 else stated) == 1:
        return photo
    return replace(photo, up=QUARTER_TURNS[orientation] * math.pi / 2, mirrored=orientation in MIRRORED)


def decode_frame(dataset: Dataset, index: int, side: int) -> Photo:
    """A frame as it is stored, not turned. Raises `UndecodableError`, with a cause fit for a report."""
    try:
        photo = _decode(dataset, index, side)
    except UndecodableError, MemoryError:
        raise
    except Exception as error:  # The bytes are in memory, so whatever a decoder raises is about them.
        raise undecodable("they are damaged, or not as the header describes them") from error
    if all(np.ptp(plane) == 0 for plane in cv2.split(every(8, photo.pixels))):
        raise UndecodableError("the picture is blank")
    return photo
