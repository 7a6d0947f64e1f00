"""Photographs and results on disk, under random names: nothing from a header is ever part of a path."""

import hashlib
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from retigon_node.errors import DamagedFileError, DiskFullError
from retigon_node.records import Stored

AREAS = ("photographs", "results")


def checksum(*parts: bytes) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()


def sync_directory(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Files:
    def __init__(self, root: Path, *, reserve: int) -> None:
        self.root, self.reserve = root, reserve
        self._durable_folders: set[Path] = set()

    def prepare(self) -> None:
        self.root.mkdir(0o700, parents=True, exist_ok=True)
        for name in (*AREAS, "run"):
            (self.root / name).mkdir(0o700, exist_ok=True)
        sync_directory(self.root)

    def free(self) -> int:
        return shutil.disk_usage(self.root).free

    def require_room(self, size: int) -> None:
        """The reserve is kept for finishing the work already accepted."""
        if (free := self.free()) - size < self.reserve:
            raise DiskFullError(
                f"the disk has {free >> 20} MB free, under reserve_mb ({self.reserve >> 20}): free some space"
            )

    def put(self, area: Literal["photographs", "results"], data: bytes, suffix: str = "dcm") -> Stored:
        """On disk for good when this returns. A crash can leave only a file that no row names."""
        path = f"{area}/{time.strftime('%Y%m%d', time.gmtime())}/{uuid.uuid4().hex}.{suffix}"
        self.write(path, data)
        return Stored(path, checksum(data))

    def write(self, path: str, data: bytes) -> None:
        target = self.root / path
        if target.parent not in self._durable_folders:
            target.parent.mkdir(0o700, exist_ok=True)
            sync_directory(target.parent.parent)
            self._durable_folders.add(target.parent)
        try:
            with open(target, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            sync_directory(target.parent)
        except OSError:
            self._durable_folders.discard(target.parent)
            self.remove(path)
            raise

    def read(self, stored: Stored) -> bytes:
        try:
            data = (self.root / stored.path).read_bytes()
        except FileNotFoundError as error:
            raise DamagedFileError(f"{stored.path} is missing from data_dir") from error
        if checksum(data) != stored.sha256:
            raise DamagedFileError(f"{stored.path} has changed since it was stored")
        return data

    def is_whole(self, stored: Stored) -> bool:
        try:
            self.read(stored)
        except DamagedFileError, OSError:
            return False
        return True

    def remove(self, path: str) -> None:
        (self.root / path).unlink(missing_ok=True)

    def listing(self) -> Iterator[Path]:
        for area in AREAS:
            yield from (self.root / area).glob("*/*")
