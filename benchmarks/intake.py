"""Durable intake alone against Orthanc's, the CPU time of each DICOM step, and a long backfill's memory."""

import argparse
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from statistics import median
from types import SimpleNamespace

from benchmarks.common import (
    Bench,
    camera_files,
    cpu_seconds,
    family,
    megabytes,
    show,
    storescu,
    streams,
    timed,
    watching,
)
from retigon_node.delivery.dimse import CStore
from retigon_node.delivery.transport import Fate
from retigon_node.dicom.header import read_header
from retigon_node.dicom.parse import parse
from retigon_node.findings import Disc, Finding, Outcome
from retigon_node.intake.listener import Listener
from retigon_node.records import Kind, Result, envelope_of
from retigon_node.reports.document import Site
from retigon_node.reports.structured import structured_report
from tests.rig.node import RETIGON
from tests.rig.photographs import encoded, jpeg, photograph, retina
from tests.rig.servers import Orthanc

SENDERS = ((4, True), (1, True), (1, False))
"""How many send at once, and whether with TCP_NODELAY."""


def send(port, called, files, senders, no_delay):
    with ThreadPoolExecutor(senders) as pool:
        list(pool.map(lambda n: storescu(port, called, files[n::senders], no_delay=no_delay), range(senders)))


def receiving(jpegs, count, rounds):
    for senders, no_delay in SENDERS:
        with Bench() as bench:
            node, orthanc = bench.node().start("listener"), bench.running(Orthanc(bench.place()))
            servers = {"Node": ("RETIGON", node), "Orthanc": ("PACS", orthanc)}
            rates, cpu = {name: [] for name in servers}, dict.fromkeys(servers, 0.0)
            for _ in range(rounds):
                files = camera_files(bench.place(), jpegs, count)
                for name, (called, server) in servers.items():
                    os.sync()
                    before = cpu_seconds(processes := family(server.process.pid))
                    rates[name].append(
                        count / timed(lambda: send(server.port, called, files, senders, no_delay))
                    )
                    cpu[name] += cpu_seconds(processes) - before
                for file in files:
                    file.unlink()
            assert node.status()["cases"]["queued"] == orthanc.count() == rounds * count
            for name in servers:
                case = f"{name}, {senders} sending {'with' if no_delay else 'without'} TCP_NODELAY"
                show(case, median(rates[name]), "a second")
                show(f"{case}: CPU", 1000 * cpu[name] / (rounds * count), "ms each")


def show_cpu(name, action, count, repeats=1):
    """Of all this process's threads, for each of the `count` things that the action does."""
    action()
    started = time.process_time()
    for _ in range(repeats):
        action()
    show(f"CPU to {name}", 1000 * (time.process_time() - started) / (count * repeats), "ms")


def steps(jpegs, count):
    data, outline = encoded(photograph(jpegs[0])), tuple((float(n), float(n % 7)) for n in range(48))
    header, disc = read_header(parse(data)), Disc(x=1, y=1, diameter=9, outline=outline, cup_outline=outline)
    numbers = {"probability": 0.1, "threshold": 0.5, "uncertainty": 0.2, "vcdr": 0.4}
    result = Result(Finding(outcome=Outcome.NO_GLAUCOMA, model="any", disc=disc, **numbers))

    def report():
        return structured_report(Kind.SR, result, header, 0, Site("1.2", "Clinic"), [])

    show_cpu("check, parse and read a header", lambda: read_header(parse(data)), 1, count)
    show_cpu("build a report", report, 1, count)
    with Bench() as bench:
        node, made = bench.node(destinations=[bench.sink().destination()]), report()
        files = camera_files(bench.place(), jpegs, count)
        with closing(Listener(node.store, node.settings, handler=lambda _: (0, ""))):
            show_cpu("take a photograph by C-STORE", lambda: storescu(node.port, "RETIGON", files), count)
        envelope = envelope_of(made.reference, made.transfer_syntax)
        parcel = SimpleNamespace(uid=made.reference.sop_instance_uid, envelope=envelope, kind=Kind.SR)
        with closing(CStore("RETIGON", node.settings.destinations[0])) as transport:
            transport.open([parcel])
            assert transport.send(parcel, made.data).fate is Fate.STORED
            show_cpu("send a report by C-STORE", lambda: transport.send(parcel, made.data), 1, count)
            show_cpu("keep an idle association for a second", lambda: time.sleep(1), 1)


def backfilling(archived):
    with Bench() as bench:
        orthanc = bench.running(Orthanc(bench.place(), SyncStorageArea=False))
        node, small = bench.node(destinations=[orthanc.destination()]), jpeg(retina(256))
        orthanc.knows("RETIGON", node.port)
        for number in range(archived):
            visit = {"StudyInstanceUID": f"1.2.{number // 4}", "SeriesInstanceUID": f"1.3.{number // 4}"}
            orthanc.put(photograph(small, StudyDate=f"202503{number // 400 + 1:02}", **visit))
        command = [RETIGON, "-c", node.config, "backfill", "--since", "2025-03-01", "--until", "2025-03-31"]
        with subprocess.Popen(command) as job, watching(lambda: megabytes(family(job.pid), "rss")) as memory:
            seconds = timed(job.wait)
        assert node.status()["silent"] == archived
        show(f"Backfill of {archived:,} small instances by C-GET", archived / seconds, "a second")
        for share in (10, 50, 95):
            show(f"Its memory at {share}%", memory[len(memory) * share // 100], "MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photographs", type=int, default=100, help="in each round")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--archived", type=int, default=10_000, help="instances to backfill; 0 for none")
    options, jpegs = parser.parse_args(), streams((4080, 2720))
    show("Photograph", len(jpegs[0]) / 1e6, "MB")
    steps(jpegs, options.photographs)
    receiving(jpegs, options.photographs, options.rounds)
    if options.archived:
        backfilling(options.archived)
