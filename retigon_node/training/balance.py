"""Weights stage 2's photographs so that neither the source nor the framing predicts the label."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression

from retigon_node.evaluation.photos import Row
from retigon_node.images import Floats
from retigon_node.training.recipe import Recipe

Groups = dict[str, tuple[list[int], list[int]]]
"""The rows of each source's negatives and positives."""

EDGE_IN_VIEW = 0.02
OLD_AGE = 70


def mimics_glaucoma(row: Row) -> bool:
    """Healthy, but of a kind whose disc is often pale, veiled or ringed by atrophy."""
    is_old = (row.line.number("age") or 0) > OLD_AGE
    return row.label is False and (is_old or row.has_opacity or bool(row.high_myopia))


def group_by_source(rows: Sequence[Row], indices: Sequence[int]) -> Groups:
    """A source with one class is left out, since its camera would be the label."""
    groups: Groups = defaultdict(lambda: ([], []))
    for index in indices:
        groups[rows[index].source][bool(rows[index].label)].append(index)
    return {source: classes for source, classes in groups.items() if all(classes)}


def _overlap(classes: tuple[list[int], list[int]], unlit: Floats) -> list[Floats]:
    """Each row's chance of having the other label, given its framing.

    So weighted, both classes are framed alike. Clinics often centre the disc only when they suspect glaucoma.
    """
    framing = [np.column_stack([unlit[rows] * 10, unlit[rows] > EDGE_IN_VIEW]) for rows in classes]
    fit = LogisticRegression(alpha=0.1).fit(np.vstack(framing), np.repeat([0, 1], list(map(len, classes))))
    return [fit.predict_proba(part)[:, 1 - label] for label, part in enumerate(framing)]


def chances_and_costs(
    rows: Sequence[Row], groups: Groups, recipe: Recipe, unlit: Floats
) -> tuple[Floats, Floats]:
    """Each row's chance of being drawn, and its weight in the loss.

    The rarer class is drawn somewhat more often, and its cost makes up the rest of half the source's loss.
    """
    chances, costs = np.zeros((2, len(unlit)), np.float32)
    emphasis = np.where([mimics_glaucoma(row) for row in rows], recipe.classifier.mimic_weight, 1)
    for source, classes in groups.items():
        shares = np.sqrt([len(members) for members in classes])
        for members, share, overlap in zip(
            classes, shares / shares.sum(), _overlap(classes, unlit), strict=True
        ):
            weights = overlap * emphasis[members]
            chances[members] = recipe.source(source).weight * share * weights / weights.sum()
            costs[members] = 0.5 / share
    return chances / chances.sum(), costs
