"""`retigon import`: the DICOM files of folders and DICOMDIRs."""

from collections.abc import Iterator
from pathlib import Path

from retigon_node.dicom.parse import parse
from retigon_node.errors import UnreadableError
from retigon_node.paths import read_file, walk

DIRECTORY_SCALE = 100


def _listed(dicomdir: Path) -> Iterator[Path]:
    """Media are written in capitals and often mounted in lower case, so names match in either."""
    root = dicomdir.parent
    present = {str(path.relative_to(root)).upper(): path for path in walk([root])}
    for record in parse(read_file(dicomdir), DIRECTORY_SCALE).get("DirectoryRecordSequence", ()):
        if parts := record.get("ReferencedFileID"):
            name = parts if isinstance(parts, str) else "/".join(parts)
            if ".." in Path(name).parts or Path(name).is_absolute():
                raise UnreadableError(f"{dicomdir} names a file outside its folder")
            yield present.get(name.upper(), root / name)


def files_to_import(paths: list[Path]) -> Iterator[tuple[Path, bool]]:
    """Each file, and whether it was named, by the user or by a DICOMDIR, rather than just found."""
    for path in paths:
        if path.name.upper() == "DICOMDIR":
            yield from ((file, True) for file in _listed(path))
        else:
            yield from ((file, file == path) for file in walk([path]))
