"""What a caller may hand over as a photograph, and how each becomes frames for the model."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from retigon_node.errors import UndecodableError, UnreadableError
from retigon_node.grading import Subject, dicom_subjects, file_subjects
from retigon_node.images import WORKING_SIDE, check_size, working_photo
from retigon_node.paths import walk

if TYPE_CHECKING:
    from pydicom import Dataset

type Photograph = str | os.PathLike[str] | NDArray[np.uint8] | Image.Image | Dataset


@dataclass
class Source:
    """A file or an object in memory, which is decoded only when its frames are asked for."""

    file: Path | None
    decode: Callable[[], Iterator[Subject]]
    """Iterating raises `UnreadableError` if this is no photograph."""
    first: Subject | None = None

    def frames(self) -> Iterator[Subject]:
        """Only the first is remembered: most sources have no other, and some have hundreds."""
        for subject in self.decode():
            self.first = self.first or subject
            yield subject

    def frame(self, index: int) -> Subject:
        """Decodes again for any but the first."""
        if index == 0 and self.first:
            return self.first
        return next(islice(self.decode(), index, None))


def _is_dataset(value: object) -> bool:
    """Without importing pydicom: whoever has a data set has imported it."""
    return "pydicom" in sys.modules and isinstance(value, sys.modules["pydicom"].Dataset)


def _from_array(array: NDArray[Any]) -> Subject:
    is_picture = array.size and (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4)))
    if array.dtype != np.uint8 or not is_picture:
        raise UnreadableError(
            f"an array must be uint8, rows × columns × RGB; this is {array.dtype} of shape {array.shape}"
        )
    check_size(array.shape[1], array.shape[0])
    colours = np.dstack([array] * 3) if array.ndim == 2 else array[..., :3]
    return Subject(working_photo(np.array(colours, order="C"), WORKING_SIDE))


def _from_image(image: Image.Image) -> Subject:
    check_size(*image.size)
    try:
        pixels = np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
    except (AssertionError, AttributeError, OSError, SyntaxError, ValueError) as error:
        raise UnreadableError("the image cannot be loaded: its file is damaged, or was closed") from error
    return _from_array(pixels)


def _from_dataset(dataset: Dataset) -> Iterator[Subject]:
    if not getattr(dataset, "file_meta", {}).get("TransferSyntaxUID"):
        raise UnreadableError(
            "the data set has no file_meta.TransferSyntaxUID, which says how to read its pixels"
        )
    yield from dicom_subjects(dataset)


def _in_memory(photograph: object) -> Subject:
    try:
        if isinstance(photograph, np.ndarray):
            return _from_array(photograph)
        if isinstance(photograph, Image.Image):
            return _from_image(photograph)
    except UndecodableError as error:
        return Subject(problem=str(error))
    raise UnreadableError(
        "a photograph is a path, an RGB array, a Pillow image or a pydicom data set, "
        f"not {type(photograph).__name__}"
    )


def source_of(photograph: Any) -> Source:
    """Never raises. An array or image is copied now, so that the caller may reuse or close it."""
    if isinstance(photograph, str | os.PathLike):
        file = Path(os.fsdecode(photograph))
        return Source(file, lambda: file_subjects(file))
    if _is_dataset(photograph):
        return Source(None, lambda: _from_dataset(photograph))
    try:
        subject = _in_memory(photograph)
    except UnreadableError as error:
        return Source(None, partial(_refused, error))
    return Source(None, lambda: iter([subject]))


def _refused(error: UnreadableError) -> Iterator[Subject]:
    raise error


def _is_collection(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim == 4 or value.dtype.kind in "OU"  # A stack of photographs, or a column of paths.
    return isinstance(value, Iterable) and not isinstance(value, str | bytes) and not _is_dataset(value)


def sources_of(photographs: Any) -> Iterator[Source]:
    """Of a collection of photographs, or of one. A folder stands for its files."""
    for photograph in photographs if _is_collection(photographs) else [photographs]:
        # An empty cell in a column of paths must not stand for the current folder.
        is_path = isinstance(photograph, str | os.PathLike) and photograph != ""
        yield from map(source_of, walk([Path(photograph)]) if is_path else [photograph])
