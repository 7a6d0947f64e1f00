"""On a machine with a GPU: agreement with the CPU, then the timings. [FOLDER of JPEG files] [DEVICE]"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from benchmarks.common import Bench, camera_files, pictures, show, storescu, streams, timed
from retigon_node.images import decode
from retigon_node.model.bundle import load_bundle
from retigon_node.model.device import choose_device
from retigon_node.model.pipeline import Model
from retigon_node.model.runtime import Runtime
from tests.rig.basics import wait_for
from tests.rig.eager import Eager

CAMERAS = 4


def agreement(runtime, folder):
    photos, model = (
        [decode(picture) for picture in pictures(folder=folder, count=24)],
        Model(load_bundle(), runtime),
    )
    reference = Model(load_bundle(), Runtime(device="cpu", float32=True))
    runs = (reference.examine(photos), model.examine(photos), [model.examine([photo])[0] for photo in photos])
    exact, together, alone = (np.array([finding.probability for finding in run], float) for run in runs)
    from_cpu, from_batch = np.nanmax(abs(together - exact)), np.nanmax(abs(together - alone))
    print(f"Largest change of probability: {from_cpu:.4f} from the CPU's, {from_batch:.4f} with the batch")
    return from_cpu <= 0.03 and from_batch < 0.005


def both_stages(load, batch):
    bundle = load_bundle()
    specs = (bundle.manifest.segmenter, bundle.manifest.classifier)
    stages = [(load(bundle.folder, s), np.ones((batch, 3, s.size, s.size), np.float32)) for s in specs]
    return batch / timed(lambda: [forward(views) for forward, views in (stages[0], *stages)], 30)


def end_to_end(device, jpegs, count):
    with Bench() as bench, ThreadPoolExecutor(CAMERAS) as cameras:
        sink = bench.sink()
        node = bench.node(destinations=[sink.destination()], model={"device": device}).start()
        files, started = camera_files(bench.place(), jpegs, count), time.perf_counter()
        list(cameras.map(lambda n: storescu(node.port, "RETIGON", files[n::CAMERAS]), range(CAMERAS)))
        wait_for(lambda: len(sink.pictures) == count, 600)
        return count / (sink.pictures[-1] - started)


def main(folder=None, device="cuda"):
    runtime = Runtime(device=choose_device(device))
    print(torch.cuda.get_device_name() if device == "cuda" else "CPU")
    agrees = agreement(runtime, folder)
    show("Both stages", both_stages(runtime.load, runtime.batch), "a second")
    eager = both_stages(Eager(device).load, runtime.batch)
    show("Both stages, eager float32 at the same batch size", eager, "a second")
    show(
        "From C-STORE to the PACS", end_to_end(device, streams(folder=folder), 60 * runtime.batch), "a second"
    )
    return not agrees


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
