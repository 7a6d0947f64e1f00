import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score, roc_curve
from typer.testing import CliRunner

from retigon_node.cli.app import app
from retigon_node.errors import ConfigError, TableError
from retigon_node.evaluation.intervals import rate, weighted_auroc
from retigon_node.evaluation.metrics import roc
from retigon_node.evaluation.photos import read_photos
from retigon_node.evaluation.probes import outlines
from retigon_node.evaluation.thresholds import platt_scaling
from retigon_node.findings import Disc, Finding, Outcome


def evaluate(folder, lines, *options):
    (folder / "scores.csv").write_text("\n".join(lines))
    options = ("--predictions", "--threshold", "0.5", "--out", folder / "report.html", *options)
    done = CliRunner().invoke(
        app, ["evaluate", *map(str, (folder / "scores.csv", *options))], catch_exceptions=False
    )
    return json.loads((folder / "report.json").read_text(), parse_constant=pytest.fail) | {
        "said": done.output
    }


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans(), st.integers(1, 4)), min_size=1))
def test_the_bootstraps_auroc_is_scikit_learns(cases):
    ranks, labels, weights = map(np.array, zip(*cases, (2, True, 1), (3, False, 1), strict=True))
    assert weighted_auroc(ranks, labels, weights) == pytest.approx(
        roc_auc_score(labels, ranks, sample_weight=weights)
    )


@given(st.integers(0, 2**32), st.floats(-1, 12), st.integers(60, 600))
def test_the_curve_and_the_scaling_are_scikit_learns(seed, gap, count):
    labels = np.arange(count) < 30
    logits = np.random.default_rng(seed).normal(gap * labels - 1).round(1)
    false_alarms, found, cuts = (part[1:] for part in roc_curve(labels, logits, drop_intermediate=False))
    np.testing.assert_allclose(roc(labels, logits), [cuts, found, 1 - false_alarms], atol=1e-12)
    fit = LogisticRegression(alpha=0.1, tol=1e-9).fit(logits[:, None], labels)
    expected = (fit.intercept_.item(), fit.coef_.item())
    assert platt_scaling(labels, logits) == pytest.approx(expected, rel=0.02, abs=0.02)


def test_figures_worked_out_by_hand(tmp_path):
    lines = [
        "label,probability,patient,eye,outcome,site",
        *("1,0.9,a,R,,<b>", "1,0.2,a,R,,<b>", "1,0.6,b,R,uncertain,x", "0,0.7,c,R,,x"),
        *("0,0.1,c,L,,x", "0,0.3,d,R,,x", "0,,e,R,,x", ",0.5,f,R,,x"),
    ]
    results = evaluate(tmp_path, lines, "--by", "Site", "--prevalence", "0.1")
    photograph = results["per"]["photograph"]
    assert [photograph[key] for key in ("cases", "flagged", "ungradable")] == pytest.approx([7, 1 / 7, 1 / 7])
    expected = {"auroc": 6 / 9, "sensitivity": 2 / 3, "specificity": 2 / 3, "ppv": 2 / 3, "brier": 1.4 / 6}
    assert {key: photograph["all"][key] for key in expected} == pytest.approx(expected)
    assert photograph["all"]["calibration_error"] == pytest.approx(2.4 / 6)
    assert photograph["without_flagged"]["sensitivity"] == 0.5
    assert [results["per"][level]["cases"] for level in ("eye", "patient")] == [6, 5]
    assert results["at_prevalence"]["ppv"] == pytest.approx((0.1 / 3) / (0.1 / 3 + 0.9 / 4))
    counts = {
        label: [o["cases"] for o in outcomes.values()] for label, outcomes in photograph["outcomes"].items()
    }
    assert counts == {"glaucoma": [1, 1, 0, 1], "no_glaucoma": [1, 0, 1, 2]}
    assert results["per"]["patient"]["outcomes"]["glaucoma"]["no_glaucoma"]["cases"] == 0
    cuts = {
        row["threshold"]: (row["sensitivity"], row["specificity"], row["in_use"])
        for row in results["thresholds"]
    }
    assert (cuts[0.2], cuts[0.5], cuts[0.8]) == ((1, 1 / 3, False), (2 / 3, 2 / 3, True), (1 / 3, 1, False))
    assert [[error["line"] for error in errors] for errors in results["errors"].values()] == [[3], [5]]
    every_case, verdicts = (
        line.split()
        for line in results["said"].splitlines()
        if line.startswith("photographs") and "(" in line
    )
    assert (every_case[1::3][:2], verdicts[1::3][:2]) == (["6", "0.667"], ["5", "0.500"])
    page = (tmp_path / "report.html").read_text()
    assert "&lt;b&gt;" in page
    assert "http" not in page.replace("data:image", "").partition("base64")[0]


def test_known_effects_are_recovered(tmp_path):
    rng, lines = np.random.default_rng(0), ["label,probability,patient,outcome,axial_length,age,reader"]
    for number in range(3000):
        label, myopic = rng.random(2) < 0.3
        flagged = rng.random() < (0.25 if myopic else 0.1)  # An odds ratio of 3.
        model, reader = label ^ (rng.random() < 0.1), label ^ (rng.random() < 0.25)
        cells = (
            int(label),
            0.2 + 0.6 * model,
            number // 2,
            "uncertain" * flagged,
            24 + 3 * myopic,
            40 + number % 40,
        )
        lines.append(",".join(map(str, (*cells, int(reader) if number < 600 else ""))))
    results = evaluate(tmp_path, lines, "--reader", "reader")
    [myopia] = [odds for odds in results["flagging_odds"] if odds["factor"].startswith("high_myopia: yes")]
    assert 1 < myopia["interval"][0] < 3 < myopia["interval"][1]
    for comparison in results["readers"]:
        assert comparison["interval"] == pytest.approx([0.15, 0.15], abs=0.13)
        assert comparison["interval"][0] < comparison["difference"] < comparison["interval"][1]
    assert len(results["readers"]) == 3
    low, high = results["per"]["photograph"]["all"]["auroc_interval"]
    assert 0.87 < low < 0.9 < high < 0.93


def test_odds_that_the_data_cannot_give_are_left_out(tmp_path):
    rng, lines = np.random.default_rng(0), ["label,probability,patient,outcome,source,reference_standard"]
    cameras = [("a,photograph", 900, 0.1), ("b,photograph", 800, 0.25), ("c,clinical", 300, 0.1)]
    for camera, count, chance in [*cameras, ("never flags,clinical", 50, 0), ("always flags,oct", 5, 1)]:
        for _ in range(count):
            outcome = "uncertain" if rng.random() < chance else ""
            lines.append(f"{rng.integers(2)},0.3,{len(lines)},{outcome},{camera}")
    odds = {one["factor"]: one["interval"] for one in evaluate(tmp_path, lines)["flagging_odds"]}
    assert [name for name in odds if not name.startswith("glaucoma")] == ["source: b against a"]
    assert 1 < odds["source: b against a"][0] < 3 < odds["source: b against a"][1]


def test_a_verdict_without_its_score_is_not_taken_for_ungradable(tmp_path):
    with pytest.raises(TableError, match=r"line 2: probability .* since the outcome is no_glaucoma"):
        evaluate(tmp_path, ["label,probability,patient,outcome", "1,,a,no_glaucoma"])


def test_a_threshold_in_percent_is_refused_rather_than_clearing_everyone(tmp_path):
    (tmp_path / "scores.csv").write_text("label,probability,threshold,patient\n1,0.9,38,a")
    with pytest.raises(TableError, match="line 2: threshold is '38'"):
        CliRunner().invoke(
            app,
            ["evaluate", str(tmp_path / "scores.csv"), "--predictions", "--out", str(tmp_path / "report")],
            catch_exceptions=False,
        )


def test_an_option_that_could_have_no_effect_is_refused(tmp_path):
    lines = ["label,probability,patient", "1,0.9,a"]
    with pytest.raises(ConfigError, match="--stability"):
        evaluate(tmp_path, lines, "--stability")
    with pytest.raises(TableError, match="in the external split"):
        evaluate(tmp_path, lines, "--split", "External")
    with pytest.raises(ConfigError, match="--threshold goes with --predictions"):
        CliRunner().invoke(app, ["evaluate", "photos.csv", "--threshold", "0.5"], catch_exceptions=False)


def test_outlines_are_scored_against_the_regions_of_a_mask(tmp_path):
    mask = np.zeros((400, 400), np.uint8)
    mask[100:300, 100:300], mask[150:250, 150:250] = 1, 2
    Image.fromarray(mask).save(tmp_path / "mask.png")
    lines = [f"a.jpg,1,{kind},{kind},mask.png,{kind}" for kind in ("disc", "disc+cup")]
    (tmp_path / "photos.csv").write_text("\n".join(["path,label,patient,source,mask,mask_kind", *lines]))
    whole_disc = ((100, 100), (300, 100), (300, 300), (100, 300))
    half_cup = ((150, 150), (250, 150), (250, 200), (150, 200))
    disc = Disc(x=200, y=200, diameter=200, outline=whole_disc, cup_outline=half_cup)
    finding = Finding(outcome=Outcome.NO_GLAUCOMA, model="", disc=disc, vcdr=0.25)
    disc_only, both = outlines([(row, finding) for row in read_photos(tmp_path / "photos.csv")])
    assert (disc_only["disc_found"], "cup_dice" in disc_only) == (1, False)
    scores = [both[name] for name in ("disc_dice", "cup_dice", "vcdr_error")]
    assert scores == pytest.approx([1, 2 / 3, 0.25], abs=0.02)


def rates(node):
    """Every rate in the results, with its interval."""
    names = {
        "flagged",
        "ungradable",
        "share",
        "sensitivity",
        "specificity",
        "ppv",
        "npv",
        "missed",
        "reviews",
        "human",
    }
    for name, value in node.items() if isinstance(node, dict) else enumerate(node):
        if isinstance(value, dict | list):
            yield from rates(value)
        elif name in names and value is not None:
            yield value, node[f"{name}_interval"]


def test_every_rate_has_an_interval_and_errors_are_named_by_case(tmp_path):
    lines = [
        f"{100 + n},{n % 2},{0.1 + 0.8 * (n % 2 != (n in (3, 8)))},p{n},{n % 2},model" for n in range(20)
    ]
    results = evaluate(tmp_path, ["Case,label,probability,patient,dr,selection", *lines], "--reader", "dr")
    found = list(rates(results))
    assert len(found) > 100
    assert all(low <= value <= high and low < high for value, (low, high) in found)
    # Wilson's, for 9 of 10.
    assert results["per"]["photograph"]["all"]["sensitivity_interval"] == pytest.approx(
        [0.5958, 0.9821], abs=1e-4
    )
    assert "With glaucoma, cleared: case 103." in results["said"]
    assert "Without glaucoma, referred: case 108." in results["said"]
    assert "selected 20 labelled photographs" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(("truth", "alike"), [(0.5, 0), (0.8, 0.5), (0.95, 1)])
def test_intervals_cover_the_truth_when_a_patients_photographs_are_alike(truth, alike):
    rng, covered = np.random.default_rng(0), []
    cases = pd.DataFrame({"patient": np.repeat(range(60), rng.integers(1, 7, 60))})
    for _ in range(600):
        own, patients = rng.random(len(cases)), rng.random(60)[cases.patient]
        happened = pd.Series(np.where(rng.random(len(cases)) < alike, patients, own) < truth)
        low, high = rate("it", cases, happened)["it_interval"]
        covered.append(low <= truth <= high)
    assert 0.92 < np.mean(covered) < 0.985


@pytest.mark.parametrize("rows", [["1,0.9,a"], ["0,0.1,a", "0,,b"], ["1,,a", "0,,b"], ["1,0.9,a", "0,0.1,a"]])
def test_a_table_with_next_to_nothing_in_it_gives_a_report(tmp_path, rows):
    results = evaluate(tmp_path, ["label,probability,patient", *rows])
    assert results["per"]["photograph"]["cases"] == len(rows)
    assert results["per"]["photograph"]["all"]["auroc_interval"] is None
