"""Who gets flagged, and the model against human readers."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
import statsmodels.api as sm

from retigon_node.evaluation.intervals import Figures, rate
from retigon_node.evaluation.metrics import is_flagged
from retigon_node.evaluation.photos import LABELS
from retigon_node.evaluation.predictions import Prediction

MIN_EVENTS = 3


def flagging_odds(frame: pd.DataFrame, ages: Sequence[float | None]) -> list[Figures]:
    """One logistic regression on all factors, with errors clustered by patient.

    A level is compared with its factor's commonest one. Those with too few cases are pooled with it.
    """
    scored = frame[frame.probability.notna()]
    flagged, age = (
        is_flagged(scored),
        pd.Series(ages, dtype=float).iloc[scored["index"]].set_axis(scored.index),
    )
    factors = {"glaucoma": scored.label.map({True: "yes", False: "no"})}
    factors |= {name[3:]: scored[name] for name in scored if name.startswith("by:")}
    candidates = {
        f"{name}: {level} against {values.mode()[0]}": values == level
        for name, values in factors.items()
        for level in sorted(set(values) - set(values.mode()[:1]))
        if min(flagged[values == level].sum(), (~flagged[values == level]).sum()) >= MIN_EVENTS
    }
    if age.notna().any():
        candidates |= {"age, per 10 years": (age.fillna(age.mean()) - age.mean()) / 10}
    design = pd.DataFrame({"constant": 1.0}, index=scored.index)
    if min(flagged.sum(), (~flagged).sum()) < MIN_EVENTS or scored.patient.nunique() < 2:
        return []
    for name, column in candidates.items():
        wider = design.assign(**{name: column.astype(float)})
        if np.linalg.matrix_rank(wider) == wider.shape[1]:  # Else an earlier factor already says the same.
            design = wider
    patients = {"groups": pd.factorize(scored.patient)[0]}
    fit = sm.GLM(flagged.astype(float), design, sm.families.Binomial()).fit(
        cov_type="cluster", cov_kwds=patients
    )
    odds, bounds = np.exp(fit.params.clip(-20, 20)), np.exp(fit.conf_int().clip(-20, 20))
    return [
        {"factor": name, "odds_ratio": odds[name], "interval": list(bounds.loc[name])}
        for name in design.columns[1:]
    ]


def against_readers(
    frame: pd.DataFrame, predictions: Sequence[Prediction], readers: Sequence[str]
) -> list[Figures]:
    """How much more often the model is right than each reader, on the photographs that both graded.

    A linear mixed model of being right, with a random intercept for each patient.
    """
    scored, comparisons = frame[frame.probability.notna()], []
    for reader in readers:
        grades = scored["index"].map(
            lambda index, reader=reader: predictions[index][0].line.choice(reader, LABELS)
        )
        paired = scored.assign(grade=grades)[grades.notna()]
        for measure, part in (
            ("sensitivity", paired[paired.label]),
            ("specificity", paired[~paired.label]),
            ("accuracy", paired),
        ):
            if part.patient.nunique() < MIN_EVENTS:
                continue
            model, human = (
                (part.positive == part.label).astype(float),
                (part.grade == part.label).astype(float),
            )
            design = np.column_stack([np.ones(2 * len(part)), np.repeat([1, 0], len(part))])
            interval = None
            if (model - human).nunique() > 1:
                with warnings.catch_warnings(
                    action="ignore"
                ):  # A patient variance of zero is a valid answer.
                    fit = sm.MixedLM(np.r_[model, human], design, np.tile(part.patient, 2)).fit(
                        method="powell"
                    )
                    interval = list(fit.conf_int()[1]) if np.isfinite(fit.bse[1]) else None
            said = {
                "reader": reader,
                "measure": measure,
                "cases": len(part),
                **rate("model", part, model),
                **rate("human", part, human),
            }
            comparisons.append(said | {"difference": model.mean() - human.mean(), "interval": interval})
    return comparisons
