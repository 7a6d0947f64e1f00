"""Writes attributes as Explicit VR Little Endian.

pydicom's writer takes ten times as long, and cannot keep a source's bytes beside text of the node's own.
"""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydicom import DataElement, Dataset
from pydicom.multival import MultiValue
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

from retigon_node import __version__
from retigon_node.dicom.build import definition
from retigon_node.dicom.characters import UTF_8, Alphabet

IMPLEMENTATION_UID = "2.25.178218007375618696278972905719841918186"
IMPLEMENTATION_NAME = f"RETIGON {__version__}"[:16]
NUMBERS = {"US": "H", "UL": "I", "SS": "h", "SL": "i", "FL": "f", "FD": "d"}
ITEM, SEQUENCE_END = b"\xfe\xff\x00\xe0", b"\xfe\xff\xdd\xe0\0\0\0\0"

Attributes = Mapping[str, Any]
"""Values by keyword. Bytes are written as they are. A sequence is a list of these, data sets or `Encoded`."""


@dataclass(frozen=True, slots=True)
class Encoded:
    """A whole element, or the elements of a sequence's item, encoded beforehand."""

    data: bytes


@cache
def _form(keyword: str) -> tuple[int, str, bytes, int]:
    """The tag, the VR, the bytes that start the element, and the size of its length."""
    tag, vr = definition(keyword)
    vr, start = vr[:2], struct.pack("<HH2s", tag.group, tag.element, vr.encode())
    return (int(tag), vr, start + b"\0\0", 4) if vr in EXPLICIT_VR_LENGTH_32 else (int(tag), vr, start, 2)


def _value_of(element: DataElement) -> Any:
    if element.is_undefined_length and element.VR == "OB":
        return Encoded(_form(element.keyword)[2] + b"\xff" * 4 + element.value + SEQUENCE_END)
    return element.value


def attributes_of(dataset: Dataset) -> dict[str, Any]:
    return {element.keyword: _value_of(element) for element in dataset}


def _item(item: Attributes | Dataset | Encoded, alphabet: Alphabet) -> bytes:
    if isinstance(item, Encoded):
        data = item.data
    else:
        attributes = attributes_of(item) if isinstance(item, Dataset) else item
        try:
            data = encode(attributes, alphabet)
        except UnicodeEncodeError:  # An item can have a character set of its own (PS3.5 7.5.3).
            data = encode({**attributes, "SpecificCharacterSet": UTF_8}, Alphabet())
    return ITEM + len(data).to_bytes(4, "little") + data


def _several(value: Any) -> Sequence[Any]:
    if value is None:
        return ()
    return value if isinstance(value, list | tuple | MultiValue) else (value,)


def element(keyword: str, value: Any, alphabet: Alphabet) -> bytes:
    if isinstance(value, Encoded):
        return value.data
    _, vr, start, size = _form(keyword)
    if isinstance(value, bytes):
        data = value
    else:
        values = _several(value)
        if vr == "SQ":
            data = b"".join([_item(item, alphabet) for item in value or ()])
        elif vr in NUMBERS:
            data = struct.pack(f"<{len(values)}{NUMBERS[vr]}", *values)
        else:
            data = alphabet.encode("\\".join(map(str, values)))
    if len(data) % 2:
        data += b"\0" if vr in ("UI", "OB") else b" "
    return start + len(data).to_bytes(size, "little") + data


def encode(attributes: Attributes, alphabet: Alphabet) -> bytes:
    """Raises `UnicodeEncodeError` if text outside a sequence cannot be written in the alphabet."""
    return b"".join([element(name, attributes[name], alphabet) for name in sorted(attributes, key=_form)])


def file_start(sop_class: str, sop_instance: str, transfer_syntax: str) -> bytes:
    """What comes before the data set in a file: the preamble and the meta information (PS3.10 7.1)."""
    alphabet = Alphabet()
    meta = {
        "FileMetaInformationVersion": b"\0\1",
        "MediaStorageSOPClassUID": sop_class,
        "MediaStorageSOPInstanceUID": sop_instance,
        "TransferSyntaxUID": transfer_syntax,
        "ImplementationClassUID": IMPLEMENTATION_UID,
        "ImplementationVersionName": IMPLEMENTATION_NAME,
    }
    data = encode(meta, alphabet)
    return bytes(128) + b"DICM" + element("FileMetaInformationGroupLength", len(data), alphabet) + data
