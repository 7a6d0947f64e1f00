"""A clock that steps, a disk that fills and a link that slows, each for a test's own processes alone."""

import shutil
import socket
import struct
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

from tests.rig.basics import LOOPBACK, free_port, run, tool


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


class Link:
    """A proxy to a port on loopback, which passes on `bytes_a_second` for each connection."""

    def __init__(self, target):
        self.target, self.port, self.bytes_a_second = target, free_port(), float("inf")

    def start(self):
        self.server = socket.create_server((LOOPBACK, self.port))
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._connect, args=[self.server.accept()[0]], daemon=True).start()

    def _connect(self, caller):
        with caller, suppress(OSError), socket.create_connection((LOOPBACK, self.target)) as callee:
            (back := threading.Thread(target=self._pump, args=(callee, caller), daemon=True)).start()
            self._pump(caller, callee)
            back.join()

    def _pump(self, source, target):
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(2**14):
                target.sendall(data)
                time.sleep(len(data) / self.bytes_a_second)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def stop(self):
        self.server.shutdown(socket.SHUT_RDWR)
        self.server.close()
