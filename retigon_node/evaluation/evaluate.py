"""`retigon evaluate`: every figure of the report, as plain data."""

from collections.abc import Sequence

from retigon_node.errors import TableError
from retigon_node.evaluation.metrics import Figures, at_prevalence, figures, rolled_up
from retigon_node.evaluation.photos import Row, Split
from retigon_node.evaluation.predictions import Prediction, as_frame
from retigon_node.evaluation.regression import against_readers, flagging_odds
from retigon_node.model.bundle import Manifest

MAX_LEVELS = 50


def unseen(rows: Sequence[Row], manifest: Manifest) -> list[Row]:
    """Of the bundle's training sources only the test patients; of any other source, everyone."""
    trained_on, seed = {source.name for source in manifest.training.sources}, manifest.training.seed
    return [
        row for row in rows if row.source not in trained_on or row.split(seed) in (Split.TEST, Split.EXTERNAL)
    ]


def check_columns(rows: Sequence[Row], by: Sequence[str]) -> None:
    if not any(row.label is not None for row in rows):
        raise TableError("None of the chosen rows has a label. Fill in the label column with 1 or 0.")
    for column in by:
        if (levels := len({row.line.text(column).lower() for row in rows})) > MAX_LEVELS:
            raise TableError(
                f"{column} has {levels} different values; --by takes at most {MAX_LEVELS}. Group them first."
            )


def evaluate(
    predictions: Sequence[Prediction], *, by: Sequence[str], readers: Sequence[str], prevalence: float
) -> Figures:
    frame = as_frame(predictions, ["reference_standard", *by])
    groups = {name[3:]: frame.groupby(name) for name in frame if name.startswith("by:")}
    return {
        "model": ", ".join(sorted({finding.model for _, finding in predictions} - {""})) or "not stated",
        "unlabelled": len(predictions) - len(frame),
        "per": {
            "photograph": figures(frame),
            **{level: figures(rolled_up(frame, level)) for level in ("eye", "patient")},
        },
        "by": {name: {level: figures(part) for level, part in parts} for name, parts in groups.items()},
        "at_prevalence": at_prevalence(frame, prevalence),
        "flagging_odds": flagging_odds(frame, [row.line.number("age") for row, _ in predictions]),
        "readers": against_readers(frame, predictions, readers),
    }
