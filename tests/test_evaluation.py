import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from retigon_node.evaluation.metrics import weighted_auroc
from tests.rig.basics import run
from tests.rig.node import RETIGON


def evaluate(folder, lines, *options):
    (folder / "scores.csv").write_text("\n".join(lines))
    options = ("--predictions", "--threshold", "0.5", "--out", folder / "report.html", *options)
    run(RETIGON, "evaluate", folder / "scores.csv", *options)
    return json.loads((folder / "report.json").read_text(), parse_constant=pytest.fail)


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans(), st.integers(1, 4)), min_size=1))
def test_the_bootstraps_auroc_is_scikit_learns(cases):
    ranks, labels, weights = map(np.array, zip(*cases, (2, True, 1), (3, False, 1), strict=True))
    assert weighted_auroc(ranks, labels, weights) == pytest.approx(
        roc_auc_score(labels, ranks, sample_weight=weights)
    )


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
        lines.append(",".join(map(str, (*cells, int(reader)))))
    results = evaluate(tmp_path, lines, "--reader", "reader")
    [myopia] = [odds for odds in results["flagging_odds"] if odds["factor"].startswith("high_myopia: yes")]
    assert 1 < myopia["interval"][0] < 3 < myopia["interval"][1]
    for comparison in results["readers"]:
        assert comparison["interval"] == pytest.approx([0.15, 0.15], abs=0.06)
        assert comparison["interval"][0] < comparison["difference"] < comparison["interval"][1]
    assert len(results["readers"]) == 3
    low, high = results["per"]["photograph"]["all"]["auroc_interval"]
    assert 0.87 < low < 0.9 < high < 0.93
