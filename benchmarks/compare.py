"""`make bench`: the node, the plain service, Orthanc with a script, and the floor, side by side."""

import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

from benchmarks.common import (
    Bench,
    camera_files,
    cpu_seconds,
    family,
    megabytes,
    show,
    storescu,
    streams,
    watching,
)
from retigon_node.images import decode, open_image
from retigon_node.model.bundle import load_bundle
from retigon_node.model.pipeline import Model
from retigon_node.model.runtime import Runtime
from tests.rig.basics import free_port, is_listening, wait_for
from tests.rig.servers import Orthanc

WARM_UP, LONE_PHOTOGRAPHS = 10, 30
FOR_THE_NODE, FOR_THE_OTHERS = 300, 100


def measure(name, bench, sink, jpegs, *, port, called, pids, count):
    """Photographs a second, and the median and 95th percentile of a lone one's seconds."""

    def send(files):
        expected, started = len(sink.reports) + len(files), time.perf_counter()
        storescu(port, called, files)
        wait_for(lambda: len(sink.reports) == expected, 600, 0.02)
        last_picture = sink.pictures[-1] if sink.pictures and len(files) > 1 else 0
        return max(sink.reports[-1], last_picture) - started

    first = WARM_UP + LONE_PHOTOGRAPHS
    files = camera_files(bench.place(), jpegs, first + count)
    os.sync()
    send(files[:WARM_UP])
    lone = []
    for file in files[WARM_UP:first]:
        time.sleep(0.2)
        lone.append(send([file]))
    files, processes = files[first:], family(*pids)
    with watching(lambda: (megabytes(processes), megabytes(processes, "rss")), 2) as memory:
        rate = count / send(files)
    median, slow = np.percentile(lone, (50, 95))
    show(f"{name}: throughput", rate, "a second")
    show(f"{name}: one photograph, median", 1000 * median, "ms")
    show(f"{name}: one photograph, 95th percentile", 1000 * slow, "ms")
    for kind, peak in zip(("PSS", "RSS"), np.max(memory, axis=0), strict=True):
        show(f"{name}: memory ({kind})", peak, "MB")
    return rate, median, slow


def baseline(bench, *arguments):
    command = [sys.executable, "-W", "ignore", "-m", "benchmarks.plain", *map(str, arguments)]
    process = bench.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
    bench.callback(process.kill)
    assert process.stdout.readline()
    return process.pid


def plain(jpegs):
    with Bench() as bench:
        sink, port = bench.sink(), free_port()
        pids = [baseline(bench, "listen", port, sink.port)]
        return measure(
            "Plain service", bench, sink, jpegs, port=port, called="PLAIN", pids=pids, count=FOR_THE_OTHERS
        )


def orthanc(jpegs):
    with Bench() as bench:
        sink, server = bench.sink(), bench.running(Orthanc(bench.place()))
        server.knows("SINK", sink.port)
        pids = [server.process.pid, baseline(bench, "orthanc", server.url)]
        return measure(
            "Orthanc and a script",
            bench,
            sink,
            jpegs,
            port=server.port,
            called="PACS",
            pids=pids,
            count=FOR_THE_OTHERS,
        )


def node(jpegs):
    with Bench() as bench:
        sink = bench.sink()
        node = bench.node(destinations=[sink.destination()]).start()
        pids = [node.process.pid]
        figures = measure(
            "Node", bench, sink, jpegs, port=node.port, called="RETIGON", pids=pids, count=FOR_THE_NODE
        )
        [(scored,)] = node.sql("SELECT count(unfamiliarity) FROM analyses")
        show("Node: photographs that reached stage 2", 100 * scored / len(sink.reports), "%")
        time.sleep(6)
        before = cpu_seconds(processes := family(*pids))
        time.sleep(10)
        show("Node: idle", 100 * (cpu_seconds(processes) - before) / 10, "% of a core")
        node.stop()

        files, reports, started = (
            camera_files(bench.place(), jpegs[-1:], 1),
            len(sink.reports),
            time.perf_counter(),
        )
        node.start(wait=False)
        wait_for(lambda: is_listening(node.port))
        storescu(node.port, "RETIGON", files)
        show("Node: start to first report", wait_for(lambda: sink.reports[reports:])[0] - started, "s")
    return figures


def floor_on_one_core(jpegs):
    model = Model(load_bundle(), Runtime(device="cpu", threads=1)).networks
    views = [
        np.ones((1, 3, spec.size, spec.size), np.float32) for spec in (model.segmenter, model.classifier)
    ]
    for some in (jpegs[:WARM_UP], jpegs[:FOR_THE_OTHERS]):
        started = time.perf_counter()
        for stream in some:
            decode(open_image(stream))
            model.segment(views[0])  # Stage 1 looks twice.
            model.segment(views[0])
            model.classify(views[1])
    return len(some) / (time.perf_counter() - started)


def main(folder=None):
    jpegs, cores = (
        streams(folder=folder, count=WARM_UP + LONE_PHOTOGRAPHS + FOR_THE_NODE + 1),
        os.process_cpu_count(),
    )
    print(f"{cores} cores; 6-megapixel JPEGs of {np.mean([len(one) for one in jpegs]) / 1e6:.2f} MB")
    ours, stock, scripted = node(jpegs), plain(jpegs), orthanc(jpegs)
    with ProcessPoolExecutor(cores, get_context("spawn")) as pool:
        floor = sum(pool.map(floor_on_one_core, [jpegs[:FOR_THE_OTHERS]] * cores))
    show("Floor: throughput", floor, "a second")
    show("Throughput, node over plain service", ours[0] / stock[0], "times")
    show("Throughput, node over Orthanc and a script", ours[0] / scripted[0], "times")
    show("Throughput, floor over node", floor / ours[0], "times")
    show("One photograph, node over plain service: median", ours[1] / stock[1])
    show("One photograph, node over plain service: 95th percentile", ours[2] / stock[2])


if __name__ == "__main__":
    main(*sys.argv[1:])
