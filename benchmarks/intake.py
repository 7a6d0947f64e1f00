"""Durable intake alone against Orthanc's, and the memory of a long backfill."""

import os
import subprocess
from statistics import median

from benchmarks.common import Bench, camera_files, family, megabytes, show, storescu, streams, timed, watching
from tests.rig.node import RETIGON
from tests.rig.photographs import jpeg, photograph, retina
from tests.rig.servers import Orthanc

PHOTOGRAPHS, ROUNDS, ARCHIVED = 100, 9, 10_000


def receiving():
    jpegs = streams((4080, 2720))
    show("Photograph", len(jpegs[0]) / 1e6, "MB")
    for no_delay in (True, False):
        with Bench() as bench:
            node, orthanc = bench.node().start("listener"), bench.running(Orthanc(bench.place()))
            rates = {"RETIGON": [], "PACS": []}
            for called, port in [("RETIGON", node.port), ("PACS", orthanc.port)] * ROUNDS:
                files = camera_files(bench.place(), jpegs, PHOTOGRAPHS)
                os.sync()
                rates[called].append(
                    PHOTOGRAPHS / timed(lambda: storescu(port, called, files, no_delay=no_delay))
                )
            assert node.status()["cases"]["queued"] == orthanc.count() == ROUNDS * PHOTOGRAPHS
            for name, found in zip(("Node", "Orthanc"), rates.values(), strict=True):
                show(
                    f"{name}, sender {'with' if no_delay else 'without'} TCP_NODELAY",
                    median(found),
                    "a second",
                )


def backfilling():
    with Bench() as bench:
        orthanc = bench.running(Orthanc(bench.place(), SyncStorageArea=False))
        node, small = bench.node(destinations=[orthanc.destination()]), jpeg(retina(256))
        orthanc.knows("RETIGON", node.port)
        for number in range(ARCHIVED):
            visit = {"StudyInstanceUID": f"1.2.{number // 4}", "SeriesInstanceUID": f"1.3.{number // 4}"}
            orthanc.put(photograph(small, StudyDate=f"202503{number // 400 + 1:02}", **visit))
        command = [RETIGON, "-c", node.config, "backfill", "--since", "2025-03-01", "--until", "2025-03-31"]
        with subprocess.Popen(command) as job, watching(lambda: megabytes(family(job.pid), "rss")) as memory:
            seconds = timed(job.wait)
        assert node.status()["silent"] == ARCHIVED
        show(f"Backfill of {ARCHIVED:,} small instances by C-GET", ARCHIVED / seconds, "a second")
        for share in (10, 50, 95):
            show(f"Its memory at {share}%", memory[len(memory) * share // 100], "MB")


if __name__ == "__main__":
    receiving()
    backfilling()
