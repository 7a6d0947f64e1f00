"""Small pieces of data sets."""

import uuid
from functools import cache

from pydicom import DataElement, Dataset
from pydicom.config import IGNORE
from pydicom.datadict import dictionary_VR
from pydicom.encaps import encapsulate
from pydicom.tag import BaseTag, Tag
from pydicom.uid import UID

from retigon_node.headers import Header


def new_uid() -> UID:
    return UID(f"2.25.{uuid.uuid4().int}", validation_mode=IGNORE)


@cache
def definition(keyword: str) -> tuple[BaseTag, str]:
    """An attribute's tag and VR."""
    return Tag(keyword), dictionary_VR(keyword)


def item(**attributes: object) -> Dataset:
    """A data set, by keyword. Values are not validated: a source's invalid ones must be repeated exactly."""
    elements = (
        DataElement(*definition(keyword), value, validation_mode=IGNORE)
        for keyword, value in attributes.items()
    )
    return Dataset({element.tag: element for element in elements})


def coded(value: str, scheme: str, meaning: str) -> Dataset:
    return item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)


def pointer(sop_class_uid: str, sop_instance_uid: str, **more: object) -> Dataset:
    return item(ReferencedSOPClassUID=sop_class_uid, ReferencedSOPInstanceUID=sop_instance_uid, **more)


def source_pointer(header: Header, frame: int) -> Dataset:
    frames = {"ReferencedFrameNumber": frame + 1} if header.frames > 1 else {}
    return pointer(header.sop_class_uid, header.sop_instance_uid, **frames)


def jpeg_pixels(jpeg: bytes, columns: int, rows: int) -> Dataset:
    """The Image Pixel module for one baseline colour JPEG."""
    pixels = item(
        SamplesPerPixel=3,
        PhotometricInterpretation="YBR_FULL_422",
        PlanarConfiguration=0,
        Rows=rows,
        Columns=columns,
        BitsAllocated=8,
        BitsStored=8,
        HighBit=7,
        PixelRepresentation=0,
    )
    pixels.add(DataElement("PixelData", "OB", encapsulate([jpeg]), is_undefined_length=True))
    return pixels
