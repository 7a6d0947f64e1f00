"""A visit's whole life, as health records that are not ours receive it."""

from contextlib import closing, nullcontext
from functools import cache

import hl7
import pytest
from hl7apy.consts import VALIDATION_LEVEL
from hl7apy.parser import parse_message

from retigon_node.chart.plan import Missing
from retigon_node.findings import Outcome
from retigon_node.services import corrections, patients
from retigon_node.services.corrections import Target
from retigon_node.services.patients import Naming
from tests.rig.basics import free_port
from tests.rig.machine_with_records import ChartWithRecords
from tests.rig.medplum import Medplum
from tests.rig.photographs import photograph
from tests.rig.records import Receiver, ack

SUSPECTED, CLEAR = Outcome.GLAUCOMA_SUSPECTED, Outcome.NO_GLAUCOMA
VISIT = {
    "StudyInstanceUID": "1.2.3",
    "PatientID": "OLD",
    "PatientName": "A|B&C~D^Ünal",
    "AccessionNumber": "A1",
}
SYSTEM = "https://hospital.example/mrn"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with closing(Medplum(tmp_path_factory.mktemp("medplum"))) as started:
        yield started


@pytest.fixture
def ehr(server):
    server.ask("reset")
    return server


@pytest.fixture
def node(ehr, new_node, cameras):
    return new_node(destinations=[ehr.hl7(), ehr.fhir()], cameras=cameras)


@cache
def in_short(text):
    assert parse_message(text, VALIDATION_LEVEL.STRICT).validate()
    message = hl7.parse(text)
    eyes = [one for one in message.segments("OBX") if str(one[3]).startswith("23986001")]
    verdicts = [f"{one[4]} {(str(one[5]) or '^-').split('^')[1]} {one[11]}" for one in eyes]
    return message["PID.F3"], message["OBR.F25"], *verdicts


def told(ehr):
    """Each message's patient and status, and each eye's side, verdict and status."""
    return [in_short(text) for text in ehr.messages()]


def verdict_in(observation):
    value = observation.get("valueCodeableConcept")
    return value["coding"][0]["display"] if value else "-"


def filed(ehr):
    """The same of each report, by patient. No observation is left outside a report."""
    observations = {f"Observation/{one['id']}": one for one in ehr.resources("Observation")}
    reports = []
    for report in ehr.resources("DiagnosticReport"):
        results = [observations.pop(one["reference"]) for one in report["result"]]
        assert all(one["subject"] == report["subject"] for one in results)
        eyes = [f"{one['bodySite']['text'][0]} {verdict_in(one)} {one['status']}" for one in results[::2]]
        reports.append((report["subject"]["identifier"]["value"], report["status"], *eyes))
    assert (observations, ehr.resources("Patient")) == ({}, [])
    return sorted(reports)


def test_a_visits_whole_life(node, ehr):
    node.work(photograph(ImageLaterality="R", StationName="SUSPECTS", **VISIT), photograph(**VISIT))
    node.deliver()
    assert told(ehr) == filed(ehr) == []
    node.settle()
    assert told(ehr) == [("OLD", "P", "R Suspected P", "L Absent P")]
    assert filed(ehr) == [("OLD", "preliminary", "R Suspected preliminary", "L Absent preliminary")]
    assert hl7.parse(ehr.messages()[0])["PID.F5"] == "A|B&C~D"

    for number, verdict in ((1, SUSPECTED), (2, CLEAR)):
        node.sign(number, verdict)
        node.settle()
    assert told(ehr)[1:] == [
        ("OLD", "P", "R Suspected P", "L Absent P"),
        ("OLD", "F", "R Suspected F", "L Absent F"),
    ]
    assert filed(ehr) == [("OLD", "final", "R Suspected final", "L Absent final")]

    ehr.behave("busy")
    for verdict in (Outcome.UNGRADABLE, CLEAR):
        node.sign(1, verdict)
        node.settle()
    ehr.behave("up")
    node.settle()
    assert told(ehr)[3:] == [("OLD", "C", "R Absent C", "L Absent C")]
    assert filed(ehr) == [("OLD", "corrected", "R Absent corrected", "L Absent corrected")]

    node.work(photograph(PatientID="NEW"), silent=True)
    patients.merge(node.acting(), Naming("OLD"), Naming("NEW"))
    node.settle()
    assert told(ehr)[4:] == [("OLD", "C", "R - W", "L - W"), ("NEW", "F", "R Absent F", "L Absent F")]
    gone = ("entered-in-error", "R - entered-in-error", "L - entered-in-error")
    assert filed(ehr) == [("NEW", "final", "R Absent final", "L Absent final"), ("OLD", *gone)]

    node.cli("cases", "withdraw", "1", "--reason", "Not this eye")
    node.settle()
    assert told(ehr)[6:] == [("NEW", "C", "R - W", "L Absent C")]
    assert filed(ehr)[0] == ("NEW", "corrected", "R - entered-in-error", "L Absent corrected")

    corrections.withdraw(node.acting(), Target(study_uid="1.2.3"), "Misfiled")
    node.settle()
    node.settle()
    assert told(ehr)[7:] == [("NEW", "C", "R - W", "L - W")]
    assert filed(ehr) == [("NEW", *gone), ("OLD", *gone)]


def test_a_lost_answer_leaves_one_report_and_is_withdrawn(node, ehr):
    node.work(photograph(**VISIT))
    ehr.behave("mute")
    node.settle()
    node.deliver()
    first, again = ehr.messages()[:2]
    assert first == again
    assert len(filed(ehr)) == 1
    corrections.withdraw(node.acting(), Target(study_uid="1.2.3"), "Misfiled")
    ehr.behave("up")
    node.settle()
    assert told(ehr)[-1] == ("OLD", "C", "L - W")
    assert filed(ehr) == [("OLD", "entered-in-error", "L - entered-in-error")]


def test_nothing_leaves_in_shadow_or_under_a_hold(node, ehr):
    node.work(photograph(7, PatientID="FIRST"), photograph(7, PatientID="HELD"))
    node.configure(shadow=True)
    node.work(photograph(PatientID="SHADOW"))
    node.settle()
    assert [one[0] for one in told(ehr)] == [one[0] for one in filed(ehr)] == ["FIRST"]


def test_a_patient_with_no_id_waits_for_one(node, ehr):
    node.work(photograph(PatientID=""))
    node.settle()
    assert told(ehr) == filed(ehr) == []
    assert node.sql("SELECT state FROM deliveries") == [("failed",)] * 2
    patients.correct(node.acting(), Naming("#1"), {"patient_id": "FOUND"})
    node.settle()
    assert [one[:2] for one in (*told(ehr), *filed(ehr))] == [("FOUND", "P"), ("FOUND", "preliminary")]
    assert node.sql("SELECT state FROM deliveries WHERE state = 'failed'") == []


def test_each_destination_has_its_own_settings(node, ehr):
    linked = ehr.fhir(pdf=True, resolve_patient=True, patient_systems={'""': SYSTEM})
    node.configure(
        destinations=[ehr.hl7(), ehr.hl7(name="other", pdf=True, receiving_facility="X^1.2^ISO"), linked]
    )
    for number in ("1,2", "1"):
        ehr.ask("patient", {"resourceType": "Patient", "identifier": [{"system": SYSTEM, "value": number}]})
    node.work(photograph(PatientID="1,2"))
    node.settle()
    plain, other = ehr.messages()
    assert ["|X^1.2^ISO|" in plain, "^Base64^JVBER" in plain] == [False, False]
    assert ["|X^1.2^ISO|" in other, "^Base64^JVBER" in other] == [True, True]
    [report] = ehr.resources("DiagnosticReport")
    assert report["presentedForm"][0]["data"].startswith("JVBER")
    [patient] = ehr.resources(report["subject"]["reference"])
    assert patient["identifier"][0]["value"] == "1,2"


@pytest.mark.parametrize("forgetful", [False, True])
def test_the_state_machine_notices_an_eye_that_is_not_retracted(new_node, stack, monkeypatch, forgetful):
    monkeypatch.setattr(ChartWithRecords, "node", new_node())
    if forgetful:
        monkeypatch.setattr(Missing, "sides_told", frozenset())
    stack.callback((machine := ChartWithRecords()).teardown)
    machine.start("glaucoma_suspected")
    machine.retake(0, "R", "no_glaucoma")
    machine.settle()
    machine.withdraw_or_restore(0, whole_visit=False)
    with pytest.raises(AssertionError, match=r"^promise 3") if forgetful else nullcontext():
        machine.settle()


def test_check_tries_both_and_files_nothing(node, ehr):
    node.configure(destinations=[ehr.hl7(), ehr.fhir(), ehr.hl7(name="off", port=free_port())], cameras=[])
    checks = {check["name"]: check["ok"] for check in node.json("check", code=1)}
    assert [checks[f"destination {name}"] for name in ("ehr", "fhir", "off")] == [True, True, False]
    assert told(ehr) == filed(ehr) == []


def test_a_refused_message_holds_up_no_other_and_goes_again_when_asked(new_node, running):
    receiver = running(Receiver(lambda message: [ack(message, "AE" if b"|UNKNOWN" in message else "AA")]))
    node = new_node(destinations=[receiver.destination()])
    node.work(photograph(PatientID="UNKNOWN"), photograph(PatientID="KNOWN"))
    node.settle()
    assert sorted(node.sql("SELECT state FROM deliveries")) == [("delivered",), ("failed",)]
    receiver.answer = lambda message: [ack(message)]
    node.cli("requeue", "--failed")
    node.settle()
    assert node.sql("SELECT state FROM deliveries") == [("delivered",)] * 2
    assert len(receiver.received) - len(set(receiver.received)) == 1
