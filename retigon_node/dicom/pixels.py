"""One frame of a data set as RGB."""

import io

import numpy as np
from PIL import Image
from pydicom import Dataset, uid
from pydicom.encaps import get_frame
from pydicom.pixels import pixel_array

from retigon_node.errors import UndecodableError
from retigon_node.images import Photo, check_size, decode, working_photo

PILLOW_SYNTAXES = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEG2000Lossless, uid.JPEG2000)


def _stream_knows_its_colours(image: Image.Image, label: str) -> bool:
    """Whether Pillow's reading of the colours is to be trusted over the header's label."""
    if image.format == "JPEG2000":
        return label in ("RGB", "YBR_ICT", "YBR_RCT")
    subsampled = len({layer[1:3] for layer in getattr(image, "layer", ())}) > 1
    return label != "RGB" or subsampled or "jfif" in image.info or "adobe" in image.info


def _decode(dataset: Dataset, index: int, side: int) -> Photo:
    if "PixelData" not in dataset:
        raise UndecodableError("the object has no pixels")
    check_size(dataset.Columns, dataset.Rows)
    plugin, syntax = "", dataset.file_meta.TransferSyntaxUID
    if syntax in PILLOW_SYNTAXES and dataset.BitsStored == 8:
        # pydicom's own route converts colours in floating point at full size, which takes ten times as long.
        frames = int(dataset.get("NumberOfFrames") or 1)
        stream = get_frame(dataset.PixelData, index, number_of_frames=frames)
        image = Image.open(io.BytesIO(stream), formats=("JPEG", "JPEG2000"))
        if image.size != (dataset.Columns, dataset.Rows):
            raise UndecodableError("the pixels cannot be decoded (their size is not the header's)")
        if _stream_knows_its_colours(image, dataset.PhotometricInterpretation):
            return decode(image, side)
        plugin = "pillow"
    elif syntax in uid.JPEGLSTransferSyntaxes:
        plugin = "pyjpegls"
    elif syntax in (*uid.JPEGTransferSyntaxes, *PILLOW_SYNTAXES):
        from retigon_node.dicom.late_gdcm import PLUGIN

        plugin = PLUGIN
    pixels = pixel_array(dataset, index=index, decoding_plugin=plugin)
    if pixels.dtype != np.uint8:
        pixels = (pixels >> max(0, dataset.BitsStored - 8)).astype(np.uint8)
    return working_photo(np.ascontiguousarray(pixels if pixels.ndim == 3 else np.dstack([pixels] * 3)), side)


def decode_frame(dataset: Dataset, index: int, side: int) -> Photo:
    try:
        photo = _decode(dataset, index, side)
    except (UndecodableError, MemoryError):
        raise
    except Exception as error:  # The bytes are in memory, so whatever a decoder raises is about them.
        cause = " ".join(str(error).split())[:200]
        raise UndecodableError(f"the pixels cannot be decoded ({cause})") from error
    if np.ptp(photo.pixels[::8, ::8], axis=(0, 1)).max() == 0:
        raise UndecodableError("the picture is blank")
    return photo
