"""Cuts each labelled photograph around its disc once, so that stage 2 trains without decoding again."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rich.progress import Progress

from retigon_node.errors import RetigonError
from retigon_node.evaluation.photos import Row
from retigon_node.grading import read_photo
from retigon_node.images import Floats, Pixels
from retigon_node.model.bundle import SegmenterSpec
from retigon_node.model.gate import inspect
from retigon_node.model.locate import locate
from retigon_node.model.runtime import Runtime
from retigon_node.model.views import cut

SPAN = 2.8
"""In disc diameters: room to turn, shift and widen the crop."""
SIZE = 266


@dataclass(frozen=True)
class Patches:
    pixels: Pixels
    """One per row, mapped from disk."""
    vcdr: Floats
    """0 where no cup was seen, NaN where the gate refused the photograph."""

    def unlit(self) -> Floats:
        """The share of each patch that lies beyond the camera's field or the photograph's edge."""
        return np.array([np.mean(patch[::4, ::4, 0] < 12) for patch in self.pixels], np.float32)


def cut_patches(
    rows: Sequence[Row], bundle: Path, spec: SegmenterSpec, runtime: Runtime, work: Path, progress: Progress
) -> Patches:
    pixels_file, vcdr_file = work / "patches.npy", work / "vcdr.npy"
    if not vcdr_file.exists():
        segment = runtime.load(bundle, spec)
        patches = np.lib.format.open_memmap(pixels_file, "w+", np.uint8, (len(rows), SIZE, SIZE, 3))
        vcdr = np.full(len(rows), np.nan, np.float32)
        for index, row in enumerate(progress.track(rows, description="Finding discs")):
            try:
                photo = read_photo(row.path)
            except RetigonError as error:
                progress.console.print(f"Left out {row.path}: {error}", markup=False)
                continue
            [located] = locate([photo], segment, spec)
            if located.disc and not inspect(located):
                patches[index] = cut(located.pixels, located.disc.around(SPAN, located.pose.up), SIZE)
                vcdr[index] = located.vcdr or 0
        patches.flush()
        np.save(vcdr_file, vcdr)
    return Patches(np.load(pixels_file, mmap_mode="r"), np.load(vcdr_file))
