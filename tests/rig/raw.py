"""DICOM files put together byte by byte, as no library would write them."""

import struct
import zlib

from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

from retigon_node.dicom.encode import file_start
from retigon_node.dicom.structure import without_meta
from tests.rig.photographs import encoded, read

UNDEFINED = 0xFFFFFFFF
ITEM_END, SEQUENCE_END = b"\xfe\xff\x0d\xe0\0\0\0\0", b"\xfe\xff\xdd\xe0\0\0\0\0"


def written(dataset, **raw):
    """With these values, each a VR and bytes, on the wire whether pydicom likes them or not."""
    dataset = read(encoded(dataset))
    for keyword, (vr, value) in raw.items():
        value += b" " * (len(value) % 2)
        dataset[keyword] = RawDataElement(Tag(keyword), vr, len(value), value, 0, False, True)
    return dataset


def bytes_of(dataset, keyword):
    """A value of a data set that was just read, as it was sent."""
    element = dataset.get_item(keyword, keep_deferred=True)
    return None if element is None else (element.value or b"").rstrip(b" ")


def sequence(tag, content, *, defined=True):
    tag = Tag(tag)
    start = struct.pack("<HH2s2xI", tag.group, tag.element, b"SQ", len(content) if defined else UNDEFINED)
    return start + content + (b"" if defined else SEQUENCE_END)


def entry(content=b"", *, defined=True):
    start = b"\xfe\xff\x00\xe0" + struct.pack("<I", len(content) if defined else UNDEFINED)
    return start + content + (b"" if defined else ITEM_END)


def with_element(dataset, element, *, deflated=False):
    """A file with an encoded element just before the patient's name."""
    body = bytes(without_meta(encoded(dataset))).replace(b"\x10\0\x10\0PN", element + b"\x10\0\x10\0PN", 1)
    syntax = uid.DeflatedExplicitVRLittleEndian if deflated else dataset.file_meta.TransferSyntaxUID
    start = file_start(dataset.SOPClassUID, dataset.SOPInstanceUID, syntax)
    return start + (zlib.compress(body, 1, -zlib.MAX_WBITS) if deflated else body)
