"""`retigon calibrate`: the same networks with a site's own thresholds, as a new bundle."""

import hashlib
import math
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.progress import Progress

from retigon_node.errors import TableError
from retigon_node.evaluation.fairness import SITE, patient_mark, trained_on
from retigon_node.evaluation.intervals import Figures
from retigon_node.evaluation.metrics import figures
from retigon_node.evaluation.photos import Row, check_sources, require_files
from retigon_node.evaluation.predictions import as_frame
from retigon_node.evaluation.thresholds import Aim, fit_thresholds, score_rows
from retigon_node.findings import Finding, Outcome
from retigon_node.model.bundle import GRAPHS, Bundle, Calibration, Manifest, Thresholds, write_manifest
from retigon_node.model.decision import decide, log_odds, probability_of, review_band
from retigon_node.model.pipeline import Model, Score
from retigon_node.text import counted

MIN_PATIENTS = 45
"""Of each class: 30 to fit and 15 to check."""
TOLERANCE = 0.02
"""How far one rate may fall, unasked, while the other rises."""
RATES = ("sensitivity", "specificity")
AMONG = {"without_flagged": "among verdicts", "all": "among all scored"}


@dataclass(frozen=True, kw_only=True)
class Calibrated:
    base: Manifest
    manifest: Manifest
    before: Figures
    after: Figures
    """Like `before`, on the third of the patients that the thresholds were not fitted to."""
    objections: list[str]
    """Each way in which the new thresholds are worse. With none, they are recommended."""

    def summary(self) -> Figures:
        """The public JSON form."""
        old, new = self.base.thresholds, self.manifest.thresholds
        return {
            "version": self.manifest.version,
            "recommended": not self.objections,
            "objections": self.objections,
            "thresholds": {"before": _described(old, old), "after": _described(new, old)},
            "before": self.before,
            "after": self.after,
        }


def _described(thresholds: Thresholds, base: Thresholds) -> Figures:
    """With where its cuts lie on the probabilities that `base` gives, since calibration rescales them."""
    low, high = review_band(thresholds)
    cuts = {"clear_below": low, "decision": thresholds.decision, "refer_from": high}
    logits = {name: (log_odds(cut) - thresholds.bias) * thresholds.temperature for name, cut in cuts.items()}
    on_old_scale = {name: probability_of(logit, base) for name, logit in logits.items()}
    return thresholds.model_dump() | cuts | {"on_old_scale": on_old_scale}


def _patients_by_class(rows: Sequence[Row], note: str) -> tuple[set[str], set[str]]:
    affected = {row.patient for row in rows if row.label}
    healthy = {row.patient for row in rows} - affected
    if min(len(affected), len(healthy)) < MIN_PATIENTS:
        raise TableError(
            f"Calibration needs {MIN_PATIENTS} patients with glaucoma and {MIN_PATIENTS} without. "
            f"There are {len(affected)} and {len(healthy)}{note}."
        )
    return affected, healthy


def fair_sample(rows: Sequence[Row], camera: str | None, manifest: Manifest) -> tuple[list[Row], list[str]]:
    """The rows to calibrate on, and sentences on their limits. Raises `TableError` if they are too few."""
    if camera:
        check_sources(rows, [camera])
    labelled = [
        row for row in rows if row.label is not None and not row.external and camera in (None, row.source)
    ]
    fair, notes = [row for row in labelled if not row.chosen_by_model], []
    unfair = (
        f", after leaving out {len(labelled) - len(fair)} photographs that the model or a reviewer selected, "
        "which are no fair sample. Label consecutive patients, or set review.audit_share"
    )
    _patients_by_class(fair, unfair if len(fair) < len(labelled) else "")
    require_files(fair)
    if len(cameras := sorted({row.source for row in fair})) > 1:
        notes.append(
            f"These thresholds are for {', '.join(cameras)} together. --camera fits one camera's own."
        )
    if seen := sum(trained_on(fair, manifest)):
        notes.append(f"The networks were trained on {counted(seen, 'row')} of these, which flatter them.")
    return fair, notes


def _rates(figures: Figures, view: str) -> dict[str, float]:
    return {name: figures[view][name] or 0.0 for name in RATES}


def objections(before: Figures, after: Figures, aim: Aim) -> Iterator[str]:
    """Why `after` is worse. A loss is accepted only as the price of an aim, or of clearing fewer ill eyes."""
    aims = {"sensitivity": aim.sensitivity, "specificity": aim.specificity}
    # Thresholds that aim at both get there by sending cases to review, so only their verdicts count.
    # One aim is set over every scored case, so that is where the old bundle met or missed it.
    if all(aims.values()):
        views, aimed_in = ["without_flagged"], "without_flagged"
    else:
        views, aimed_in = ["without_flagged", "all"], "all"
    started, reached = _rates(before, aimed_in), _rates(after, aimed_in)
    for view in views:
        old, new = _rates(before, view), _rates(after, view)
        for name, other in (("sensitivity", "specificity"), ("specificity", "sensitivity")):
            other_rises = new[other] > old[other]
            if wanted := aims[name]:
                accepted = new[name] >= wanted - TOLERANCE and other_rises
            elif wanted_of_other := aims[other]:
                accepted = started[other] < min(wanted_of_other, reached[other])
            else:
                accepted = name == "specificity" and math.prod(new.values()) > math.prod(old.values())
            allowed = TOLERANCE if other_rises else 0
            if new[name] < old[name] - allowed and not accepted:
                yield f"{name.capitalize()} {AMONG[view]} falls from {old[name]:.2f} to {new[name]:.2f}."
    for name, wanted in aims.items():
        bounds = after[aimed_in][f"{name}_interval"]
        if wanted and bounds and bounds[1] < wanted:
            rate = f"{name.capitalize()} {AMONG[aimed_in]}"
            yield f"{rate} is {reached[name]:.2f}, clearly short of {wanted:g}."


def calibrate(model: Model, rows: Sequence[Row], aim: Aim, progress: Progress) -> Calibrated:
    """Fit thresholds to two thirds of the patients of a `fair_sample`, and judge them on the rest."""
    base = model.manifest
    scored = list(score_rows(model.networks, rows, progress, "Grading"))
    lots = {row.patient: row.lot(base.training.seed + 1) for row in rows}
    classes = _patients_by_class([row for row, _ in scored], " with a gradable photograph")
    held_out = {patient for patients in classes for patient in sorted(patients, key=lots.__getitem__)[::3]}
    fitted = [(row, score) for row, score in scored if row.patient not in held_out]
    thresholds = fit_thresholds(fitted, model.familiarity, aim)
    scores = {row.line.row: score for row, score in scored}

    def measured(thresholds: Thresholds) -> Figures:
        checked = (row for row in rows if row.patient in held_out)
        return figures(
            as_frame([(row, _finding(scores.get(row.line.row), model, thresholds)) for row in checked])
        )

    mark = hashlib.sha256(thresholds.model_dump_json().encode()).hexdigest()[:6]
    version = f"{base.version.partition('+')[0][:36]}{SITE}{mark}"
    cameras = {row.source for row in rows}
    calibration = Calibration(
        base=base.version,
        camera=cameras.pop() if len(cameras) == 1 else None,
        patients=tuple(sorted({patient_mark(row.patient, version) for row, _ in fitted})),
    )
    before, after = measured(base.thresholds), measured(thresholds)
    return Calibrated(
        base=base,
        manifest=base.model_copy(
            update={"version": version, "thresholds": thresholds, "calibration": calibration}
        ),
        before=before,
        after=after,
        objections=list(objections(before, after, aim)),
    )


def _finding(score: Score | None, model: Model, thresholds: Thresholds) -> Finding:
    if not score:
        return Finding(outcome=Outcome.UNGRADABLE, model="")
    probability = probability_of(score.logit, thresholds)
    outcome, _ = decide(probability, model.familiarity.distance(score.features), thresholds, score.doubt)
    return Finding(outcome=outcome, model="", probability=probability, threshold=thresholds.decision)


def write_bundle(base: Bundle, manifest: Manifest, out: Path) -> None:
    """The files of `base` under a new manifest, which is written last."""
    out.mkdir(parents=True, exist_ok=True)
    # A bundle of format 1 may have been given graphs.
    for name in {*manifest.files, *(name for name in GRAPHS if (base.folder / name).exists())}:
        shutil.copyfile(base.folder / name, out / name)
    write_manifest(out, manifest)
