"""The model card's figures that `retigon evaluate` does not give: TABLE [SPLIT] [BUNDLE].

Sides, refusals and false referrals by kind of eye, and what each operating point costs per 1,000 patients.
"""

import sys
from pathlib import Path

import pandas as pd

from retigon_node.evaluation.photos import read_photos
from retigon_node.findings import Eye, OperatingPoint, Outcome
from retigon_node.grading import read_photo
from retigon_node.model.bundle import load_bundle
from retigon_node.model.pipeline import Model
from retigon_node.model.runtime import Runtime

PREVALENCE = 0.03
NAMING_PATIENTS = ("grape", "hygd", "odir")
CLEARED, SUSPECTED = Outcome.NO_GLAUCOMA, Outcome.GLAUCOMA_SUSPECTED


def share(name, chosen):
    print(f"{name}: {chosen.sum()} of {len(chosen)} ({chosen.mean():.1%})")


def graded(rows, bundle):
    runtime = Runtime(device="cpu", threads=1)
    models = {point: Model(bundle, runtime, point) for point in OperatingPoint}
    for row in rows:
        [reading] = models[OperatingPoint.BALANCED].networks.read([read_photo(row.path)])
        findings = {point: model.judge(reading, 1) for point, model in models.items()}
        finding = findings[OperatingPoint.BALANCED]
        yield {
            **{name: getattr(row, name) for name in ("source", "patient", "label", "eye")},
            **{point: one.outcome for point, one in findings.items()},
            "path": row.line.text("path"),
            "notes": row.line.text("notes"),
            "age": row.line.number("age"),
            "myopic": bool(row.high_myopia),
            "scored": finding.probability is not None,
            "reason": finding.reason,
            "eye_seen": finding.eye_seen,
            "eye_likely": finding.eye_likely,
        }


def per_patient(photos, point):
    """A patient is referred if any photograph is, and cleared if every scored one is."""
    worst = photos.groupby("patient")[point].agg(lambda outcomes: max(Outcome(o).gravity for o in outcomes))
    return worst.map({outcome.gravity: outcome.value for outcome in Outcome})


def report(photos):
    sided = photos[photos.scored & (photos.eye != Eye.UNKNOWN)]
    told = sided[sided.eye_seen.notna()]
    share("Side told", sided.eye_seen.notna())
    share("Side right, of those", told.eye_seen == told.eye)
    share("Held, if labelled as the other eye", sided.eye_likely == sided.eye)
    share("Held, though rightly labelled", sided.eye_likely.notna() & (sided.eye_likely != sided.eye))
    share("Declined", photos.balanced == Outcome.DECLINED)

    odir = photos[photos.source == "odir"]
    share("odir, normal fundus, refused", ~odir[odir.notes == "normal fundus"].scored)
    share("odir, myopic, graded", odir[odir.myopic].scored)
    healthy = odir[odir.scored & odir.label.eq(False)]
    kinds = {
        "over 70": healthy.age > 70,
        "cataract": healthy.notes.str.contains("cataract"),
        "myopic": healthy.myopic,
    }
    for kind, chosen in {**kinds, "the rest": ~pd.DataFrame(kinds).any(axis=1)}.items():
        share(f"odir, healthy and scored, {kind}, referred", healthy[chosen].balanced == SUSPECTED)

    labelled = photos[photos.label.notna()]
    named = labelled[labelled.source.isin(NAMING_PATIENTS)]
    ill = named.patient.isin(named[named.label.eq(True)].patient)
    for point in OperatingPoint:
        print(f"\n{point}")
        scored = labelled[labelled.scored]
        share("Uncertain, of scored photographs", scored[point] == Outcome.UNCERTAIN)
        share("Glaucomatous photographs cleared", scored[scored.label.eq(True)][point] == CLEARED)
        share("Healthy photographs referred", scored[scored.label.eq(False)][point] == SUSPECTED)
        every = (named[named.label.eq(True)][point] == CLEARED).groupby(named.patient).all()
        share("Glaucomatous patients cleared in every photograph", every)
        for name, part, count in (("with", named[ill], PREVALENCE), ("without", named[~ill], 1 - PREVALENCE)):
            outcomes = per_patient(part, point)
            per_1000 = (outcomes.value_counts(normalize=True) * 1000 * count).round(1).to_dict()
            print(f"Per 1,000 patients, those {name} glaucoma (from {len(outcomes)}): {per_1000}")


def main(table, split="test", folder=None):
    bundle = load_bundle(folder and Path(folder))
    rows = [row for row in read_photos(Path(table)) if row.split(bundle.manifest.training.seed) == split]
    report(pd.DataFrame(graded(rows, bundle)))


if __name__ == "__main__":
    main(*sys.argv[1:])
