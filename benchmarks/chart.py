"""The chart's state machine, for long: DATABASE RUNS STEPS. Each start takes a new seed."""

import sys
import time
import warnings

from benchmarks.common import Bench
from retigon_node.log import configure_logging
from tests.rig.machine import explore
from tests.rig.machine_with_records import ChartWithRecords
from tests.rig.servers import Postgres


def main(database="sqlite", runs=300, steps=60):
    warnings.simplefilter("ignore")
    with Bench() as bench:
        configure_logging("bench", "text", "error")
        sys.excepthook = sys.__excepthook__  # A failure's steps are in its notes.
        url = bench.running(Postgres()).new_database() if database == "postgresql" else None
        started = time.monotonic()
        explore(
            bench.node(database_url=url),
            runs=int(runs),
            steps=int(steps),
            seeded=False,
            machine=ChartWithRecords,
        )
        print(
            f"{runs} runs of up to {steps} steps on {database} kept every promise "
            f"({time.monotonic() - started:.0f} s)."
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
