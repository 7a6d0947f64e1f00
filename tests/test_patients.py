"""Merging, splitting, correcting and erasing patients, and retention."""

import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import pytest

from retigon_node.chart.copies import Hold
from retigon_node.daemon import periodic
from retigon_node.errors import ConfigError, RefusedError
from retigon_node.findings import Outcome
from retigon_node.services import forgetting, patients, referrals
from retigon_node.services.patients import Naming
from retigon_node.store.tables import metadata
from retigon_node.store.tables.chart import Priority
from tests.rig.basics import free_port, wait_for
from tests.rig.pacs import standing
from tests.rig.photographs import content, photograph, shot, transcoded
from tests.test_upgrade import FIRST_FORMAT

POSITIVE = {"StationName": "SUSPECTS"}
ANNA = {"PatientID": "Z4711", "PatientName": "Quellmalz^Anna", "PatientBirthDate": "19600412"}


def told(reports):
    return [(one.PatientID, content(one)["outcome"], one.VerificationFlag) for one in standing(reports)]


def merge(node, old, into):
    patients.merge(node.acting(), Naming(old), Naming(into))
    node.settle()


def test_a_signature_survives_a_correction_in_orthanc_and_amendments_during_its_outage(
    new_node, orthanc, cameras, tmp_path
):
    node = new_node(destinations=[orthanc.destination(send=["sr"])], cameras=cameras)
    node.configure(senders=[{"ae_title": "PACS", "host": "127.0.0.1"}])
    manual = (Path(__file__).parent.parent / "docs/corrections.md").read_text()
    (script := tmp_path / "forward.lua").write_text(manual.partition("```lua")[2].partition("```")[0])
    orthanc.configuration |= {
        "LuaScripts": [str(script)],
        "DicomModalities": {"retigon": ["RETIGON", "127.0.0.1", node.port]},
    }
    orthanc.stop()
    orthanc.start()
    node.start("listener", "worker", "delivery")

    def reports(patient_id, count):
        return wait_for(
            lambda: len(found := orthanc.objects(Modality="SR", PatientID=patient_id)) == count and found
        )

    orthanc.put(photograph(**ANNA, **POSITIVE))
    reports("Z4711", 1)
    node.sign(1, Outcome.NO_GLAUCOMA)
    before = reports("Z4711", 2)
    # Orthanc gives every object a new UID, the node's own reports included.
    [patient] = orthanc.call("GET", "/patients").json()
    orthanc.call(
        "POST", f"/patients/{patient}/modify", json={"Replace": {"PatientID": "Z4712"}, "Force": True}
    )
    wait_for(lambda: len(node.sql("SELECT id FROM strays")) == 2)
    wait_for(lambda: node.worklist() == [(2, "hold")])
    assert (len(node.sql("SELECT id FROM cases")), node.referrals()) == (2, [])

    node.cli("patients", "merge", "Z4711", "Z4712")
    assert told(reports("Z4712", 3)) == [("Z4712", "no_glaucoma", "VERIFIED")]
    orthanc.stop()
    for verdict in (Outcome.UNGRADABLE, Outcome.GLAUCOMA_SUSPECTED):
        node.sign(2, verdict)
        wait_for(lambda: not node.sql("SELECT id FROM changes"))
    orthanc.start()
    assert told(before + reports("Z4712", 4)) == [("Z4712", "suspected", "VERIFIED")]
    assert (node.referrals(), node.worklist()) == ([2], [])


@pytest.mark.parametrize(
    "change",
    [{"PatientID": "z4711"}, {"IssuerOfPatientID": "X"}, {"PatientBirthDate": ""}, {"PatientName": "Q^A"}],
)
def test_visits_are_one_patients_only_when_everything_agrees(node, change):
    node.receive(
        photograph(**ANNA),
        photograph(**ANNA | {"PatientName": "Quellmalz^Anna^^"}),
        photograph(**ANNA | change),
    )
    assert [node.case(number).case.patient for number in (1, 2, 3)] == [1, 1, 2]


def test_silence_and_a_booking_carry_over_a_corrected_name(either, pacs):
    ana = ANNA | {"PatientName": "Quellmalz^Ana"}
    either.work(photograph(1, **ANNA, **POSITIVE), silent=True)
    either.work(photograph(2, **ANNA, **POSITIVE))
    referrals.record_referral(either.acting(), 2, "Booked.")
    either.settle()
    either.work(photograph(1, **ana, **POSITIVE), photograph(2, **ana, **POSITIVE))
    assert "'#3'" in either.cli("patients", "show", "Z4711", code=2).stderr
    merge(either, "Z4711", "Z4711")
    assert [either.case(n).place for n in (1, 2, 3, 4)] == ["replaced", "replaced", "silent", "chart"]
    assert (either.referrals(), either.worklist()) == ([], [])
    assert [one.PatientName for one in standing(pacs.objects("SR"))] == ["Quellmalz^Ana"]
    shown = either.json("patients", "show", "Z4711")
    assert (shown["patient_name"], len(shown["identities"]), len(shown["visits"])) == ("Quellmalz, Ana", 2, 4)


def test_catching_up_after_a_restore_replaces_the_lost_reports(new_node, orthanc, cameras):
    lost, restored = (
        new_node(destinations=[orthanc.destination(send=["sr"])], cameras=cameras) for _ in "ab"
    )
    orthanc.knows("RETIGON", restored.port)
    orthanc.put(reported := photograph(PatientID="A", **POSITIVE))
    orthanc.put(photograph(PatientID="B"))
    lost.work(reported)
    lost.settle()
    restored.sql("UPDATE node SET delivery_paused = TRUE")
    restored.cli("backfill", "--since", "2027-01-02", "--until", "2027-01-02", "--live", "--skip-reported")
    restored.cli("backfill", "--since", "2027-01-02", "--until", "2027-01-02")
    restored.work()
    [silent] = restored.json("cases", "list", "--silent")
    restored.cli("release", silent["id"])
    restored.cli("resume")
    restored.settle()
    stands = sorted(told(orthanc.objects(Modality="SR")))
    assert stands == [("A", "suspected", "UNVERIFIED"), ("B", "no_glaucoma", "UNVERIFIED")]
    assert restored.referrals() == [silent["id"]]


def test_a_confirmed_side_and_its_signature_carry_over_a_merge(node):
    node.work(photograph(shot(1, "L"), ImageLaterality="R", PatientID="A"))
    assert node.case(1).hold is Hold.WRONG_SIDE
    node.cli("cases", "acknowledge", "1")
    node.sign(1, Outcome.GLAUCOMA_SUSPECTED)
    node.work(photograph(shot(1, "L"), ImageLaterality="R", PatientID="B"))
    merge(node, "A", "B")
    assert (node.case(2).place, node.case(2).result.outcome) == ("chart", Outcome.GLAUCOMA_SUSPECTED)


def test_silence_outlasts_a_second_correction(node, pacs):
    node.work(photograph(1, PatientID="A"), silent=True)
    for old, new in ("AB", "BC"):
        node.work(photograph(1, PatientID=new))
        merge(node, old, new)
    assert (node.case(3).place, pacs.stored) == ("silent", [])


def test_a_split_undoes_a_merge_and_keeps_a_signature_given_meanwhile(node, pacs):
    node.work(photograph(1, PatientID="A"), photograph(1, PatientID="B"), photograph(PatientID="C"))
    node.settle()
    merge(node, "A", "B")
    assert node.cli("patients", "merge", "B", "C").stdout.endswith("split '#2'\n")
    node.sign(2, Outcome.GLAUCOMA_SUSPECTED)
    node.settle()
    assert "case 2" in node.cli("patients", "split", "A").stdout
    node.settle()
    assert sorted(told(pacs.objects("SR"))) == [
        ("A", "suspected", "VERIFIED"),
        ("B", "withdrawn", "UNVERIFIED"),
        ("C", "no_glaucoma", "UNVERIFIED"),
    ]
    assert (node.referrals(), node.worklist()) == ([1], [(2, "hold")])
    with pytest.raises(RefusedError, match="Nobody"):
        patients.split(node.acting(), Naming("A"))


def test_a_corrected_name_reaches_the_pacs_and_its_forwarded_copy_is_not_held(node, pacs):
    node.work(photograph(1, **ANNA))
    node.settle()
    node.cli("patients", "correct", "Z4711", "--name", "Łęcka, Ana", "--birth-date", "1960-12-04")
    node.settle()
    [report] = standing(pacs.objects("SR"))
    assert (report.PatientID, report.PatientName, report.PatientBirthDate) == (
        "Z4711",
        "Łęcka^Ana",
        "19601204",
    )
    node.work(photograph(1, PatientID="Z4711", PatientName="Łęcka^Ana", PatientBirthDate="19601204"))
    assert [node.case(n).place for n in (1, 2)] == ["replaced", "chart"]


@pytest.mark.parametrize("name", ["Demo^Patient", "Other^Name"])
def test_a_correction_never_joins_two_patients(node, name):
    node.work(photograph(PatientID="A"), photograph(PatientID="B", PatientName=name))
    with pytest.raises(RefusedError, match="erge the two"):
        patients.correct(node.acting(), Naming("A"), {"patient_id": "B"})


def test_an_id_from_two_issuers_names_nobody(node):
    node.work(*(photograph(IssuerOfPatientID=issuer) for issuer in ("NORTH", "SOUTH")))
    with pytest.raises(ConfigError, match="--issuer"):
        forgetting.erase(node.acting(), Naming("DEMO-1"), "Asked for.")
    forgetting.erase(node.acting(), Naming("DEMO-1", "SOUTH"), "Asked for.")
    assert [case["issuer"] for case in node.json("cases", "list")] == ["NORTH"]


def traces(node, *words):
    """Those found in any row or, by another process so that SQLite's locks are left alone, in any file."""
    rows = " ".join(str(node.sql(f"SELECT * FROM {name}")) for name in metadata.tables).casefold()

    def in_files(word):
        return (
            subprocess.run(
                ["grep", "-rqaiF", "-D", "skip", word, node.settings.data_dir], check=False
            ).returncode
            == 0
        )

    return [word for word in words if word.casefold() in rows or in_files(word)]


PRIVATE = ("Z4711", "Quellmalz", "19600412", "ACC-0815", "Lives alone", "Daughter drives")


def full_record(node):
    node.work(source := photograph(1, **ANNA, AccessionNumber="ACC-0815", **POSITIVE), photograph())
    node.sign(1, Outcome.GLAUCOMA_SUSPECTED, comment="Lives alone.")
    referrals.record_referral(node.acting(), 1, "Daughter drives.")
    node.settle()
    assert traces(node, *PRIVATE) == list(PRIVATE)
    return source


def test_erasure_leaves_nothing_and_a_backfill_does_not_undo_it(either, pacs):
    source = full_record(either)
    assert "--yes" in either.cli("patients", "erase", "Z4711", "--reason", "Asked for.", code=2).stderr
    with pytest.raises(RefusedError, match="audit trail"):
        forgetting.erase(either.acting(), Naming("Z4711"), "Mrs Quellmalz asked.")
    said = either.cli("patients", "erase", "Z4711", "--reason", "Asked for.", "--yes").stdout
    assert all(word in said for word in ("backups", "PACS", source.StudyInstanceUID))
    assert traces(either, *PRIVATE, source.StudyInstanceUID, source.SOPInstanceUID) == []
    [entry] = [entry for entry in either.json("audit") if entry["action"] == "patient erased"]
    assert (entry["case_id"], entry["detail"]) == (1, "Asked for.")

    either.work(transcoded(source))
    either.work(source, photograph(**ANNA), photograph(1, PatientID="RENAMED"), priority=Priority.BULK)
    assert (traces(either, *PRIVATE), len(list(either.store.files.listing()))) == ([], 3)
    either.work(photograph(**ANNA))
    assert [case["id"] for case in either.json("cases", "list")] == [3, 2]


def test_an_erasure_that_is_interrupted_is_finished_by_the_node(node, monkeypatch):
    full_record(node)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(node.store, "scrub", Mock(side_effect=KeyboardInterrupt))
        forgetting.erase(node.acting(), Naming("Z4711"), "Asked for.")
    [job] = [job for job in periodic.jobs(node.store, node.settings) if job.name == "erasure"]
    job.work()
    assert traces(node, *PRIVATE), "the command may still be at it"
    node.sql("UPDATE node SET scrub_due = scrub_due - 3600")
    job.work()
    assert (traces(node, *PRIVATE), node.sql("SELECT scrub_due FROM node")) == ([], [(None,)])


def test_erasure_leaves_nothing_of_what_the_first_release_stored_or_deleted(node):
    shutil.unpack_archive(FIRST_FORMAT, node.settings.data_dir)
    (node.settings.data_dir / "seen.json").unlink()
    with closing(sqlite3.connect(node.settings.data_dir / "retigon.db")) as db:
        # That release left it to SQLite's build whether freed pages are cleared.
        db.executescript(
            "PRAGMA secure_delete = OFF; CREATE TABLE old AS SELECT * FROM visits; DROP TABLE old"
        )
    private = ["ller2^Anna", "Notch below", "Booked for Tuesday"]
    assert traces(node, *private) == private
    forgetting.erase(node.acting(), Naming("P2"), "Asked for.")
    assert traces(node, *private) == []


def test_erasing_a_twin_does_not_release_a_hold(node):
    node.work(photograph(1, **ANNA), photograph(1))
    node.receive(photograph(1, PatientID="QUEUED"))
    assert forgetting.erase(node.acting(), Naming("Z4711"), "Asked for.").copies == [2, 3]
    node.work()
    assert (node.case(2).hold, node.worklist()) == (Hold.ORPHANED, [(2, "hold"), (3, "hold")])


def test_erasure_after_a_split_takes_the_name_from_the_others_messages_and_leaves_their_signature(node):
    node.configure(
        destinations=[{"name": "ehr", "protocol": "hl7", "host": "127.0.0.1", "port": free_port()}]
    )
    node.work(photograph(1), photograph(StudyDate="20260101"), photograph(1, **ANNA))
    patients.merge(node.acting(), Naming("DEMO-1"), Naming("Z4711"))
    node.sign(3, Outcome.GLAUCOMA_SUSPECTED)
    node.sql("UPDATE changes SET not_before = 0")
    node.work()
    patients.split(node.acting(), Naming("DEMO-1"))
    forgetting.erase(node.acting(), Naming("Z4711"), "Asked for.")
    assert (traces(node, *PRIVATE), node.referrals()) == ([], [1])


def test_an_answer_that_comes_after_an_erasure_marks_nobody_elses_report(node, pacs):
    def erase_meanwhile(_):
        pacs.answer = lambda _: 0
        forgetting.erase(node.acting(), Naming("Z4711"), "Asked for.")
        node.work(photograph())
        return 0

    node.work(photograph(**ANNA))
    pacs.answer = erase_meanwhile
    node.settle()
    assert [one.PatientID for one in pacs.objects("SR")] == ["Z4711", "DEMO-1"]


def age(node, days):
    for table, column in (("cases", "queued_at"), ("decisions", "signed_at"), ("referral_steps", "at")):
        node.sql(f"UPDATE {table} SET {column} = {column} - :s", s=days * 86_400)
    forgetting.apply_retention(node.store, node.settings)
    return [number for (number,) in node.sql("SELECT id FROM instances WHERE path IS NULL ORDER BY id")]


def test_retention_removes_files_and_names_of_only_what_is_old_and_settled(either, pacs):
    source = full_record(either)
    either.work(
        photograph(StationName="UNSURE"), photograph(**POSITIVE), photograph(5), photograph(5, PatientID="B")
    )
    either.work(photograph(), silent=True)
    either.deliver()
    either.work(photograph())
    assert age(either, 100) == []
    either.configure(retention_days=120)
    assert age(either, 10) == []
    assert age(either, 20) == [1, 2]
    either.store.scrub()
    assert traces(either, *PRIVATE) == []
    assert either.case(1).result.outcome is Outcome.GLAUCOMA_SUSPECTED
    either.cli("verify")
    assert [receipt.is_new for receipt in either.receive(source, transcoded(source))] == [False, False]
