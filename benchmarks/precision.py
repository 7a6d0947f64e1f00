"""Holds reduced precision to float32 on the CPU, over labelled photographs: TABLE [DEVICE] [COUNT]"""

import random
import sys
import time
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from retigon_node.evaluation.photos import read_photos
from retigon_node.grading import grade_files
from retigon_node.model.bundle import load_bundle
from retigon_node.model.pipeline import Model
from retigon_node.model.runtime import open_runtime


def findings(paths, device, *, float32):
    runtime = open_runtime(device, threads=1, float32=float32)
    assert not runtime.concerns, runtime.concerns
    model, started = Model(load_bundle(), runtime), time.process_time()
    found = [frames[0] for frames in grade_files(model, paths, runtime.batch)]
    each = (time.process_time() - started) / len(paths)
    print(f"{'float32' if float32 else 'Reduced'} on {device}: {1000 * each:.0f} ms of CPU time a photograph")
    return found


def main(table, device="cpu", count=None):
    rows = [row for row in read_photos(Path(table)) if row.label is not None and not row.external]
    rows = random.Random(0).sample(rows, int(count)) if count else rows
    paths = [row.path for row in rows]
    exact, fast = findings(paths, "cpu", float32=True), findings(paths, device, float32=False)
    both = [(row.label, a.probability, b.probability) for row, a, b in zip(rows, exact, fast, strict=True)]
    labels, first, second = np.array([entry for entry in both if None not in entry]).T
    gap, moves = roc_auc_score(labels, second) - roc_auc_score(labels, first), abs(first - second)
    near = np.mean(moves <= 0.03)
    changed = [(a.outcome, b.outcome) for a, b in zip(exact, fast, strict=True) if a.outcome is not b.outcome]
    opposite = sum(a.is_verdict and b.is_verdict for a, b in changed)
    print(f"{len(rows)} photographs, {len(labels)} scored: AUROC moved by {gap:+.5f}")
    print(f"{near:.2%} of probabilities are within 0.03; the largest change is {moves.max():.3f}")
    print(f"{len(changed)} outcomes changed, {opposite} to the opposite verdict")
    return not (abs(gap) <= 0.003 and near >= 0.99 and not opposite)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
