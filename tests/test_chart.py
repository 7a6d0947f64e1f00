"""Corrections, holds and outages, by what the PACS ends up holding."""

import os
import pty
import subprocess
from types import SimpleNamespace

import pytest
from PIL import Image
from pydicom.uid import generate_uid

from retigon_node.chart.copies import UID_REUSED, Hold
from retigon_node.errors import RefusedError
from retigon_node.findings import Eye, Outcome
from retigon_node.services import corrections, referrals, requeue
from retigon_node.services.corrections import Target
from retigon_node.services.reconcile import changed
from retigon_node.services.running import Running
from retigon_node.store import health, leases, queue
from retigon_node.store.tables.chart import Priority
from tests.rig.basics import run, tool
from tests.rig.node import RETIGON
from tests.rig.pacs import Pacs, standing
from tests.rig.photographs import (
    blurred,
    content,
    jpeg,
    photograph,
    predecessors_of,
    read,
    saved,
    shot,
    transcoded,
)
from tests.rig.visits import finding

SUSPECTED, CLEAR = Outcome.GLAUCOMA_SUSPECTED, Outcome.NO_GLAUCOMA
VISIT, POSITIVE = {"StudyInstanceUID": "1.2.3"}, {"StationName": "SUSPECTS"}


@pytest.fixture
def with_pdf(node, pacs, monkeypatch):
    """Each PDF is left as its HTML."""
    monkeypatch.setattr("retigon_node.reports.summary.render_pdf", str.encode)
    node.configure(destinations=[pacs.destination(send=["sr", "pdf"])])
    return node


def said(pacs):
    return [content(report)["outcome"] for report in standing(pacs.objects("SR"))]


def summary(pacs):
    [page] = standing(pacs.objects("DOC"))
    return page.EncapsulatedDocument.decode().partition("<h2>")[2].partition("</h2>")[0]


def try_once(node):
    node.work()
    node.sql("UPDATE deliveries SET not_before = 0")
    node.couriers[0].send_due()


def not_an_eye():
    return photograph(
        jpeg(Image.linear_gradient("L").convert("RGB")),
        SOPClassUID="1.2.840.10008.5.1.4.1.1.7",
        Modality="US",
        **VISIT,
    )


@pytest.mark.parametrize("answer", ["busy", "lost"])
def test_after_amendments_during_an_outage_one_report_stands(either, pacs, answer):
    either.configure(destinations=[pacs.destination(send=["sr"])])
    either.work(photograph())
    either.sign(1, SUSPECTED)
    either.settle()

    def store_then_abort(event):
        pacs.stored.append(pacs.offered[-1])
        event.assoc.abort()

    pacs.answer = store_then_abort if answer == "lost" else lambda _: 0xA700
    for verdict in (CLEAR, Outcome.UNGRADABLE):
        either.sign(1, verdict)
        try_once(either)
    pacs.answer = lambda _: 0
    either.settle()
    assert said(pacs) == ["ungradable"]
    *earlier, last = {report.SOPInstanceUID: report for report in pacs.objects()}.values()
    assert predecessors_of(last) == [report.SOPInstanceUID for report in earlier]


def test_the_summary_follows_a_signature_through_an_outage_and_a_reanalysis(with_pdf, pacs):
    with_pdf.work(photograph(**VISIT), not_an_eye())
    with_pdf.settle()
    pacs.answer = lambda _: 0xA700
    with_pdf.sign(1, SUSPECTED)
    with_pdf.sql("UPDATE changes SET not_before = 0")
    try_once(with_pdf)
    list(requeue.reanalyse(with_pdf.acting(), [2]))
    pacs.answer = lambda _: 0
    with_pdf.settle()
    assert (with_pdf.case(2).place, summary(pacs)) == ("declined", "Refer")


def test_withdrawing_a_silent_case_does_not_stop_its_visits_summary(with_pdf, pacs):
    with_pdf.work(photograph(**VISIT), silent=True)
    with_pdf.work(photograph(ImageLaterality="R", **VISIT))
    corrections.withdraw(with_pdf.acting(), Target(case_id=1), "")
    with_pdf.settle()
    assert (summary(pacs), said(pacs)) == ("Routine recall", ["no_glaucoma"])


def test_a_summary_that_cannot_be_built_fails_alone_and_visibly(with_pdf, pacs, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("retigon_node.reports.summary.render_pdf", lambda _: 1 / 0)
        with_pdf.work(photograph())
        for _ in range(leases.MAX_ATTEMPTS):
            with_pdf.settle()
    assert (said(pacs), pacs.objects("DOC")) == (["no_glaucoma"], [])
    assert "pdf not built" in with_pdf.json("cases", "show", "1")["error"]
    assert [row["changed"] for row in with_pdf.json("requeue", "--failed")] == [True]
    with_pdf.settle()
    assert summary(pacs) == "Routine recall"


@pytest.mark.parametrize("then", ["amend back", "sign", "the right photograph"])
def test_a_finding_newer_than_the_note_is_listed(node, then):
    node.work(photograph(**VISIT, **POSITIVE))
    referrals.record_referral(node.acting(), 1, "Rang.")
    list(requeue.reanalyse(node.acting(), [1]))
    node.work()
    assert node.referrals() == []
    if then == "the right photograph":
        corrections.withdraw(node.acting(), Target(case_id=1), "")
        node.work(photograph(**VISIT, **POSITIVE))
    for verdict in {"amend back": [CLEAR, SUSPECTED], "sign": [SUSPECTED]}.get(then, ()):
        node.sign(1, verdict)
    assert node.referrals() == [2 if then == "the right photograph" else 1]


def recompressed_by_dcmtk(dataset, folder):
    run(tool("dcmcjpeg"), "+eb", saved(transcoded(dataset), folder / "plain.dcm"), folder / "lossy.dcm")
    return read((folder / "lossy.dcm").read_bytes())


@pytest.mark.parametrize(
    ("first", "second", "hold"),
    [
        ({}, "recompressed", Hold.OTHER_PATIENT),
        ({}, {"ImageLaterality": "R"}, Hold.OTHER_EYE),
        ({"PatientID": ""}, {"PatientID": "", "PatientName": "Other^Name"}, Hold.OTHER_PATIENT),
        ({"PatientID": "0"}, {"PatientID": "0", "PatientName": "Other^Name"}, Hold.OTHER_PATIENT),
        (
            {"SOPInstanceUID": "1.9"},
            {"SOPInstanceUID": "1.9", "PatientID": "B", "stream": 8},
            Hold.UID_RETURNED,
        ),
    ],
    ids=["recompressed", "eye", "no ID", "ID 0", "UID"],
)
def test_a_repeated_picture_or_uid_is_held_until_a_person_says(node, pacs, tmp_path, first, second, hold):
    source = photograph(shot(7), **POSITIVE, **first)
    if second == "recompressed":
        copy = recompressed_by_dcmtk(source, tmp_path)
        copy.PatientID = "CORRECTED"
    else:
        copy = photograph(**{"stream": shot(7)} | POSITIVE | second)
    node.work(source, copy)
    node.settle()
    assert (node.case(2).hold, node.worklist(), node.referrals()) == (hold, [(2, "hold")], [1])
    assert len(pacs.stored) == 2
    with pytest.raises(RefusedError, match="held"):
        node.sign(2, CLEAR)
    corrections.confirm(node.acting(), [2])
    node.settle()
    assert (said(pacs), node.worklist(), node.referrals()) == (["suspected"] * 2, [], [1, 2])


def test_withdrawing_the_misfiled_visit_releases_the_right_one_and_a_clinicians_doubt_follows(node, pacs):
    node.work(photograph(7, **VISIT))
    node.sign(1, SUSPECTED)
    node.work(photograph(7, PatientID="RIGHT"))
    [held] = node.json("cases", "list", "--flagged")
    assert (held["id"], held["held"], held["twin"]) == (2, True, 1)
    node.cli("cases", "withdraw", "--study", "1.2.3")
    node.settle()
    assert (node.case(2).place, node.worklist()) == ("chart", [(2, "conflict")])


def test_a_side_that_contradicts_the_header_holds_the_verdict(node, pacs, monkeypatch):
    monkeypatch.setattr(
        "retigon_node.worker.loop.grade", lambda *_: [finding(SUSPECTED, eye_likely=Eye.LEFT)]
    )
    node.work(photograph(ImageLaterality="R"), photograph(ImageLaterality=""))
    node.settle()
    assert (node.case(1).hold, node.case(2).case.header.eye, len(said(pacs))) == (
        Hold.WRONG_SIDE,
        "unknown",
        1,
    )


def test_a_uid_reused_for_another_picture_is_graded_and_flagged(node, pacs):
    uids = {"SOPInstanceUID": "1.9"} | VISIT
    node.work(photograph(**uids), photograph(**uids))
    node.settle()
    assert (node.case(1).flag, node.case(2).flag, len(said(pacs))) == (None, UID_REUSED, 2)
    node.sign(2, CLEAR)
    assert node.case(2).flag == UID_REUSED
    node.cli("cases", "acknowledge", "2")
    assert node.json("cases", "list", "--flagged") == []


def test_signing_an_eye_leaves_its_held_photograph_held(node):
    node.work(photograph(7, PatientID="A"), photograph(7, **VISIT), photograph(StationName="UNSURE", **VISIT))
    node.sign(3, CLEAR)
    assert (node.case(2).place, node.case(2).signature, node.worklist()) == ("held", None, [(2, "hold")])


def test_a_withdrawal_says_whom_it_concerns_and_can_be_undone(node, pacs):
    node.work(photograph(PatientName="Roth^Anna"))
    node.sign(1, SUSPECTED)
    node.settle()
    assert "Roth, Anna, ID DEMO-1" in node.cli("cases", "withdraw", "1").stdout
    node.settle()
    assert (said(pacs), node.referrals()) == (["withdrawn"], [])
    assert "Roth, Anna" in node.cli("cases", "restore", "1").stdout
    node.settle()
    [report] = standing(pacs.objects("SR"))
    assert (content(report)["outcome"], report.VerificationFlag, node.referrals()) == (
        "suspected",
        "VERIFIED",
        [1],
    )


def test_a_terminal_asks_before_withdrawing(node):
    node.work(photograph(PatientName="Roth^Anna"))
    ours, theirs = pty.openpty()
    os.write(ours, b"n\n")
    command = [RETIGON, "--config", node.config, "cases", "withdraw", "1"]
    assert subprocess.run(command, stdin=theirs, stdout=theirs, stderr=theirs, check=False).returncode == 1
    assert "Roth, Anna" in os.read(ours, 4000).decode()
    os.close(ours)
    os.close(theirs)
    assert node.case(1).place == "chart"


def test_a_visit_is_withdrawn_whole_with_a_rejection_note(with_pdf, pacs):
    with_pdf.configure(destinations=[pacs.destination(send=["sr", "pdf", "rejection"])])
    with_pdf.work(photograph(**VISIT), photograph(ImageLaterality="R", **VISIT))
    with_pdf.settle()
    results = {one.SOPInstanceUID for one in pacs.objects()}
    corrections.withdraw(with_pdf.acting(), Target(study_uid="1.2.3"), "Misfiled.")
    with_pdf.work(photograph(**VISIT))
    with_pdf.settle()
    entries = (entry for note in pacs.objects("KO") for entry in note.ContentSequence)
    assert {entry.ReferencedSOPSequence[0].ReferencedSOPInstanceUID for entry in entries} == results
    assert (said(pacs), with_pdf.case(3).hold) == (["withdrawn"] * 2, Hold.VISIT_WITHDRAWN)
    assert "ithdrawn" in summary(pacs)
    corrections.restore(with_pdf.acting(), Target(study_uid="1.2.3"))
    with_pdf.settle()
    assert (said(pacs), summary(pacs)) == (["no_glaucoma"] * 3, "Routine recall")


def test_a_later_summary_stops_showing_a_visit_that_was_withdrawn(with_pdf, pacs):
    def later_summary():
        with_pdf.settle()
        [page] = [one for one in standing(pacs.objects("DOC")) if one.StudyInstanceUID == "1.2.3"]
        return page.EncapsulatedDocument.decode()

    with_pdf.work(photograph(StudyDate="20260101", **POSITIVE), photograph(**VISIT))
    assert "Previous visit" in later_summary()
    corrections.withdraw(with_pdf.acting(), Target(case_id=1), "")
    assert "Previous visit" not in later_summary()


def test_a_study_whose_accession_was_edited_takes_the_place_of_the_old_with_its_late_copies(node, pacs):
    node.work(photograph(7, **POSITIVE))
    node.settle()
    node.work(edited := photograph(7, AccessionNumber="A2", **POSITIVE))
    node.settle()
    assert (said(pacs), node.referrals()) == (["suspected"], [2])
    for report in pacs.objects("SR"):
        report.StudyInstanceUID, report.SOPInstanceUID = edited.StudyInstanceUID, f"{report.SOPInstanceUID}.1"
        node.receive(report)
        node.settle()
    first, second, last = pacs.objects("SR")
    assert predecessors_of(last) == [second.SOPInstanceUID, f"{first.SOPInstanceUID}.1"]


def test_the_later_arrival_is_held_even_if_it_is_decoded_first(node):
    source = photograph(7)
    copy = transcoded(photograph(7, PatientID="OTHER"))
    node.receive(source, copy)
    with node.store.write() as db:
        jobs = queue.claim(db, "worker", 2)
    node.worker.decoders = SimpleNamespace(map=map)
    node.worker._grade(jobs[::-1])
    assert [node.case(number).place for number in (1, 2)] == ["chart", "held"]


def test_a_study_with_no_patient_id_is_withdrawn_whole(node):
    node.work(*(photograph(PatientID="", ImageLaterality=eye, **VISIT) for eye in "LR"))
    corrections.withdraw(node.acting(), Target(study_uid="1.2.3"), "")
    assert [node.case(number).place for number in (1, 2)] == ["withdrawn"] * 2


def test_undoing_a_visits_withdrawal_leaves_an_earlier_one_alone(node):
    node.work(photograph(**VISIT), photograph(**VISIT))
    corrections.withdraw(node.acting(), Target(case_id=1), "")
    corrections.withdraw(node.acting(), Target(study_uid="1.2.3"), "")
    corrections.restore(node.acting(), Target(study_uid="1.2.3"))
    assert [node.case(number).place for number in (1, 2)] == ["withdrawn", "chart"]


def test_a_withdrawn_picture_that_returns_to_the_same_chart_is_held(node):
    node.work(photograph(7))
    corrections.withdraw(node.acting(), Target(case_id=1), "")
    node.work(photograph(7, PatientName="Edited^Name"))
    assert node.case(2).hold is Hold.WITHDRAWN_BEFORE


def test_a_renamed_destination_that_was_served_before_the_redirect_ends_with_one_report(node, pacs):
    node.work(photograph())
    node.settle()
    node.configure(destinations=[pacs.destination(name="renamed")])
    node.sign(1, SUSPECTED)
    node.settle()
    node.cli("destinations", "redirect", "pacs", "renamed")
    node.settle()
    assert said(pacs) == ["suspected"]


def test_a_withdrawal_follows_a_change_of_class_and_of_send(node, pacs):
    node.work(photograph())
    node.settle()
    node.configure(destinations=[pacs.destination(send=["sr"], sr_class="enhanced")])
    corrections.withdraw(node.acting(), Target(case_id=1), "")
    node.settle()
    assert (said(pacs), pacs.objects("SR")[-1].SOPClassUID.name) == (["withdrawn"], "Enhanced SR Storage")
    assert pacs.objects("OT")[-1].SeriesDescription.endswith("WITHDRAWN")


def test_no_new_automatic_result_leaves_in_shadow(node, pacs):
    node.work(photograph(7), photograph(7, PatientID="HELD"))
    node.settle()
    node.receive(photograph())
    node.configure(shadow=True)
    list(requeue.reanalyse(node.acting(), [1]))
    corrections.confirm(node.acting(), [2])
    node.settle()
    assert len(pacs.objects("SR")) == 1
    assert [row["id"] for row in node.json("release", "--all")] == [1, 2, 3]
    node.settle()
    assert (len(pacs.objects("SR")), len(said(pacs))) == (4, 3)


def test_the_second_encoding_of_a_silent_photograph_makes_it_live(node, pacs):
    second = transcoded(first := photograph(**POSITIVE))
    node.work(first, second, silent=True)
    node.work(second)
    node.settle()
    assert (said(pacs), node.referrals()) == (["suspected"], [1])


def test_history_is_published_only_when_asked_for_by_name(node):
    node.work(
        photograph(StudyDate="20190301"),
        photograph(StudyDate="20210301"),
        silent=True,
        priority=Priority.BULK,
    )
    node.work(photograph(StudyDate="20210301"), silent=True)
    assert [row["id"] for row in node.json("requeue", "--since", "30d", "--reanalyze", "--dry-run")] == [3]
    assert [row["id"] for row in node.json("release", "--since", "1d")] == [3]
    assert [row["id"] for row in node.json("release", "--visited-since", "2020-01-01")] == [2]


def test_a_signature_certifies_nothing_about_a_blurred_photographs_quality(node, pacs):
    node.work(photograph(blurred(), **VISIT), photograph(**VISIT))
    node.sign(2, CLEAR)
    node.settle()
    image_quality = "111101"
    assert [(r.VerificationFlag, image_quality in content(r)) for r in pacs.objects("SR")] == [
        ("VERIFIED", False)
    ] * 2


def test_a_retake_counts_after_a_signed_ungradable(with_pdf, pacs):
    with_pdf.work(photograph(blurred(), **VISIT))
    with_pdf.sign(1, Outcome.UNGRADABLE)
    with_pdf.work(photograph(**VISIT, **POSITIVE))
    with_pdf.settle()
    assert (summary(pacs), with_pdf.worklist(), with_pdf.referrals()) == ("Refer", [(2, "conflict")], [2])


def test_a_retake_in_another_study_that_day_closes_the_item_for_as_long_as_it_stands(either):
    either.work(photograph(blurred()), photograph(StudyDate="20270103"), photograph(ImageLaterality="R"))
    assert either.worklist() == [(1, "ungradable")]
    either.work(photograph())
    assert either.worklist() == []
    corrections.withdraw(either.acting(), Target(case_id=4), "")
    assert either.worklist() == [(1, "ungradable")]


def test_our_own_objects_forwarded_back_are_acknowledged_and_dropped(with_pdf, pacs):
    with_pdf.configure(destinations=[pacs.destination(send=["sr", "image", "pdf", "original"])])
    with_pdf.listen().work(photograph())
    with_pdf.settle()
    assert with_pdf.send(*pacs.objects()) == [0] * 4
    with_pdf.settle()
    assert (len(with_pdf.sql("SELECT id FROM cases")), len(pacs.stored)) == (1, 4)


@pytest.mark.parametrize("first", ["photograph", "reports"])
def test_reports_that_a_restore_lost_are_replaced_in_either_order(with_pdf, new_node, pacs, first):
    lost = new_node(destinations=[pacs.destination(send=["sr", "pdf"])])
    lost.work(source := photograph())
    lost.settle()
    arrivals = [[source], pacs.objects()]
    for objects in arrivals if first == "photograph" else reversed(arrivals):
        with_pdf.receive(*objects)
        with_pdf.settle()
    assert sorted(one.Modality for one in standing(pacs.objects())) == ["DOC", "SR"]

    sent = len(pacs.stored)
    for renumbered in standing(pacs.objects()):
        renumbered.SOPInstanceUID = renumbered.file_meta.MediaStorageSOPInstanceUID = generate_uid()
        with_pdf.receive(renumbered)
    with with_pdf.store.write() as db:
        changed(db, with_pdf.settings, [1], "test")
    with_pdf.settle()
    assert len(pacs.stored) == sent, "an archive that renumbers everything must not cause a loop"


@pytest.mark.parametrize("command", ["discard", "redirect"])
def test_what_waits_for_a_removed_destination_is_discarded_or_redirected(either, pacs, running, command):
    either.work(photograph())
    either.deliver()
    either.work(photograph())
    with pytest.raises(AssertionError, match="still in the configuration"):
        either.cli("destinations", "discard", "pacs")
    with either.store.write() as db:
        health.beat(db, "courier", "delivery", None, Running.of(either.settings).model_dump(mode="json"))
    other = running(Pacs())
    either.configure(destinations=[other.destination(name="new")])
    arguments = ["destinations", command, "pacs", *(["new"] if command == "redirect" else [])]
    assert "still sends to pacs" in either.cli(*arguments, code=1).stderr
    either.sql("DELETE FROM processes")
    either.cli(*arguments)
    either.settle()
    assert [to["name"] for to in either.status()["destinations"]] == ["new"]
    assert len(other.stored) == (2 if command == "redirect" else 0)
    either.sign(1, SUSPECTED)
    either.settle()
    cited = [pacs.objects("SR")[0].SOPInstanceUID] if command == "redirect" else []
    assert predecessors_of(other.objects("SR")[-1]) == cited
