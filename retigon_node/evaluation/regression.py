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
SEPARATED = 10
"""Log-odds beyond this are on their way to infinity: some mix of factors tells who is flagged."""


def _factors(scored: pd.DataFrame) -> dict[str, Any]:
    return {"glaucoma": scored.label.map({True: "yes", False: "no"}), **group_columns(scored)}


def _with_finite_odds(scored: pd.DataFrame) -> pd.DataFrame:
    """Without the groups in which every case, or none, is flagged."""
    for values in _factors(scored).values():
        mixed = is_flagged(scored).groupby(values).transform("nunique") == 2
        if not mixed.all():
            return _with_finite_odds(scored[mixed])
    return scored


def _has_enough_of_both(flagged: Any) -> bool:
    return bool(min(flagged.sum(), (~flagged).sum()) >= MIN_EVENTS)


def _terms(scored: pd.DataFrame, age: Any) -> tuple[pd.DataFrame, list[str]]:
    """Each level against its factor's commonest one, and which of them have enough cases to be reported."""
    flagged, terms, solid = is_flagged(scored), {"constant": 1.0}, []
    for name, values in _factors(scored).items():
        commonest = values.mode()[0]
        for level in sorted(set(values) - {commonest}):
            terms[term := f"{name}: {level} against {commonest}"] = values == level
            if _has_enough_of_both(flagged[values == level]):
                solid.append(term)
    if age.notna().any():
        terms[term := "age, per 10 years"] = (age.fillna(age.mean()) - age.mean()) / 10
        solid.append(term)
    return pd.DataFrame(terms, index=scored.index, dtype=float), solid


def flagging_odds(frame: pd.DataFrame, ages: Sequence[float | None]) -> list[Figures]:
    """One logistic regression on all factors, with errors clustered by patient; none on too few cases.

    `ages` has one for each of the predictions that `frame` was made from. Terms that the data cannot tell
    apart, as when each camera has a reference standard of its own, are adjusted for but not reported.
    """
    scored = _with_finite_odds(frame[frame.probability.notna()])
    flagged = is_flagged(scored)
    if not _has_enough_of_both(flagged) or scored.patient.nunique() < 2:
        return []
    terms, solid = _terms(scored, pd.Series([ages[index] for index in scored["index"]], scored.index, float))
    products = terms.T @ terms

    def rank(names: Any) -> int:
        return int(np.linalg.matrix_rank(products.loc[names, names], hermitian=True))

    independent: list[str] = []
    for name in terms.columns:
        if rank([*independent, name]) > len(independent):
            independent.append(name)
    regression = sm.GLM(flagged.astype(float), terms[independent], sm.families.Binomial())
    with warnings.catch_warnings(action="ignore"):  # Of separation, whose terms are left out below.
        fit = regression.fit(cov_type="cluster", cov_kwds={"groups": pd.factorize(scored.patient)[0]})
        bounds = fit.conf_int()
    return [
        {"factor": name, "odds_ratio": np.exp(fit.params[name]), "interval": list(np.exp(bounds.loc[name]))}
        for name in solid
        if rank(terms.columns.drop(name)) < len(independent) and (bounds.loc[name].abs() < SEPARATED).all()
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
