"""What people are shown of a result: its words, the bar, the picture and the PDF."""

import itertools
import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from retigon_node.chart.standing import Recommendation
from retigon_node.findings import Eye, Outcome, Saliency
from retigon_node.records import Result
from retigon_node.reports import panels, picture, score, wording
from retigon_node.reports.document import Site
from retigon_node.reports.summary import visit_summary
from retigon_node.reports.visit import advised
from retigon_node.settings.advice import Advice
from tests.rig.basics import run, tool
from tests.rig.photographs import read
from tests.rig.visits import HEADER, case, decision, finding, photo, stands, visit

SUSPECTED, CLEAR = Outcome.GLAUCOMA_SUSPECTED, Outcome.NO_GLAUCOMA
UNCERTAIN, UNGRADABLE = Outcome.UNCERTAIN, Outcome.UNGRADABLE
SITE = Site("2.25.1", "North Clinic")
FROM_FIRST_RELEASE = finding(CLEAR, band=None, saliency=Saliency(side=400, heat=tuple(range(100))))
DECISIONS = [
    decision(verdict, urgent=urgent, other_finding=other)
    for verdict, urgent, other in itertools.product(
        (SUSPECTED, CLEAR, UNGRADABLE), (False, True), ("", "Drusen")
    )
]
RESULTS = [
    *(Result(finding(outcome)) for outcome in (SUSPECTED, CLEAR, UNCERTAIN, UNGRADABLE)),
    *(Result(finding(UNGRADABLE), one) for one in (*DECISIONS, decision(None))),
    Result(FROM_FIRST_RELEASE),
    Result(None),
]


def test_every_result_has_plain_words_and_a_picture():
    for result in RESULTS:
        said = wording.sentence(result, HEADER)
        assert said.isascii()
        assert not any(word in said.lower() for word in ("probability", "entropy", "uncertainty", "none"))
        signed = result.decision and result.outcome
        assert not (signed and "this photograph" in said)
        assert ("urgently" in said) is bool(result.refers and result.decision and result.decision.urgent)
        assert ("Drusen" in said) is bool(result.decision and result.decision.other_finding)
        assert ("WITHDRAWN" in wording.series_description("report", result, HEADER)) is (not result.outcome)
        assert picture.draw(result, None, photo()).any()


def test_the_headline_stands_clear_of_a_viewers_controls():
    drawn = picture.draw(Result(finding(SUSPECTED)), HEADER, photo())
    rows = np.flatnonzero((drawn[:, 0] == picture.BANDS[SUSPECTED][1]).all(axis=1)) / len(drawn)
    assert 0.3 < rows.min() < rows.max() < 0.8


shares = st.integers(0, 10_000).map(lambda number: number / 10_000)


@given(shares, st.lists(shares, min_size=2, max_size=2).map(sorted))
def test_the_marker_lies_in_the_scores_band(probability, band):
    low, high = band
    drawn = score.bar(finding(CLEAR, probability=probability, band=(low, high)))
    assert drawn.bands[0].start == 0
    assert drawn.bands[-1].end == pytest.approx(1)
    if probability not in band:
        expected = "no signs" if probability < low else "review" if probability < high else "refer"
        assert [one.name for one in drawn.bands if one.start <= drawn.marker <= one.end + 1e-9] == [expected]


def test_an_analysis_without_its_review_band_has_the_other_two():
    assert [band.name for band in score.bar(FROM_FIRST_RELEASE).bands] == ["no signs", "refer"]
    assert score.svg(finding(UNGRADABLE)) == ""


def redness(evidence, angle=0.0):
    tint = panels.heat_map(Saliency(side=400, evidence=tuple(evidence), angle=angle), 120).astype(int)
    return tint[..., 0] - tint[..., 2]


def test_saliency_has_one_signed_scale():
    strengths = [redness([value] * 144)[60, 60] for value in (-100, -10, 0, 10, 100)]
    assert strengths == sorted(strengths)
    assert strengths[2] == 0
    assert strengths[3] == pytest.approx(strengths[4] / 10, abs=2)
    assert redness([-100, -20] * 72).max() <= 0


def test_saliency_is_turned_as_its_crop_was():
    top = [100] * 24 + [0] * 120
    assert redness(top)[5, 60] > 200
    assert redness(top, math.pi / 2)[60, 115] > 200
    assert redness(top, math.pi / 2)[60, 5] == 0


@pytest.mark.parametrize(
    ("cases", "words"),
    [
        ([(Eye.RIGHT, CLEAR), (Eye.LEFT, CLEAR)], "Routine recall. Back in 24 months."),
        ([(Eye.LEFT, CLEAR)], "Routine recall. Back in 24 months. The right eye was not assessed."),
        ([(Eye.RIGHT, SUSPECTED), (Eye.LEFT, UNGRADABLE)], "Refer. Go. The left eye was not assessed."),
        ([(Eye.LEFT, UNGRADABLE)], "Retake. Again. Neither eye was assessed."),
        (
            [(Eye.LEFT, CLEAR), (Eye.UNKNOWN, CLEAR)],
            "Routine recall. Back in 24 months. "
            "The right eye may not have been assessed: a photograph names no side.",
        ),
    ],
)
def test_a_visit_has_one_recommendation_in_the_sites_words(cases, words):
    advice = Advice(
        recall_months=24, routine_recall="Back in\n {months} months.", refer="Go.", retake="Again."
    )
    assert str(advised(stands(*(case(n, *one) for n, one in enumerate(cases, 1))), advice)) == words


def test_the_manual_gives_the_default_advice():
    page = (Path(__file__).parent.parent / "docs/results.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \|.*\| (.*\.) \|$", page.partition("## The score")[0], re.MULTILINE)
    assert rows == [(name, getattr(Advice(), name)) for name in Recommendation]


def test_a_mistyped_placeholder_is_refused():
    with pytest.raises(ValidationError, match="only placeholder"):
        Advice(routine_recall="In {month} months.")


@pytest.fixture
def pages(tmp_path):
    def extract(content):
        (tmp_path / "visit.pdf").write_bytes(
            read(visit_summary(content, SITE, Advice()).data).EncapsulatedDocument
        )
        text = run(tool("pdftotext", "poppler-utils"), "-raw", tmp_path / "visit.pdf", "-").stdout
        return [" ".join(page.split()) for page in text.split("\f")[:-1]]

    return extract


@pytest.mark.parametrize("name", ["山田 太郎", "Иванов", "<script>%s</script>"])
def test_the_pdf_can_be_handed_to_a_family_doctor(pages, name):
    header, earlier = (
        replace(HEADER, patient_name=name),
        replace(HEADER, study_date="20260105", station="OLD"),
    )
    signed = decision(CLEAR, comment="Healthy rim", other_finding="Drusen")
    [page] = pages(
        visit(
            case(1, Eye.RIGHT, SUSPECTED, header),
            case(2, Eye.LEFT, UNGRADABLE, header, signature=signed),
            case(3, Eye.LEFT, UNCERTAIN, header, signature=signed),
            previous=stands(case(4, Eye.RIGHT, CLEAR, earlier)),
        )
    )
    assert page.startswith("Glaucoma screening: visit summary Refer Arrange")
    for expected in (
        name,
        "Score 0.87 ",
        "no signs review refer",
        "Signed by Reader, Cara",
        "Other finding: Drusen. Comment: Healthy rim.",
        "of 2 photographs",
        "larger in the right eye, by 0.12",
        "Previous visit, 2026-01-05",
        "with another camera",
        "Camera: ROOM2 / CR-2",
    ):
        assert expected.replace(" ", "") in page.replace(" ", "")
    assert [page.count(caption) for caption in ("Optic disc", "Disc and cup", "Disc at the previous")] == [
        2,
        2,
        1,
    ]


def test_a_later_positive_leads_and_the_signature_is_still_told(pages):
    [page] = pages(visit(case(1, Eye.LEFT, CLEAR, signature=decision(CLEAR)), case(2, Eye.LEFT, SUSPECTED)))
    assert "Left eye Glaucoma suspected" in page
    assert "a clinician decided: No signs of glaucoma." in page


def test_a_withdrawn_pdf_holds_no_result(pages):
    [page] = pages(visit(case(1, Eye.RIGHT, SUSPECTED), withdrawn=True))
    assert "Result withdrawn" in page
    assert not any(word in page for word in ("suspected", "Refer ", "Score", "Optic disc"))


def test_endless_text_and_frames_make_a_short_pdf(pages):
    endless = dict.fromkeys(
        ("patient_name", "patient_id", "issuer", "referring_physician", "station"), "W" * 10_000
    )
    cases = [
        case(n, Eye.UNKNOWN, SUSPECTED if n == 90 else CLEAR, replace(HEADER, **endless))
        for n in range(1, 131)
    ]
    [page] = pages(visit(*cases, photo=lambda case: None))
    assert "Glaucoma suspected" in page
    assert "Not shown: 127 photographs" in page
