"""A file to a `Finding`, for the worker, `analyze` and evaluation alike."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import batched, chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import ExifTags, Image, ImageOps

from retigon_node.errors import RetigonError, UndecodableError
from retigon_node.findings import Finding, Outcome
from retigon_node.headers import Header, is_dicom
from retigon_node.images import WORKING_SIDE, Photo, count_pages, decode, exif_orientation, open_image
from retigon_node.model.pipeline import Model
from retigon_node.paths import read_file

if TYPE_CHECKING:
    from pydicom import Dataset

LANES = 4
"""Threads for many photographs, so that some are decoded and gauged while the networks see another."""


@dataclass(frozen=True)
class Subject:
    """One frame, ready for the model: its pixels, or why there are none."""

    photo: Photo | None = None
    header: Header | None = None
    problem: str | None = None


class Frames:
    """A data set or a stored file's bytes, parsed once for all its frames. Raises `UnreadableError`."""

    def __init__(self, source: bytes | Dataset) -> None:
        # pydicom takes a fifth of a second to import, which a folder of JPEG files need not pay.
        from retigon_node.dicom.header import read_header
        from retigon_node.dicom.parse import parse_stored

        self.dataset = parse_stored(source) if isinstance(source, bytes) else source
        self.header = read_header(self.dataset)

    def subject(self, frame: int, side: int = WORKING_SIDE) -> Subject:
        """Decode one frame, counted from 0, in a time that does not depend on how many there are."""
        from retigon_node.dicom.pixels import decode_frame

        if self.header.exclusion:
            return Subject(None, self.header, self.header.exclusion)
        try:
            return Subject(decode_frame(self.dataset, frame, side), self.header)
        except UndecodableError as error:
            return Subject(None, self.header, str(error))


def dicom_subjects(
    data: bytes | Dataset, frames: Iterable[int] | None = None, side: int = WORKING_SIDE
) -> Iterator[Subject]:
    source = Frames(data)
    for frame in range(source.header.frames) if frames is None else frames:
        yield source.subject(frame, side)


def _upright(photo: Photo, image: Image.Image) -> Photo:
    """As a viewer shows it: cup height means nothing in a photograph lying on its side."""
    orientation = exif_orientation(image)
    if orientation == 1:
        return photo
    turned = Image.fromarray(photo.pixels)
    turned.getexif()[ExifTags.Base.Orientation] = orientation
    return replace(photo, pixels=np.asarray(ImageOps.exif_transpose(turned)))


def file_subjects(path: Path) -> Iterator[Subject]:
    """Each frame of a DICOM file, or each page of an image file."""
    data = read_file(path)
    if is_dicom(data):
        from retigon_node.dicom.parse import parse

        yield from dicom_subjects(parse(data))
        return
    image = open_image(data)
    for page in range(count_pages(image)):
        try:
            image.seek(page)
            yield Subject(_upright(decode(image), image))
        except UndecodableError as error:
            yield Subject(problem=str(error))


def read_photo(path: Path) -> Photo:
    subject = next(file_subjects(path))
    if not subject.photo:
        raise UndecodableError(subject.problem)
    return subject.photo


def grade(model: Model, subjects: Sequence[Subject]) -> list[Finding]:
    examined = iter(model.examine([subject.photo for subject in subjects if subject.photo]))
    findings = []
    for subject in subjects:
        header = subject.header
        if not subject.photo:
            outcome = Outcome.DECLINED if header and header.exclusion else Outcome.UNGRADABLE
            finding = Finding(outcome=outcome, model=model.manifest.version, reason=subject.problem)
        elif (finding := next(examined)).outcome is Outcome.DECLINED and header and header.ophthalmic:
            finding = replace(finding, outcome=Outcome.UNGRADABLE)
        findings.append(finding)
    return findings


def grade_files(model: Model, paths: Iterable[Path], batch: int) -> Iterator[list[Finding] | RetigonError]:
    return grade_each(model, paths, file_subjects, batch)


def side_by_side[Item, Result](work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`, on several threads. It runs only a few items ahead of its caller."""
    with ThreadPoolExecutor(LANES) as pool:
        yield from pool.map(work, items, buffersize=LANES + 1)


def grade_each[Source](
    model: Model, sources: Iterable[Source], read: Callable[[Source], Iterator[Subject]], batch: int
) -> Iterator[list[Finding] | RetigonError]:
    """For each source in turn, a finding per frame, or the error that kept it from being read."""

    def start(source: Source) -> tuple[Subject, Iterator[Subject]] | RetigonError:
        try:
            subjects = read(source)
            return next(subjects), subjects
        except RetigonError as error:
            return error

    def grade_batch(some: Sequence[Source]) -> list[list[Finding] | RetigonError]:
        files = [start(source) for source in some]
        firsts = iter(grade(model, [file[0] for file in files if isinstance(file, tuple)]))
        results: list[list[Finding] | RetigonError] = []
        for file in files:
            if isinstance(file, tuple):
                results.append([next(firsts), *(grade(model, [subject])[0] for subject in file[1])])
            else:
                results.append(file)
        return results

    return chain.from_iterable(side_by_side(grade_batch, batched(sources, batch, strict=False)))


def most_serious(findings: Iterable[Finding]) -> Finding:
    return max(findings, key=lambda finding: (finding.outcome.gravity, finding.probability or 0))
