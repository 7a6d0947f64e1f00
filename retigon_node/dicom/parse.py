"""Bytes to a data set, within the limits."""

import io

from pydicom import Dataset, dcmread

from retigon_node.dicom.structure import check_structure
from retigon_node.errors import UnreadableError
from retigon_node.headers import is_dicom


def parse(data: bytes, scale: int = 1) -> Dataset:
    """Read a DICOM file's bytes (PS3.10), or raise `UnreadableError`.

    `scale` multiplies the limits on items and elements, for a directory of many files.
    """
    if not is_dicom(data):
        raise UnreadableError("not a DICOM file")
    check_structure(data, scale)
    return parse_stored(data)


def parse_stored(data: bytes) -> Dataset:
    """Read a file that the node has accepted, perhaps under an earlier release's wider limits."""
    try:
        return dcmread(io.BytesIO(data))
    except MemoryError:
        raise
    except Exception as error:  # pydicom has no one error for a damaged file; its messages can quote values.
        raise UnreadableError(f"the DICOM data set is damaged ({type(error).__name__})") from error
