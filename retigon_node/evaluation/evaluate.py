"""`retigon evaluate`: every figure of the report, as plain data."""

from collections.abc import Sequence

from retigon_node.errors import TableError
from retigon_node.evaluation.intervals import Figures
from retigon_node.evaluation.metrics import at_prevalence, by_threshold, figures, rolled_up
from retigon_node.evaluation.photos import Row
from retigon_node.evaluation.predictions import Prediction, as_frame, group_columns
from retigon_node.evaluation.regression import against_readers, flagging_odds
from retigon_node.findings import Outcome

MAX_LEVELS = 50


def check_columns(rows: Sequence[Row], by: Sequence[str]) -> None:
    """Raises `TableError`, before the long work, if there is no label or a column has too many groups."""
    if not any(row.label is not None for row in rows):
        raise TableError("None of the chosen rows has a label. Fill in the label column with 1 or 0.")
    for column in by:
        if (levels := len({row.line.text(column).lower() for row in rows})) > MAX_LEVELS:
            raise TableError(
                f"{column} has {levels} different values; --by takes at most {MAX_LEVELS}. Group them first."
            )


def wrong_verdicts(predictions: Sequence[Prediction], *, label: bool) -> list[Prediction]:
    """The photographs with this label that got the opposite verdict, the most confident first."""
    opposite = Outcome.NO_GLAUCOMA if label else Outcome.GLAUCOMA_SUSPECTED
    wrong = [
        (row, finding) for row, finding in predictions if row.label is label and finding.outcome is opposite
    ]
    return sorted(wrong, key=lambda error: error[1].probability or 0, reverse=not label)


def _errors(predictions: Sequence[Prediction], *, label: bool) -> list[Figures]:
    return [
        {
            "case": row.line.text("case") or None,
            "line": row.line.row,
            "path": row.line.cells.get("path") or None,
            "probability": finding.probability,
        }
        for row, finding in wrong_verdicts(predictions, label=label)
    ]


def evaluate(
    predictions: Sequence[Prediction], *, by: Sequence[str], readers: Sequence[str], prevalence: float
) -> Figures:
    """The JSON that docs/validation.md describes, but for what needs the pixels."""
    frame = as_frame(predictions, ["reference_standard", *by])
    groups = {name: frame.groupby(column) for name, column in group_columns(frame).items()}
    return {
        "model": ", ".join(sorted({finding.model for _, finding in predictions} - {""})) or "not stated",
        "unlabelled": len(predictions) - len(frame),
        "per": {
            "photograph": figures(frame),
            **{level: figures(rolled_up(frame, level)) for level in ("eye", "patient")},
        },
        "by": {name: {level: figures(part) for level, part in parts} for name, parts in groups.items()},
        "thresholds": by_threshold(frame),
        "errors": {
            "cleared": _errors(predictions, label=True),
            "referred": _errors(predictions, label=False),
        },
        "at_prevalence": at_prevalence(frame, prevalence),
        "flagging_odds": flagging_odds(frame, [row.line.number("age") for row, _ in predictions]),
        "readers": against_readers(frame, predictions, readers),
    }
