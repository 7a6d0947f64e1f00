"""Decodes stored photographs."""

from retigon_node.chart.facts import Case
from retigon_node.errors import DamagedFileError
from retigon_node.grading import Frames, Subject
from retigon_node.records import Stored
from retigon_node.store.files import Files


class Pixels:
    def __init__(self, files: Files) -> None:
        self.files = files
        self._open: tuple[Stored, Frames] | None = None
        """An object of several frames, which would otherwise be read and checked again for each."""

    def subject(self, case: Case) -> Subject:
        """Raises `DamagedFileError`."""
        if not case.file:
            raise DamagedFileError("the photograph's file has been removed")
        kept = self._open
        frames = kept[1] if kept and kept[0] == case.file else Frames(self.files.read(case.file))
        self._open = (case.file, frames) if case.frame + 1 < case.header.frames else None
        return frames.subject(case.frame)

    def close(self) -> None:
        self._open = None
