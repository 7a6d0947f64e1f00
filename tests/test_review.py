"""The worklist's rules."""

import csv
import io
from concurrent.futures import ThreadPoolExecutor

import pytest

from retigon_node.errors import RefusedError
from retigon_node.evaluation.photos import read_photos
from retigon_node.findings import Outcome
from retigon_node.records import Decision
from retigon_node.services import corrections, holds, review, viewing
from retigon_node.store import reviews, search
from tests.rig.basics import wait_for
from tests.rig.node import PASSWORD
from tests.rig.photographs import blurred, content, photograph, predecessor_of

VISIT = {"StudyInstanceUID": "1.2.3"}


def uncertain(number=0, **attributes):
    return photograph(number, **VISIT | {"StationName": "UNSURE"} | attributes)


def claim(node, actor):
    return viewing.eye(node.acting(actor), 1, claim=True).holder


def sign_as_seen(node, actor, seen=(1,)):
    review.sign(
        node.acting(actor),
        1,
        review.Seen(seen, 0),
        Decision(verdict=Outcome.NO_GLAUCOMA, comment="", signer=actor),
    )


def test_one_item_and_one_signature_for_each_eye_of_a_visit(either):
    either.work(uncertain(0), uncertain(1), uncertain(2, ImageLaterality="R"))
    assert either.worklist() == [(1, "uncertain"), (3, "uncertain")]
    either.sign(2, Outcome.NO_GLAUCOMA)
    assert [either.case(n).result.outcome for n in (1, 2, 3)] == ["no_glaucoma", "no_glaucoma", "uncertain"]
    assert either.worklist() == [(3, "uncertain")]


@pytest.mark.parametrize("rare", [1, 100])
def test_lists_filter_and_page_whether_an_outcome_is_rare_or_common(either, monkeypatch, rare):
    monkeypatch.setattr(search, "RARE", rare)
    people = [("Roth^C", "L"), ("Roth^B", "R"), ("Berg^A", "R"), ("Roth^A", "R")]
    either.work(
        *(uncertain(n, PatientName=name, ImageLaterality=eye) for n, (name, eye) in enumerate(people))
    )
    either.work(photograph(4, PatientName="Roth^D"))
    with either.store.read() as db:
        assert search.by_name(db, "roth", None, 9, 0) == [1, 2, 4, 5]
        assert search.by_name(db, "roth", "uncertain", 9, 1) in ([2, 4], [2, 1])
        assert [item.case_id for item in reviews.worklist(db, limit=2, offset=1)] == [2, 3]
        assert reviews.matching(db, reviews.Wanted(text="roth", eye="R")) == [2, 4]


def test_unknown_eyes_are_never_taken_for_one(node):
    node.work(uncertain(0, ImageLaterality=""), uncertain(1, ImageLaterality=""))
    assert len(node.worklist()) == 2


def test_conflicting_verdicts_come_first(either):
    either.work(photograph(blurred(), PatientID="OTHER"), photograph(StationName="UNSURE"))
    either.work(photograph(**VISIT), photograph(1, StationName="SUSPECTS", **VISIT))
    assert either.worklist() == [(3, "conflict"), (2, "uncertain"), (1, "ungradable")]


def test_a_gradable_retake_closes_the_item(either):
    either.work(photograph(blurred(), **VISIT))
    assert either.worklist() == [(1, "ungradable")]
    either.work(photograph(**VISIT))
    assert either.worklist() == []


def test_a_decision_is_a_verified_report_that_cites_the_last_and_can_be_amended(either, pacs):
    either.work(uncertain())
    for verdict in (Outcome.GLAUCOMA_SUSPECTED, Outcome.NO_GLAUCOMA):
        either.deliver()
        either.sign(1, verdict, comment="Seen.")
        either.work()
    either.deliver()
    machine, signed, amended = pacs.objects("SR")
    assert (signed.VerificationFlag, signed.PreliminaryFlag) == ("VERIFIED", "FINAL")
    assert signed.VerifyingObserverSequence[0].VerifyingObserverName == "reviewer^Test"
    assert [predecessor_of(signed), predecessor_of(amended)] == [
        machine.SOPInstanceUID,
        signed.SOPInstanceUID,
    ]
    assert [content(report)["outcome"] for report in (signed, amended)] == ["suspected", "no_glaucoma"]
    assert len(pacs.objects("OT")) == 3


def test_signing_cancels_the_unsent_machine_results(either, pacs):
    either.work(uncertain())
    either.sign(1, Outcome.NO_GLAUCOMA)
    either.work()
    either.deliver()
    assert [report.VerificationFlag for report in pacs.objects("SR")] == ["VERIFIED"]


def test_a_claim_keeps_others_out_until_it_expires(either):
    either.work(uncertain())
    assert [claim(either, "ann"), claim(either, "bo")] == [None, "ann"]
    with pytest.raises(RefusedError, match="ann is reviewing"):
        sign_as_seen(either, "bo")
    either.sql("UPDATE reviews SET claim_until = 0")
    assert [claim(either, "bo"), claim(either, "ann")] == [None, "bo"]


def test_of_reviewers_signing_at_once_exactly_one_decides(either):
    either.work(uncertain())
    with ThreadPoolExecutor(6) as pool:
        errors = [attempt.exception() for attempt in [pool.submit(sign_as_seen, either, n) for n in "abcdef"]]
    assert sum(isinstance(error, RefusedError) for error in errors) == 5
    assert len(either.sql("SELECT id FROM decisions")) == 1


def test_nobody_signs_for_a_photograph_they_have_not_seen(node):
    node.work(uncertain(0), uncertain(1))
    with pytest.raises(RefusedError, match="photographs have changed"):
        sign_as_seen(node, "ann", seen=[1])


def test_nobody_signs_an_eye_whose_file_is_lost_until_it_is_sent_again(node):
    node.work(uncertain(0), second := uncertain(1))
    node.store.files.remove(node.case(2).case.file.path)
    with pytest.raises(RefusedError, match="file of case 2 is missing"):
        node.sign(1, Outcome.NO_GLAUCOMA)
    node.receive(second)
    node.sign(1, Outcome.NO_GLAUCOMA)
    assert node.worklist() == []


def test_of_reviewers_settling_a_hold_at_once_exactly_one_does(either):
    either.work(photograph(1, PatientID="A"), photograph(1, PatientID="B"))
    shown = {"seen": holds.doubt_of(either.case(2)), "whole_visit": False, "reason": ""}
    with ThreadPoolExecutor(len(holds.Settlement)) as pool:
        with either.store.write():  # They all line up behind this.
            tries = [pool.submit(holds.settle, either.acting(), 2, how, **shown) for how in holds.Settlement]
            wait_for(lambda: all(attempt.running() for attempt in tries))
        assert sum(bool(attempt.result().flag) for attempt in tries) == 1
    assert len(either.sql("SELECT DISTINCT action FROM events WHERE audited")) == 1


def test_a_picture_that_returns_is_not_settled_through_its_withdrawn_twin(node):
    node.work(photograph(1))
    corrections.withdraw(node.acting(), corrections.Target(case_id=1), "Misfiled.")
    node.work(photograph(1))
    assert holds.choices(node.case(2)) == ["withdraw_this", "confirm"]


def test_a_positive_stays_on_the_referral_list_until_something_is_recorded(either):
    either.work(photograph(StationName="SUSPECTS"), uncertain(), photograph(StationName="SUSPECTS"))
    either.sign(2, Outcome.GLAUCOMA_SUSPECTED)
    either.sign(3, Outcome.NO_GLAUCOMA)
    either.cli("review", "referred", "1", "Booked")
    assert [entry["case"] for entry in either.json("review", "referrals")] == [2]


def test_status_raises_what_has_waited_too_long(node):
    node.work(photograph(StationName="SUSPECTS"), uncertain())
    assert not any("overdue" in problem for problem in node.status()["problems"])
    for table in ("reviews", "referrals"):
        node.sql(f"UPDATE {table} SET opened_at = opened_at - 8 * 86400")
    assert sum("overdue" in problem for problem in node.status()["problems"]) == 2


def test_withdrawing_supersedes_closes_the_review_and_lists_the_uids(either, pacs):
    either.work(source := uncertain())
    either.deliver()
    remove = {
        entry["uid"] for entry in either.json("cases", "withdraw", "1", "--reason", "Wrong eye")["remove"]
    }
    assert remove == {found.SOPInstanceUID for found in (source, *pacs.objects())}
    either.work()
    either.deliver()
    first, last = pacs.objects("SR")
    assert (content(last)["outcome"], predecessor_of(last)) == ("withdrawn", first.SOPInstanceUID)
    assert either.worklist() == []


def test_an_audited_case_is_blind_and_its_export_is_marked_random(node, tmp_path):
    node.work(uncertain())
    node.configure(review={"audit_share": 1})
    node.work(photograph())
    assert (node.worklist()[1], node.case(2).is_blind) == ((2, "audit"), True)
    node.add_user("ann")
    node.cli("review", "sign", "2", "no_glaucoma", "--user", "ann", input="wrong\n", code=1)
    node.cli("review", "sign", "2", "no_glaucoma", "--user", "ann", input=f"{PASSWORD}\n")
    node.sign(1, Outcome.GLAUCOMA_SUSPECTED)
    assert not node.case(2).is_blind
    node.cli("review", "export", "--out", table := tmp_path / "decisions.csv")
    rows = read_photos(table)
    assert [(row.label, row.chosen_by_model, row.path.is_file()) for row in rows] == [
        (True, True, True),
        (False, False, True),
    ]
    node.cli("evaluate", table, "--out", tmp_path / "report.html")
    assert "no fair sample" in node.cli("calibrate", table, "--out", tmp_path / "bundle", code=2).stderr
    assert {"signed", "exported", "login failed"} <= {entry["action"] for entry in node.json("audit")}
    assert "signed" in node.cli("audit", "--user", "Ann").stdout


@pytest.mark.filterwarnings("ignore:Found unknown escape")
def test_an_export_is_pseudonymised_and_a_name_stays_text(node):
    node.work(source := photograph(PatientName="+SUM(1)\n\x1b[31m[b]%s", PatientID="SECRET"))
    plain = node.cli("cases", "export").stdout
    assert not any(value in plain for value in ("SECRET", "SUM", source.StudyInstanceUID))
    [row] = csv.DictReader(io.StringIO(node.cli("cases", "export", "--identified").stdout))
    assert row["patient_name"] == "'+SUM(1)  [31m[b]%s"
    assert "+SUM(1)  [31m[b]%s" in node.cli("cases", "show", "1").stdout
