"""On a machine with a GPU: agreement with the CPU, then the timings. [FOLDER of JPEG files] [DEVICE]"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import (
    Bench,
    camera_files,
    family,
    megabytes,
    pictures,
    show,
    storescu,
    streams,
    timed,
)
from retigon_node.grading import read_photo
from retigon_node.images import decode
from retigon_node.model.bundle import load_bundle
from retigon_node.model.device import free_video_memory
from retigon_node.model.pipeline import Model
from retigon_node.model.runtime import open_runtime
from tests.rig.basics import wait_for
from tests.rig.eager import Eager

CAMERAS = 4
COMPARED = 200


def agreement(runtime, folder):
    """With the networks' definition: eager float32 torch on the CPU."""
    files = sorted(Path(folder).glob("*.jp*g"))[:COMPARED] if folder else []
    photos = [read_photo(file) for file in files] or [decode(picture) for picture in pictures(count=24)]
    model, reference = Model(load_bundle(), runtime), Model(load_bundle(), Eager())
    runs = (reference.examine(photos), model.examine(photos), [model.examine([photo])[0] for photo in photos])
    exact, together, alone = (np.array([finding.probability for finding in run], float) for run in runs)
    from_cpu, from_batch = np.nanmax(abs(together - exact)), np.nanmax(abs(together - alone))
    changed = sum(a.outcome is not b.outcome for a, b in zip(*runs[:2], strict=True))
    print(f"Of {len(photos)} photographs, {np.isfinite(exact).sum()} scored and {changed} changed outcome")
    print(f"Largest change of probability: {from_cpu:.4f} from the CPU's, {from_batch:.4f} with the batch")
    return from_cpu <= 0.03 and from_batch < 0.005


def both_stages(load, batch):
    """Photographs a second, from arrays to arrays. Stage 1 looks twice."""
    bundle = load_bundle()
    specs = (bundle.manifest.segmenter, bundle.manifest.classifier)
    stages = [(load(bundle.folder, s), np.ones((batch, 3, s.size, s.size), np.float32)) for s in specs]
    return batch / timed(lambda: [forward(views) for forward, views in (stages[0], *stages)], 30)


def end_to_end(device, jpegs):
    count = len(jpegs)
    with Bench() as bench, ThreadPoolExecutor(CAMERAS) as cameras:
        sink, video_memory = bench.sink(), free_video_memory()
        node = bench.node(destinations=[sink.destination()], model={"device": device})
        node.start("listener", "worker", "delivery")
        files, started = camera_files(bench.place(), jpegs, count), time.perf_counter()
        list(cameras.map(lambda n: storescu(node.port, "RETIGON", files[n::CAMERAS]), range(CAMERAS)))
        show("Taken in", count / (time.perf_counter() - started), "a second")
        wait_for(lambda: len(sink.pictures) == count, 600)
        show("From C-STORE to the PACS", count / (sink.pictures[-1] - started), "a second")
        workers = len(node.children("worker"))
        show(f"Memory, with {workers} workers", megabytes(family(node.process.pid)), "MB")
        show("Memory on the GPU", (video_memory - free_video_memory()) / 1e6, "MB")


def main(folder=None, device="cuda"):
    runtime = open_runtime(device)
    print(torch.cuda.get_device_name() if device == "cuda" else "CPU", *runtime.concerns)
    agrees = agreement(runtime, folder)
    show("Both stages", both_stages(runtime.load, runtime.batch), "a second")
    eager = both_stages(Eager(device).load, runtime.batch)
    show("Both stages, eager float32 at the same batch size", eager, "a second")
    end_to_end(device, streams(folder=folder, count=20 * runtime.batch))
    return not agrees


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
