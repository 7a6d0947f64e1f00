"""Who gets flagged, and the model against human readers."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm

from retigon_node.evaluation.intervals import Figures, rate
from retigon_node.evaluation.metrics import is_flagged
from retigon_node.evaluation.photos import LABELS
from retigon_node.evaluation.predictions import Prediction, group_columns

MIN_EVENTS = 3


def _terms(scored: pd.DataFrame, flagged: Any, age: Any) -> dict[str, Any]:
    """Each level against its factor's commonest one, with which those of too few cases are pooled."""
    terms = {}
    factors = {"glaucoma": scored.label.map({True: "yes", False: "no"}), **group_columns(scored)}
    for name, values in factors.items():
        commonest = values.mode()[0]
        for level in sorted(set(values) - {commonest}):
            if _has_enough_of_both(flagged[values == level]):
                terms[f"{name}: {level} against {commonest}"] = values == level
    if age.notna().any():
        terms["age, per 10 years"] = (age.fillna(age.mean()) - age.mean()) / 10
    return terms


def _has_enough_of_both(flagged: Any) -> bool:
    return bool(min(flagged.sum(), (~flagged).sum()) >= MIN_EVENTS)


def flagging_odds(frame: pd.DataFrame, ages: Sequence[float | None]) -> list[Figures]:
    """One logistic regression on all factors, with errors clustered by patient; none on too few cases.

    `ages` has one for each of the predictions that `frame` was made from.
    """
    scored = frame[frame.probability.notna()]
    flagged = is_flagged(scored)
    if not _has_enough_of_both(flagged) or scored.patient.nunique() < 2:
        return []
    age = pd.Series([ages[index] for index in scored["index"]], scored.index, float)
    design = pd.DataFrame({"constant": 1.0}, index=scored.index)
    for name, column in _terms(scored, flagged, age).items():
        wider = design.assign(**{name: column.astype(float)})
        if np.linalg.matrix_rank(wider) == wider.shape[1]:  # Else an earlier factor already says the same.
            design = wider
    regression = sm.GLM(flagged.astype(float), design, sm.families.Binomial())
    fit = regression.fit(cov_type="cluster", cov_kwds={"groups": pd.factorize(scored.patient)[0]})
    odds, bounds = np.exp(fit.params.clip(-20, 20)), np.exp(fit.conf_int().clip(-20, 20))
    return [
        {"factor": name, "odds_ratio": odds[name], "interval": list(bounds.loc[name])}
        for name in design.columns[1:]
    ]


def _difference_interval(model: Any, human: Any, patients: Any) -> list[float] | None:
    """By a linear mixed model of being right, with a random intercept for each patient."""
    if (model - human).nunique() < 2:
        return None
    is_model = np.repeat([1.0, 0.0], len(patients))
    regression = sm.MixedLM(np.concatenate([model, human]), sm.add_constant(is_model), np.tile(patients, 2))
    with warnings.catch_warnings(action="ignore"):  # A patient variance of zero is a valid answer.
        fit = regression.fit(method="powell")
        return list(fit.conf_int()[1]) if np.isfinite(fit.bse[1]) else None


def against_readers(
    frame: pd.DataFrame, predictions: Sequence[Prediction], readers: Sequence[str]
) -> list[Figures]:
    """How much more often the model is right than each reader, on the photographs that both graded."""
    scored = frame[frame.probability.notna()]
    lines = [predictions[index][0].line for index in scored["index"]]
    comparisons = []
    for reader in readers:
        paired = scored.assign(grade=[line.choice(reader, LABELS) for line in lines]).dropna(subset="grade")
        parts = {
            "sensitivity": paired[paired.label],
            "specificity": paired[~paired.label],
            "accuracy": paired,
        }
        for measure, part in parts.items():
            if part.patient.nunique() < MIN_EVENTS:
                continue
            model = (part.positive == part.label).astype(float)
            human = (part.grade == part.label).astype(float)
            comparisons.append(
                {
                    "reader": reader,
                    "measure": measure,
                    "cases": len(part),
                    **rate("model", part, model),
                    **rate("human", part, human),
                    "difference": model.mean() - human.mean(),
                    "interval": _difference_interval(model, human, part.patient),
                }
            )
    return comparisons
