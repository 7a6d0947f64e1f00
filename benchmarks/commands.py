"""The other commands, at a usual size and at ten times that. [TABLE] adds evaluate and calibrate."""

import csv
import sys
from pathlib import Path

import requests

from benchmarks.common import SIX_MEGAPIXELS, Bench, camera_files, pictures, show, streams, timed
from tests.rig.basics import LOOPBACK, run
from tests.rig.node import RETIGON
from tests.rig.photographs import encoded, jpeg, jpeg_2000, photograph, saved, uncompressed

TOKEN = "0123456789abcdef"


def analyze(bench):
    encodings = {
        "JPEG": lambda picture: photograph(jpeg(picture)),
        "uncompressed": uncompressed,
        "JPEG 2000": lambda picture: jpeg_2000(picture, ratio=20),
    }
    for name, size in {"0.3": (640, 480), "6": SIX_MEGAPIXELS, "24": (6000, 4000)}.items():
        [picture] = pictures(size, count=1)
        for encoding, make in encodings.items():
            file = saved(make(picture), bench.folder / "one.dcm")
            one, many = (timed(lambda: run(RETIGON, "analyze", *[file] * n), r) for n, r in ((1, 3), (41, 1)))
            show(f"analyze, {name} MP {encoding}: one file", one, "s")
            show(f"analyze, {name} MP {encoding}: each further file", 1000 * (many - one) / 40, "ms")


def stow(node, files):
    headers = {
        "Authorization": f"Bearer {TOKEN}",
        "Content-Type": 'multipart/related; type="application/dicom"; boundary=cut',
    }
    with requests.Session() as http:
        for data in files:
            body = b"--cut\r\nContent-Type: application/dicom\r\n\r\n" + data + b"\r\n--cut--\r\n"
            http.post(f"{node.url}/dicomweb/studies", body, headers=headers).raise_for_status()


def bulk(bench, jpegs, count):
    node = bench.node(senders=[{"ae_title": "WEB", "host": LOOPBACK, "token": TOKEN}])
    folder = camera_files(bench.place(), jpegs, count)[0].parent
    show(f"analyze, {count} files", timed(lambda: run(RETIGON, "analyze", folder)), "s")
    show(f"import, {count} files", timed(lambda: node.cli("import", folder)), "s")
    node.work()
    for command in ("cases export", "requeue --since 1d --reanalyze"):
        show(f"{command}, {count} cases", timed(lambda: node.cli(*command.split())), "s")
    files = [encoded(photograph(jpegs[n % len(jpegs)])) for n in range(count)]
    node.start("web")
    show(f"STOW-RS, {count} requests", timed(lambda: stow(node, files)), "s")
    node.stop()


def studies(bench, table, count):
    with Path(table).open() as file:
        rows = [
            row
            for row in csv.DictReader(file)
            if row["label"] in ("0", "1") and row.get("role") != "external"
        ]
    chosen = rows[:: len(rows) // count][:count]
    lines = [
        f"{Path(table).resolve().parent / row['path']},{row['label']},{row['patient']}" for row in chosen
    ]
    (part := bench.place() / "part.csv").write_text("\n".join(["path,label,patient", *lines]))
    # Thresholds that were fitted to these sources can seldom be bettered, and would not be written.
    for command, options in {"evaluate": [], "calibrate": ["--force"]}.items():
        seconds = timed(lambda: run(RETIGON, command, part, *options, "--out", bench.place() / "out"))
        show(f"{command}, {count} photographs", seconds, "s")


def main(table=None):
    with Bench() as bench:
        analyze(bench)
        for factor in (1, 10):
            bulk(bench, streams(count=30 * factor), 30 * factor)
            if table:
                studies(bench, table, 200 * factor)


if __name__ == "__main__":
    main(*sys.argv[1:])
