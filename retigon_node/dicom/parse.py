"""Bytes to a data set, within the size limit."""

import io
import zlib

from pydicom import Dataset, dcmread
from pydicom.filereader import read_dataset
from pydicom.uid import DeflatedExplicitVRLittleEndian

from retigon_node.errors import UnreadableError
from retigon_node.headers import MAX_OBJECT_BYTES, PREAMBLE, TOO_LARGE, is_dicom


def _inflates_too_far(stream: io.BytesIO) -> bool:
    inflater, total, pending = zlib.decompressobj(-zlib.MAX_WBITS), 0, b""
    while total <= MAX_OBJECT_BYTES and not inflater.eof and (pending := pending or stream.read(2**20)):
        total += len(inflater.decompress(pending, 2**22))
        pending = inflater.unconsumed_tail
    return total > MAX_OBJECT_BYTES


def parse(data: bytes) -> Dataset:
    """Read a DICOM file's bytes (PS3.10)."""
    if not is_dicom(data):
        raise UnreadableError("not a DICOM file")
    stream = io.BytesIO(data)
    try:
        stream.seek(PREAMBLE)
        meta = read_dataset(stream, False, True, stop_when=lambda tag, *_: tag.group != 2)
        deflated = meta.get("TransferSyntaxUID") == DeflatedExplicitVRLittleEndian
        if len(data) <= MAX_OBJECT_BYTES and not (deflated and _inflates_too_far(stream)):
            stream.seek(0)
            return dcmread(stream)
    except MemoryError:
        raise
    except Exception as error:  # pydicom has no one error for a damaged file; its messages can quote values.
        raise UnreadableError(f"the DICOM data set is damaged ({type(error).__name__})") from error
    raise UnreadableError(TOO_LARGE)
