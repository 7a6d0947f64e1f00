"""What the model said of each row, from grading the photographs or from columns already in the table."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from rich.progress import Progress

from retigon_node.errors import RetigonError, TableError
from retigon_node.evaluation.photos import Row
from retigon_node.findings import Eye, Finding, Outcome
from retigon_node.grading import grade_files, most_serious
from retigon_node.model.pipeline import Model

Prediction = tuple[Row, Finding]

GROUP = "by:"
"""Starts the name of each column of a frame that figures are broken down by."""


def predict(model: Model, rows: Sequence[Row], batch: int, progress: Progress) -> list[Prediction]:
    """Through the served path. A file that cannot be read counts as ungradable."""
    graded, version = grade_files(model, (row.path for row in rows), batch), model.manifest.version
    return [
        (
            row,
            Finding(outcome=Outcome.UNGRADABLE, model=version, reason=str(result))
            if isinstance(result, RetigonError)
            else most_serious(result),
        )
        for row, result in zip(progress.track(rows, description="Grading"), graded, strict=True)
    ]


def recorded(row: Row, threshold: float | None) -> Prediction:
    """From the row's own columns; `threshold` prevails over the row's. No score counts as ungradable."""
    line = row.line
    probability = line.number("probability")
    if threshold is None:
        threshold = line.number("threshold")
    if probability is not None and not 0 <= probability <= 1:
        raise line.error("probability", "between 0 and 1")
    if threshold is not None and not 0 <= threshold <= 1:
        raise line.error("threshold", "between 0 and 1")
    outcome = line.choice("outcome", {**{o.value: o for o in Outcome}, "error": Outcome.UNGRADABLE})
    if probability is None:
        if outcome and outcome.gravity > Outcome.UNGRADABLE.gravity:
            raise line.error("probability", f"filled in, since the outcome is {outcome}")
        outcome = Outcome.UNGRADABLE
    elif threshold is None:
        raise TableError(f"{line.place} has no threshold. Add that column, or give --threshold.")
    elif outcome is not Outcome.UNCERTAIN:
        outcome = Outcome.GLAUCOMA_SUSPECTED if probability >= threshold else Outcome.NO_GLAUCOMA
    return row, Finding(
        outcome=outcome, model=line.text("model"), probability=probability, threshold=threshold
    )


def as_frame(predictions: Sequence[Prediction], columns: Sequence[str] = ()) -> pd.DataFrame:
    """The labelled rows, with the table's own `columns` as groups. `index` is the place in `predictions`."""
    return pd.DataFrame(
        {
            "index": index,
            "label": row.label,
            "patient": row.patient,
            "eye": f"{row.patient}/{row.line.text('visit')}/{index if row.eye is Eye.UNKNOWN else row.eye}",
            "probability": float("nan") if finding.probability is None else finding.probability,
            "threshold": finding.threshold,
            "positive": finding.probability is not None and finding.probability >= (finding.threshold or 0),
            "gravity": finding.outcome.gravity,
            **{f"{GROUP}{column}": row.line.text(column).lower() or "unknown" for column in columns},
            f"{GROUP}source": row.source,
            f"{GROUP}high_myopia": {True: "yes", False: "no", None: "unknown"}[row.high_myopia],
        }
        for index, (row, finding) in enumerate(predictions)
        if row.label is not None
    )


def group_columns(frame: pd.DataFrame) -> dict[str, Any]:
    """Of a frame from `as_frame`, by their names in the table."""
    return {name.removeprefix(GROUP): frame[name] for name in frame if name.startswith(GROUP)}
