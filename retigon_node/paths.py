"""The files that a user names on the command line."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from retigon_node.errors import UnreadableError
from retigon_node.headers import MAX_OBJECT_BYTES, TOO_LARGE


def walk(paths: Iterable[Path]) -> Iterator[Path]:
    """Files as given, and those of folders in name order, without hidden ones.

    A folder that cannot be listed is yielded itself, so that reading it reports the cause.
    """
    for path in paths:
        try:
            names = sorted(os.listdir(path))  # noqa: PTH208
        except OSError, ValueError:
            yield path
            continue
        inside = (path / name for name in names if not name.startswith("."))
        yield from walk(child for child in inside if not (child.is_symlink() and _leads_back(child)))


def _leads_back(link: Path) -> bool:
    return link.is_dir() and any(parent.resolve().is_relative_to(link.resolve()) for parent in link.parents)


def read_file(path: Path) -> bytes:
    """Raises `UnreadableError` with the cause, also for a device, a pipe or a file past the size limit."""
    try:
        if path.stat().st_size > MAX_OBJECT_BYTES:
            raise UnreadableError(TOO_LARGE)
        if not (path.is_file() or path.is_dir()):
            raise UnreadableError("not a regular file")
        return path.read_bytes()
    except OSError as error:
        raise UnreadableError(f"it cannot be read ({error.strerror})") from error
    except ValueError as error:
        raise UnreadableError("it cannot be read (no file can have this name)") from error
