"""An evaluation as one self-contained HTML page."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

from retigon_node.evaluation.evaluate import wrong_verdicts
from retigon_node.evaluation.intervals import Figures
from retigon_node.evaluation.metrics import calibration_bins, is_flagged, roc
from retigon_node.evaluation.predictions import Prediction, as_frame
from retigon_node.grading import read_photo
from retigon_node.reports import panels
from retigon_node.text import RESEARCH_NOTICE

GALLERY = 6
TILE = 200


def _plots(predictions: Sequence[Prediction]) -> str:
    scored = as_frame(predictions).dropna(subset="probability")
    figure = Figure((12, 3.8), layout="constrained")
    curve, reliability, spread = figure.subplots(1, 3)
    for name, part in (("every case", scored), ("without flagged", scored[~is_flagged(scored)])):
        if part.label.nunique() == 2:
            _, sensitivity, specificity = roc(part.label.to_numpy(), part.probability.to_numpy())
            curve.plot([0, *1 - specificity], [0, *sensitivity], label=name)
        bins = calibration_bins(part)
        reliability.plot(bins.predicted, bins.observed, "o-", label=name)
    for label, name in ((False, "no glaucoma"), (True, "glaucoma")):
        spread.hist(
            scored.probability[scored.label == label],
            bins=25,
            range=(0, 1),
            histtype="step",
            linewidth=1.5,
            label=name,
        )
    curve.set(title="ROC", xlabel="1 − specificity", ylabel="Sensitivity")
    reliability.set(title="Calibration", xlabel="Probability", ylabel="Share with glaucoma")
    spread.set(title="Scores", xlabel="Probability", ylabel="Photographs")
    for axes in (curve, reliability):
        axes.plot((0, 1), (0, 1), ":", color="grey", label="chance" if axes is curve else "ideal")
    for axes in figure.axes:
        axes.legend(frameon=False)
    encoded = io.BytesIO()
    figure.savefig(encoded, format="png", dpi=110)
    return f"data:image/png;base64,{base64.b64encode(encoded.getvalue()).decode()}"


def _worst(predictions: Sequence[Prediction], *, label: bool) -> list[dict[str, Any]]:
    by_patient: dict[str, Prediction] = {}
    for row, finding in wrong_verdicts(predictions, label=label):
        if finding.disc:
            by_patient.setdefault(row.patient, (row, finding))
    tiles = []
    for row, finding in list(by_patient.values())[:GALLERY]:
        photo, disc = read_photo(row.path), finding.disc
        assert disc and finding.saliency
        pair = np.hstack(
            [panels.enlarged(photo, disc, TILE), panels.with_saliency(photo, disc, finding.saliency, TILE)]
        )
        name = f"Case {case}" if (case := row.line.text("case")) else row.line.text("path")
        tiles.append({"name": name, "finding": finding, "picture": panels.data_url(pair)})
    return tiles


def html_report(results: Figures, predictions: Sequence[Prediction]) -> str:
    """`results` are those of `evaluate`. The photographs of the worst errors are read again, and shown."""
    templates = Environment(loader=PackageLoader("retigon_node.evaluation", ""), autoescape=True)
    gallery = {
        "Missed glaucoma": _worst(predictions, label=True),
        "False alarms": _worst(predictions, label=False),
    }
    return templates.get_template("report.html").render(
        results, plots=_plots(predictions), gallery=gallery, notice=RESEARCH_NOTICE
    )
