"""Walks a file's elements without keeping any, so that damage and excess are refused before it is parsed.

It reads as leniently as pydicom does, in constant memory, and also enters what pydicom parses only on demand.
"""

import io
import struct
import zlib
from dataclasses import dataclass
from typing import Any

from pydicom import uid
from pydicom.datadict import DicomDictionary
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

from retigon_node.errors import UnreadableError
from retigon_node.headers import MAX_OBJECT_BYTES, PREAMBLE, TOO_LARGE

MAX_ITEMS = 10_000
MAX_ELEMENTS = 100_000
MAX_DEPTH = 32
MAX_TERM_BYTES = 1024

ITEM, ITEM_END, SEQUENCE_END, UNDEFINED = 0xFFFEE000, 0xFFFEE00D, 0xFFFEE0DD, 0xFFFFFFFF
TRANSFER_SYNTAX, CHARACTER_SET, PIXEL_DATA = 0x00020010, 0x00080005, 0x7FE00010
LONG_VRS = {vr.encode() for vr in EXPLICIT_VR_LENGTH_32}
SEQUENCES = {tag for tag, entry in DicomDictionary.items() if entry[0] == "SQ"}


class _DamagedError(UnreadableError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"the DICOM data set is damaged ({cause})")


class _Inflated(io.RawIOBase):
    """A deflated data set, read forward."""

    def __init__(self, source: io.BufferedIOBase) -> None:
        self.source, self.inflater, self.position = source, zlib.decompressobj(-zlib.MAX_WBITS), 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = b""
        while not data and not self.inflater.eof:
            pending = self.inflater.unconsumed_tail or self.source.read(2**16)
            data = self.inflater.decompress(pending, len(buffer))
            if not pending:
                break
        buffer[: len(data)] = data
        self.position += len(data)
        if self.position > MAX_OBJECT_BYTES:
            raise UnreadableError(TOO_LARGE)
        return len(data)


@dataclass(slots=True)
class _Walk:
    stream: io.BytesIO | io.BufferedReader
    size: float
    max_items: int
    max_elements: int
    order: str = "<"
    position: int = PREAMBLE
    items: int = 0
    elements: int = 0

    def read(self, count: int) -> bytes:
        data = self.stream.read(count)
        self.position += len(data)
        if len(data) < count:
            raise EOFError
        return data

    def skip_to(self, end: int) -> None:
        if end > self.size:
            raise EOFError
        if isinstance(self.stream, io.BytesIO):
            self.position = self.stream.seek(end)
        elif self.position > end:
            raise _DamagedError("an element runs past the end of its sequence")
        while self.position < end:
            self.read(min(end - self.position, 2**20))

    def header(self, implicit: bool | None) -> tuple[int, bytes | None, int]:
        """The next tag, VR and length. If `implicit` is None, two capital letters are taken for a VR."""
        self.elements += 1
        if self.elements > self.max_elements:
            raise UnreadableError(f"it is above the limit of {self.max_elements:,} elements")
        data = self.read(8)
        group, number, vr, length = struct.unpack(self.order + "HH2sH", data)
        if implicit is None:
            implicit = not (vr.isalpha() and vr.isupper())
        if implicit or group == 0xFFFE or not b"AA" <= vr <= b"ZZ":
            vr, [length] = None, struct.unpack_from(self.order + "I", data, 4)
        elif vr in LONG_VRS:
            [length] = struct.unpack(self.order + "I", self.read(4))
        return group << 16 | number, vr, length

    def meta(self) -> str:
        """The transfer syntax. The walk is left at the start of the data set."""
        syntax = b""
        while self.stream.read(2) == b"\2\0":
            self.stream.seek(self.position)
            tag, _, length = self.header(implicit=None)
            if tag <= TRANSFER_SYNTAX and length > MAX_TERM_BYTES:
                raise _DamagedError("its meta information is too long")
            value = self.read(length)
            syntax = value if tag == TRANSFER_SYNTAX else syntax
        self.stream.seek(self.position)
        return syntax.decode("latin_1").strip("\0 ")

    def data_set(self, end: int | None, implicit: bool | None, depth: int) -> None:
        """To `end` or its delimiter. If `implicit` is None the first element tells, whatever the syntax."""
        while end is None or self.position < end:
            tag, vr, length = self.header(implicit)
            if tag == ITEM_END:
                return
            if implicit is None and (tag >> 16 or depth):
                implicit = vr is None
            if tag == CHARACTER_SET and length > MAX_TERM_BYTES:
                raise _DamagedError("its character set is too long")
            self.value(tag, vr, length, bool(implicit), depth)
        if self.position > end:
            raise _DamagedError("an element runs past the end of its item")

    def value(self, tag: int, vr: bytes | None, length: int, implicit: bool, depth: int) -> None:
        end = None if length == UNDEFINED else self.position + length
        is_sequence = vr == b"SQ" or (vr in (None, b"UN") and tag in SEQUENCES)
        if end is not None and not is_sequence:
            self.skip_to(end)
            return
        try:
            if is_sequence or vr == b"UN" or (vr is None and tag not in DicomDictionary):
                self.sequence(end, implicit, depth + 1)
            else:
                self.fragments()
        except (_DamagedError, EOFError) as error:
            # A vendor's own sequence is never read, so its faults need not cost the photograph.
            if not (tag >> 16) % 2 or end is None:
                what = "its pixel data" if tag == PIXEL_DATA else "a sequence"
                raise _DamagedError(f"{what} is cut short or malformed") from error
            self.skip_to(end)

    def sequence(self, end: int | None, implicit: bool, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise UnreadableError(f"its sequences nest deeper than the limit of {MAX_DEPTH}")
        while end is None or self.position < end:
            tag, _, length = self.header(implicit=True)
            if tag == SEQUENCE_END:
                break
            if tag != ITEM:
                raise _DamagedError("no item")
            self.items += 1
            if self.items > self.max_items:
                raise UnreadableError(f"it is above the limit of {self.max_items:,} sequence items")
            self.data_set(None if length == UNDEFINED else self.position + length, implicit or None, depth)
        if end is not None and self.position != end:
            raise _DamagedError("its length is wrong")

    def fragments(self) -> None:
        while (header := self.header(implicit=True))[0] == ITEM:
            self.skip_to(self.position + header[2])
        if header[0] != SEQUENCE_END:
            raise _DamagedError("no fragment")


def _start(data: bytes, scale: int = 1) -> _Walk:
    source = io.BytesIO(data)
    source.seek(PREAMBLE)
    return _Walk(source, len(data), scale * MAX_ITEMS, scale * MAX_ELEMENTS)


def without_meta(data: bytes) -> memoryview:
    """The encoded data set of a file whose structure is sound."""
    walk = _start(data)
    walk.meta()
    return memoryview(data)[walk.position :]


def check_structure(data: bytes, scale: int = 1) -> None:
    """Raise `UnreadableError` if a DICOM file is malformed or past a limit. `scale` multiplies the counts."""
    if len(data) > MAX_OBJECT_BYTES:
        raise UnreadableError(TOO_LARGE)
    walk = _start(data, scale)
    try:
        syntax = walk.meta()
        if syntax == uid.ExplicitVRBigEndian:
            walk.order = ">"
        elif syntax == uid.DeflatedExplicitVRLittleEndian:
            walk.stream, walk.size = io.BufferedReader(_Inflated(walk.stream)), float("inf")
        walk.data_set(None, None, 0)
        while walk.stream.read(2**20):  # What follows a stray delimiter is inflated too.
            pass
    except EOFError:
        pass  # The end, or a last value that is cut short: pixels that are then reported as ungradable.
    except zlib.error as error:
        raise _DamagedError("it cannot be inflated") from error
