import json
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from typer.testing import CliRunner

from retigon_node.cli.app import app
from retigon_node.errors import TableError
from retigon_node.evaluation.calibrate import objections
from retigon_node.evaluation.thresholds import REVIEW_SHARE, Aim, fit_thresholds, narrowest_band
from retigon_node.findings import Outcome
from retigon_node.model.bundle import load_bundle, write_manifest
from retigon_node.model.decision import DOUBTS, Familiarity, decide, probability_of
from retigon_node.model.pipeline import Networks, Score
from tests.rig.photographs import retina


def retigon(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Two cameras, of which only "Front" has patients enough. "Glaucoma" is a pale cup painted on the eye."""
    folder, healthy = tmp_path_factory.mktemp("site"), retina(705)
    painted = healthy.copy()
    ImageDraw.Draw(painted).circle((113, 320), 38, (255, 235, 190))
    for number in range(10):
        image = Image.blend(healthy, painted, 0.75 * (number % 2))
        image.rotate(3 * number - 15, Image.Resampling.BICUBIC).save(folder / f"{number}.jpg", quality=92)
    lines = [f"{n % 10}.jpg,{n % 2},Patient{n},{'Front' if n < 90 else 'Back'}" for n in range(96)]
    (folder / "photos.csv").write_text("\n".join(["path,label,patient,source", *lines]))
    return folder / "photos.csv"


@pytest.fixture(scope="module", autouse=True)
def _each_picture_is_read_once():
    seen, read = {}, Networks.read

    def remembered(networks, photos):
        keys = [photo.pixels[::16, ::16].tobytes() for photo in photos]
        for key, photo in zip(keys, photos, strict=True):
            seen[key] = seen.get(key) or read(networks, [photo])[0]
        return [seen[key] for key in keys]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Networks, "read", remembered)
        yield


@pytest.mark.parametrize("doubted", [0, 0.1])
def test_every_reason_for_review_counts_against_one_budget(doubted):
    rng, familiarity = np.random.default_rng(0), Familiarity(np.zeros(4), np.eye(4))
    scored = []
    for label in rng.random(4000) < 0.4:
        evidence = rng.normal(2.5 if label else -2.5, 2, 1)
        doubt = DOUBTS[0] if rng.random() < doubted else None
        scored.append((SimpleNamespace(label=label), Score(evidence, rng.normal(size=4), doubt)))
    thresholds = fit_thresholds(scored, familiarity, Aim())
    outcomes = [
        decide(
            probability_of(one.logit, thresholds), familiarity.distance(one.features), thresholds, one.doubt
        )[0]
        for _, one in scored
    ]
    assert outcomes.count(Outcome.UNCERTAIN) / 4000 == pytest.approx(REVIEW_SHARE, abs=0.005)


def with_thresholds(folder, **changes):
    shipped = load_bundle()
    folder.mkdir()
    for name in shipped.manifest.files:
        (folder / name).symlink_to(shipped.folder / name)
    thresholds = shipped.manifest.thresholds.model_copy(update=changes)
    write_manifest(folder, shipped.manifest.model_copy(update={"thresholds": thresholds}))
    return folder


def test_a_camera_gets_a_better_bundle_which_is_never_measured_on_its_own_patients(site, tmp_path):
    base, out = with_thresholds(tmp_path / "base", decision=0.0001, unfamiliarity=99), tmp_path / "b"
    said = json.loads(
        retigon("calibrate", site, "--bundle", base, "--out", out, "--camera", "FRONT", "--json").stdout
    )
    old, new = load_bundle().manifest, load_bundle(out).manifest
    assert new.version.startswith(f"{old.version}+site.")
    assert (new.checksums, new.calibration.camera, len(new.calibration.patients)) == (
        old.checksums,
        "front",
        60,
    )
    assert "patient1" not in (out / "manifest.json").read_text().lower()
    assert (said["recommended"], said["after"]["cases"]) == (True, 30)
    assert (said["before"]["all"]["specificity"], said["after"]["all"]["specificity"]) == (0, 1)
    before, after = said["thresholds"].values()
    assert before["decision"] == pytest.approx(before["on_old_scale"]["decision"])
    assert after["clear_below"] < after["decision"] == new.thresholds.decision < after["refer_from"]

    def evaluated(table, *options):
        options = ("--bundle", out, "--out", tmp_path / "report.html", "--json", *options)
        results = json.loads(retigon("evaluate", table, *options).stdout)
        return results["per"]["photograph"]["cases"], " ".join(results["notes"])

    assert evaluated(site) == (36, "Left out 60 rows of the patients that the bundle was calibrated on.")
    cases, notes = evaluated(site, "--split", "all")
    assert (cases, "flatter" in notes) == (96, True)
    write_manifest(out, new.model_copy(update={"calibration": None}))  # As release 0.1.0 wrote it.
    assert "not known which patients" in evaluated(site, "--source", "back")[1]


def test_a_worse_bundle_is_not_written_unless_forced(site, tmp_path, monkeypatch):
    blind = load_bundle().manifest.thresholds.model_copy(
        update={"decision": 0.9999, "bias": -30, "unfamiliarity": 99}
    )
    monkeypatch.setattr("retigon_node.evaluation.calibrate.fit_thresholds", lambda *_: blind)
    base, out = with_thresholds(tmp_path / "base", decision=0.0001, unfamiliarity=99), tmp_path / "b"
    done = retigon("calibrate", site, "--bundle", base, "--out", out)
    assert (done.exit_code, out.exists()) == (1, False)
    assert (
        "Not recommended: keep the present bundle. Sensitivity among verdicts falls from 1.00 to 0.00"
        in done.stdout
    )
    assert "for back, front together" in done.stderr
    forced = retigon("calibrate", site, "--bundle", base, "--out", out, "--force")
    assert (forced.exit_code, "Not recommended" in forced.stdout) == (0, True)
    assert load_bundle(out).manifest.thresholds == blind


@pytest.mark.parametrize(
    ("camera", "cause"),
    [
        ("back", "needs 45 patients with glaucoma and 45 without. There are 3 and 3"),
        ("side", "It has: back, front"),
    ],
)
def test_calibration_says_what_it_lacks(site, tmp_path, camera, cause):
    with pytest.raises(TableError, match=cause):
        retigon("calibrate", site, "--out", tmp_path / "b", "--camera", camera)


@pytest.mark.parametrize(
    ("before", "after", "aim", "recommended"),
    [
        ((0.96, 0.70), (0.82, 0.95), Aim(), False),
        ((0.96, 0.70), (0.95, 0.90), Aim(), True),
        ((0.60, 0.99), (0.90, 0.90), Aim(), True),
        ((0.90, 0.90), (0.92, 0.70), Aim(), False),
        ((0.90, 0.90), (0.89, 0.89), Aim(), False),
        ((0.96, 0.70), (0.82, 0.95), Aim(specificity=0.95), True),
        ((0.96, 0.96), (0.82, 0.99), Aim(specificity=0.95), False),
        ((0.96, 0.70), (0.82, 0.95), Aim(sensitivity=0.95), False),
        ((0.99, 0.50), (0.90, 0.85), Aim(sensitivity=0.9), True),
        ((0.80, 0.95), (0.95, 0.70), Aim(sensitivity=0.95), True),
        ((0.50, 0.90), (0.70, 0.90), Aim(sensitivity=0.95), False),
        ((0.99, 0.60), (0.91, 0.92), Aim(0.9, 0.9), True),
        ((0.96, 0.60), (0.82, 0.92), Aim(0.9, 0.9), False),
    ],
)
def test_a_loss_is_recommended_only_as_the_price_of_what_was_asked_for(before, after, aim, recommended):
    def figures(pair):
        rates = dict(zip(("sensitivity", "specificity"), pair, strict=True))
        rates |= {f"{name}_interval": [value - 0.1, value + 0.1] for name, value in rates.items()}
        return {"all": rates, "without_flagged": rates}

    assert (not list(objections(figures(before), figures(after), aim))) is recommended


def test_one_aim_is_judged_over_every_scored_case_where_it_was_set():
    """The old verdicts alone had the sensitivity, because the hard cases were flagged."""

    def figures(**views):
        return {
            view: {"sensitivity": found, "specificity": cleared}
            | {"sensitivity_interval": [found - 0.1, found + 0.1], "specificity_interval": None}
            for view, (found, cleared) in views.items()
        }

    before = figures(all=(0.82, 0.82), without_flagged=(0.93, 0.79))
    reached = figures(all=(0.94, 0.70), without_flagged=(1.0, 0.67))
    assert list(objections(before, reached, Aim(sensitivity=0.9))) == []
    missed = figures(all=(0.83, 0.82), without_flagged=(0.95, 0.80))
    assert list(objections(before, missed, Aim(sensitivity=0.95))) == [
        "Sensitivity among all scored is 0.83, clearly short of 0.95."
    ]


@given(st.integers(0, 2**32), st.floats(0.7, 0.95), st.floats(0.7, 0.95))
def test_a_band_meets_both_aims_and_is_empty_if_one_threshold_does(seed, sensitivity, specificity):
    labels = np.arange(300) < 100
    scores = 1 / (1 + np.exp(-np.random.default_rng(seed).normal(2.6 * labels - 1.3)))
    low, high = narrowest_band(labels, scores, sensitivity, specificity)
    verdicts = (scores < low) | (scores >= high)
    assert (scores[labels & verdicts] >= high).mean() >= sensitivity - 1e-9
    assert (scores[~labels & verdicts] < low).mean() >= specificity - 1e-9
    meets_both = [
        (scores[labels] >= c).mean() >= sensitivity and (scores[~labels] < c).mean() >= specificity
        for c in scores
    ]
    assert (low == high) == any(meets_both)


def test_aims_that_cannot_be_met_are_refused():
    with pytest.raises(TableError, match="Lower one of the aims"):
        narrowest_band(np.arange(200) % 2 == 0, np.linspace(0.01, 0.99, 200), 0.9, 0.9)
