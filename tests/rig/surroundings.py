"""A clock that steps and a disk that fills, each for a test's own processes alone."""

import shutil
import struct
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.rig.basics import run, tool


class Clock:
    """Of the processes that are given its `environment`."""

    def start(self):
        self.folder, self.offset = Path(tempfile.mkdtemp()), 0
        self.folder.chmod(0o755)  # PostgreSQL runs as another user.
        library, self.file = self.folder / "clock.so", self.folder / "step"
        run(tool("cc", "gcc"), "-shared", "-fPIC", "-o", library, Path(__file__).with_name("clock.c"))
        self.file.write_bytes(bytes(8))
        for file in (library, self.file):
            file.chmod(0o755)
        self.environment = {"LD_PRELOAD": str(library), "CLOCK_STEP": str(self.file)}
        return self

    def step(self, seconds):
        self.offset += seconds
        with self.file.open("r+b") as file:
            file.write(struct.pack("q", self.offset))

    def stop(self):
        shutil.rmtree(self.folder)


class Disk:
    """A file system of its own where one can be mounted; otherwise a plain folder, which cannot fill."""

    def start(self):
        self.folder = Path(tempfile.mkdtemp())
        self.is_mounted = not run("mount", "-t", "tmpfs", "none", self.folder, check=False).returncode
        return self

    def _resize(self, size):
        run("mount", "-o", f"remount,size={size}", self.folder)

    def fill(self):
        self._resize(shutil.disk_usage(self.folder).used + 2**25)
        with suppress(OSError), (self.folder / "ballast").open("wb", buffering=0) as ballast:
            while True:
                ballast.write(bytes(2**16))

    def free(self):
        self._resize("50%")
        (self.folder / "ballast").unlink(missing_ok=True)

    def stop(self):
        if self.is_mounted:
            run("umount", "--lazy", self.folder)
        shutil.rmtree(self.folder)
