"""Holds reduced precision to float32 on the CPU, over a table's labelled photographs: TABLE [DEVICE]"""

import sys
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from retigon_node.evaluation.photos import read_photos
from retigon_node.grading import grade_files
from retigon_node.model.bundle import load_bundle
from retigon_node.model.pipeline import Model
from retigon_node.model.runtime import Runtime


def findings(runtime, paths):
    return [found[0] for found in grade_files(Model(load_bundle(), runtime), paths, runtime.batch)]


def main(table, device="cpu"):
    rows = [row for row in read_photos(Path(table)) if row.label is not None]
    paths = [row.path for row in rows]
    exact, fast = (
        findings(Runtime(device="cpu", threads=1, float32=True), paths),
        findings(Runtime(device=device, threads=1), paths),
    )
    both = [(row.label, a.probability, b.probability) for row, a, b in zip(rows, exact, fast, strict=True)]
    labels, first, second = np.array([entry for entry in both if None not in entry]).T
    gap, near = (
        roc_auc_score(labels, second) - roc_auc_score(labels, first),
        np.mean(abs(first - second) <= 0.03),
    )
    changed = [(a.outcome, b.outcome) for a, b in zip(exact, fast, strict=True) if a.outcome is not b.outcome]
    opposite = sum(a.is_verdict and b.is_verdict for a, b in changed)
    print(f"{len(rows)} photographs: AUROC moved by {gap:+.5f}; {near:.2%} of probabilities within 0.03")
    print(f"{len(changed)} outcomes changed, {opposite} to the opposite verdict")
    return not (abs(gap) <= 0.003 and near >= 0.99 and not opposite)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
