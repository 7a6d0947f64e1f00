"""The long fault run: [sqlite|postgresql] [PHOTOGRAPHS] [KILLS] [SEED]. Exits with 1 on a broken promise."""

import sys
import time

import numpy as np

from benchmarks.common import Bench, family, megabytes, show, watching
from tests.rig.faults import FaultRun
from tests.rig.pacs import Pacs
from tests.rig.photographs import photograph
from tests.rig.servers import Postgres


def main(database="postgresql", photographs=5000, kills=100, seed=1):
    with Bench() as bench:
        pacs, postgres = (
            bench.running(Pacs()),
            bench.running(Postgres()) if database == "postgresql" else None,
        )
        node = bench.node(
            destinations=[pacs.destination()], database_url=postgres and postgres.new_database()
        )
        faults = FaultRun(node, pacs, postgres, int(seed))
        faults.run(int(photographs), int(kills))
        wrong = faults.audit()
        print(
            f"{len(faults.acknowledged)} acknowledged; faults {dict(faults.done)}; wrong: {wrong or 'none'}"
        )

        # A process that keeps being killed cannot show a leak, so a calm stretch follows.
        time.sleep(10)
        processes = family(node.process.pid)
        with watching(lambda: (megabytes(processes), sum(one.num_fds() for one in processes)), 1) as samples:
            for _ in range(int(photographs) // 10):
                assert node.send(*(photograph() for _ in range(4))) == [0] * 4
            faults.drain()
        for name, quarter in zip(("second", "last"), np.array_split(samples, 4)[1::2], strict=True):
            show(f"Calm stretch, {name} quarter: memory (PSS)", np.median(quarter[:, 0]), "MB")
            show(f"Calm stretch, {name} quarter: open files", np.median(quarter[:, 1]))
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
