"""The long fault run: [sqlite|postgresql] [PHOTOGRAPHS] [KILLS] [SEED]. Exits with 1 on a broken promise."""

import sys
import time
from itertools import count, islice

import numpy as np

from benchmarks.common import Bench, family, megabytes, show, watching
from tests.rig.faults import FaultRun
from tests.rig.photographs import photograph


def main(database="postgresql", photographs=5000, kills=100, seed=1):
    with Bench() as bench:
        faults = FaultRun(bench.running, bench.node, database, int(seed))
        node = faults.node
        faults.run(int(photographs), int(kills))
        wrong = faults.audit()
        print(f"{len(faults.acknowledged)} acknowledged; faults {dict(faults.done)}")
        print(f"{faults.watch.stalls} stalls of a minute checked; wrong: {wrong or 'none'}")

        # A process that keeps being killed cannot show a leak, so a calm stretch follows.
        time.sleep(10)
        processes, numbers = family(node.process.pid), count(int(photographs))
        with watching(lambda: (megabytes(processes), sum(one.num_fds() for one in processes)), 1) as samples:
            for _ in range(int(photographs) // 10):
                four = [photograph(number, PatientID=str(number)) for number in islice(numbers, 4)]
                assert node.send(*four) == [0] * 4
            faults.drain()
        for name, quarter in zip(("second", "last"), np.array_split(samples, 4)[1::2], strict=True):
            show(f"Calm stretch, {name} quarter: memory (PSS)", np.median(quarter[:, 0]), "MB")
            show(f"Calm stretch, {name} quarter: open files", np.median(quarter[:, 1]))
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
