"""Photographs to time, a PACS that costs almost nothing, and the printing of figures."""

import os
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import cv2
import numpy as np
import psutil
from PIL import Image, ImageOps

from retigon_node.dicom.build import new_uid
from retigon_node.log import configure_logging
from tests.rig.basics import LOOPBACK, free_port, is_listening, run, tool, wait_for
from tests.rig.node import Node
from tests.rig.photographs import jpeg, photograph, retina, saved, under_flash
from tests.rig.servers import on_loopback

SIX_MEGAPIXELS = (3000, 2000)


def show(name, value, unit=""):
    print(
        f"{name:<64}{value:>10.{0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2}f} {unit}",
        flush=True,
    )


def timed(action, repeats=1):
    """The median, in seconds."""
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        action()
        seconds.append(time.perf_counter() - started)
    return float(np.median(seconds))


def pictures(size=SIX_MEGAPIXELS, folder=None, count=8):
    """All different: a folder's JPEG files or else the sample, each under a flash of its own.

    They get a sensor's noise, so that they compress like real ones.
    """
    files = sorted(Path(folder).glob("*.jp*g")) if folder else []
    noise = np.random.default_rng(0).normal(0, 3.6, (size[1], size[0], 1)).astype(np.int8).repeat(3, axis=2)
    for number in range(count):
        source = Image.open(files[number % len(files)]) if files else retina(700).rotate(number % 25 - 12)
        small = under_flash(
            np.asarray(ImageOps.pad(source.convert("RGB"), (900, 900 * size[1] // size[0]))), number
        )
        pixels = cv2.resize(small, size, interpolation=cv2.INTER_CUBIC)
        lit = cv2.resize((small[..., 0] > 20).view(np.uint8), size, interpolation=cv2.INTER_NEAREST)
        yield Image.fromarray(cv2.add(pixels, noise, pixels, lit, cv2.CV_8U))


def streams(size=SIX_MEGAPIXELS, folder=None, count=8):
    return [jpeg(picture, quality=91) for picture in pictures(size, folder, count)]


def camera_files(folder, jpegs, count):
    """Two for each patient, of no stated side. A picture that is used again is held, if it is graded."""
    files, visit = [], {}
    for number in range(count):
        if number % 2 == 0:
            visit = {"StudyInstanceUID": new_uid(), "PatientID": new_uid()[-12:], "ImageLaterality": ""}
        # A comment of its own, so that intake does not know it by its bytes.
        stream = (
            jpegs[number % len(jpegs)][:-2] + b"\xff\xfe\0\x12" + os.urandom(8).hex().encode() + b"\xff\xd9"
        )
        files.append(saved(photograph(stream, **visit), folder / f"{number:05}.dcm"))
    return files


def storescu(port, called, files, *, no_delay=True):
    environment = os.environ | {"TCP_NODELAY": str(int(no_delay))}
    run(
        tool("storescu"),
        "-R",
        "-xy",
        "-aet",
        "CAMERA",
        "-aec",
        called,
        LOOPBACK,
        port,
        *files,
        env=environment,
    )


def family(*pids):
    return [
        one for pid in pids for one in (psutil.Process(pid), *psutil.Process(pid).children(recursive=True))
    ]


def megabytes(processes, kind="pss"):
    return sum(getattr(process.memory_full_info(), kind) for process in processes) / 1e6


def cpu_seconds(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


class Sink:
    """DCMTK's storescp, discarding what it gets. It notes when each report and each picture came."""

    def __init__(self, stack, folder):
        self.port, self.reports, self.pictures = free_port(), [], []
        command = [tool("storescp"), "-v", "+xa", "--ignore", str(self.port)]
        environment = on_loopback(folder) | {"TCP_NODELAY": "1"}
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        self.process = stack.enter_context(subprocess.Popen(command, env=environment, **output))
        stack.callback(self.process.kill)
        threading.Thread(target=self._note, daemon=True).start()
        wait_for(lambda: is_listening(self.port))

    def _note(self):
        for line in self.process.stdout:
            if "Received Store Request" in line:
                (self.reports if ", SR" in line else self.pictures).append(time.perf_counter())

    def destination(self):
        return {"name": "pacs", "ae_title": "PACS", "host": LOOPBACK, "port": self.port}


class Bench(ExitStack):
    def __enter__(self):
        configure_logging("bench", "text", "warning")
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        return self

    def place(self):
        return Path(tempfile.mkdtemp(dir=self.folder))

    def node(self, **keys):
        return self.enter_context(closing(Node(self.place(), **keys)))

    def sink(self):
        return Sink(self, self.place())

    def running(self, server):
        self.callback(server.stop)
        return server.start()


@contextmanager
def watching(measure, every=0.5):
    """A list that fills with samples while the block runs."""
    samples, stop = [], threading.Event()

    def sample():
        while not stop.wait(every):
            try:
                samples.append(measure())
            except psutil.Error, AttributeError:  # A process has just ended.
                continue

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        stop.set()
        thread.join()
