"""Merging, splitting, holding, withdrawing and erasing, for a usual patient and one ten times the size."""

import sys

from benchmarks.common import Bench, show, timed
from retigon_node.dicom.build import new_uid
from tests.rig.photographs import photograph
from tests.rig.servers import Postgres


def main(database="sqlite"):
    with Bench() as bench:
        url = bench.running(Postgres()).new_database() if database == "postgresql" else None
        node = bench.node(database_url=url, destinations=[bench.sink().destination()])
        node.work(photograph())
        show(
            "cases show, for what any command takes to start",
            timed(lambda: node.cli("cases", "show", "1"), 3),
            "s",
        )
        for visits in (3, 30):
            old, new = f"OLD{visits}", f"NEW{visits}"
            for patient_id in (old, new):
                for visit in range(visits):
                    study = {"StudyInstanceUID": new_uid(), "PatientID": patient_id}
                    node.receive(
                        *(photograph(10 * visits + visit, ImageLaterality=eye, **study) for eye in "LR")
                    )
                seconds = timed(node.work) / (2 * visits)
                show(
                    f"{visits} visits: each {'held ' if patient_id == new else ''}photograph",
                    1000 * seconds,
                    "ms",
                )
                node.settle()
            for command in (
                f"patients show {old}",
                f"patients merge {old} {new}",
                f"patients correct {new} --name Other",
                f"cases withdraw --study {study['StudyInstanceUID']}",
                f"patients split {old}",
                f"patients erase {old} --reason Asked --yes",
            ):
                show(
                    f"{visits} visits: {' '.join(command.split()[:2])}",
                    timed(lambda: node.cli(*command.split())),
                    "s",
                )
                node.settle()


if __name__ == "__main__":
    main(*sys.argv[1:])
