"""`retigon calibrate`: the same networks with a site's own thresholds, as a new bundle."""

import hashlib
import shutil
from collections.abc import Sequence
from pathlib import Path

from rich.progress import Progress

from retigon_node.errors import ConfigError, TableError
from retigon_node.evaluation.metrics import Figures, figures
from retigon_node.evaluation.photos import Row, require_files
from retigon_node.evaluation.predictions import as_frame
from retigon_node.evaluation.thresholds import Aim, fit_thresholds, score_rows
from retigon_node.findings import Finding
from retigon_node.model.bundle import FILES, Bundle, Manifest, Thresholds, write_manifest
from retigon_node.model.decision import decide, probability_of
from retigon_node.model.pipeline import Model, Score
from retigon_node.model.runtime import Runtime

MIN_PATIENTS = 45
"""Of each class: 30 to fit and 15 to check."""


def _patients_by_class(rows: Sequence[Row], note: str) -> tuple[set[str], set[str]]:
    affected = {row.patient for row in rows if row.label}
    healthy = {row.patient for row in rows} - affected
    if min(len(affected), len(healthy)) < MIN_PATIENTS:
        raise TableError(
            f"Calibration needs {MIN_PATIENTS} patients with glaucoma and {MIN_PATIENTS} without. "
            f"There are {len(affected)} and {len(healthy)}{note}."
        )
    return affected, healthy


def _fair_sample(rows: Sequence[Row]) -> list[Row]:
    labelled = [row for row in rows if row.label is not None and not row.external]
    fair = [row for row in labelled if not row.chosen_by_model]
    note = (
        f", after leaving out {len(labelled) - len(fair)} photographs that the model or a reviewer selected, "
        "which are no fair sample. Label consecutive patients, or set review.audit_share"
    )
    _patients_by_class(fair, note if len(fair) < len(labelled) else "")
    return fair


def _measured(scored: Sequence[tuple[Row, Score]], model: Model, thresholds: Thresholds) -> Figures:
    def finding(score: Score) -> Finding:
        probability = probability_of(score.logit, thresholds)
        outcome, _ = decide(probability, model.familiarity.distance(score.features), thresholds)
        return Finding(outcome=outcome, model="", probability=probability, threshold=thresholds.decision)

    return figures(as_frame([(row, finding(score)) for row, score in scored]))


def calibrate(
    bundle: Bundle, rows: Sequence[Row], out: Path, aim: Aim, runtime: Runtime, progress: Progress
) -> tuple[Manifest, Figures, Figures]:
    """The new manifest, and figures before and after on the third of the patients not fitted to."""
    if out.exists() and any(out.iterdir()):
        raise ConfigError(f"{out} is not empty. Choose another --out.")
    rows = _fair_sample(rows)
    require_files(rows)
    model, base = Model(bundle, runtime), bundle.manifest
    scored = list(score_rows(model.networks, rows, progress, "Grading"))
    lots = {row.patient: row.lot(base.training.seed + 1) for row in rows}
    classes = _patients_by_class([row for row, _ in scored], " with a gradable photograph")
    held_out = {patient for patients in classes for patient in sorted(patients, key=lots.__getitem__)[::3]}
    thresholds = fit_thresholds(
        [pair for pair in scored if pair[0].patient not in held_out], model.familiarity, aim
    )
    mark = hashlib.sha256(thresholds.model_dump_json().encode()).hexdigest()[:6]
    manifest = base.model_copy(
        update={"version": f"{base.version.partition('+')[0][:36]}+site.{mark}", "thresholds": thresholds}
    )
    out.mkdir(parents=True, exist_ok=True)
    for name in FILES:
        shutil.copyfile(bundle.folder / name, out / name)
    write_manifest(out, manifest)
    check = [pair for pair in scored if pair[0].patient in held_out]
    return manifest, _measured(check, model, base.thresholds), _measured(check, model, thresholds)
