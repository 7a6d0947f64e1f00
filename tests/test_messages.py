"""The HL7 and FHIR messages, built from facts made by hand."""

import base64
import json
from dataclasses import replace

import hl7
import pytest
from fhir.resources.R4B.bundle import Bundle
from hl7apy.consts import VALIDATION_LEVEL
from hl7apy.parser import parse_message
from hypothesis import example, given
from hypothesis import strategies as st

from retigon_node.ehr.fhir import transaction
from retigon_node.ehr.oru import oru
from retigon_node.findings import MEASUREMENTS, PRIVATE, Code, Eye, Measurement, Outcome
from retigon_node.settings.advice import Advice
from retigon_node.settings.destinations import FhirDestination, Hl7Destination
from tests.rig.visits import HEADER, case, decision, finding, visit

HL7 = Hl7Destination(protocol="hl7", name="ehr", host="127.0.0.1", port=2575)
FHIR = FhirDestination(protocol="fhir", name="ehr", url="http://127.0.0.1/fhir")
SUSPECTED, CLEAR, UNCERTAIN = Outcome.GLAUCOMA_SUSPECTED, Outcome.NO_GLAUCOMA, Outcome.UNCERTAIN
RIGHT, LEFT = case(1, Eye.RIGHT, SUSPECTED), case(2, Eye.LEFT, CLEAR)
SIGNED = (
    replace(RIGHT, signature=decision(SUSPECTED, urgent=True)),
    replace(LEFT, signature=decision(CLEAR, 2)),
)
BOTH = frozenset({Eye.RIGHT, Eye.LEFT})
LIFE = {
    "automatic": (visit(RIGHT, LEFT), "P", "PPPP", "refer"),
    "one eye signed": (visit(SIGNED[0], LEFT), "P", "PPPP", "refer_urgently"),
    "signed": (visit(*SIGNED), "F", "FFFF", "refer_urgently"),
    "signed, one to come": (visit(SIGNED[1], case(3, Eye.RIGHT, None)), "P", "PP", "awaiting_review"),
    "amended": (visit(*SIGNED, amends_final=True), "C", "CCCC", "refer_urgently"),
    "a later photograph": (visit(RIGHT, SIGNED[1], amends_final=True), "C", "PPCC", "refer"),
    "one eye withdrawn": (
        visit(replace(RIGHT, withdrawal=decision(None)), LEFT, sides_told=BOTH),
        "P",
        "WWPP",
        "routine_recall",
    ),
    "withdrawn": (visit(RIGHT, LEFT, withdrawn=True, sides_told=BOTH), "W", "WWWW", ""),
    "no side": (
        visit(case(1, Eye.UNKNOWN, CLEAR), case(2, Eye.UNKNOWN, UNCERTAIN)),
        "P",
        "PP",
        "awaiting_review",
    ),
}
FHIR_STATUSES = {"P": "preliminary", "F": "final", "C": "corrected", "W": "entered-in-error"}


def message(content, destination=HL7, pdf=None):
    return hl7.parse(oru(content, Advice(), destination, "1", pdf))


def resources(content, destination=FHIR, pdf=None):
    return [
        entry["resource"] for entry in json.loads(transaction(content, Advice(), destination, pdf))["entry"]
    ]


def with_header(**changes):
    return visit(case(1, Eye.LEFT, CLEAR, replace(HEADER, **changes)))


def validate(content, pdf=None):
    """Strictly: the structure, data types, lengths and required fields of v2.5.1."""
    text = oru(content, Advice(), HL7, "1", pdf).decode()
    assert parse_message(text, VALIDATION_LEVEL.STRICT).validate()


@pytest.mark.parametrize("stage", LIFE)
def test_both_messages_tell_each_stage_alike(stage):
    content, whole, eyes, recommendation = LIFE[stage]
    validate(content)
    sent = message(content)
    study, advice, *observations, text = sent.segments("OBX")
    assert sent["OBR.F25"] == whole.replace("W", "C")
    statuses = "".join(str(one[11]) for one in (study, advice, *observations, text))
    assert statuses == f"O{whole}{eyes.replace('P', whole)}{whole}"
    assert str(advice[5]).split("^")[0] == recommendation
    report, *results = resources(content)
    assert [one["status"] for one in (report, *results)] == [FHIR_STATUSES[code] for code in whole + eyes]
    assert [code["coding"][0]["code"] for code in report.get("conclusionCode", ())] == recommendation.split()
    assert report["conclusion"] == sent.unescape(str(text[5]).replace("~", "\n"))


def test_a_new_row_of_measurements_reaches_both_messages(monkeypatch):
    row = Measurement(3, Code("rim", PRIVATE, "Rim area"), Code("mm2", "UCUM", "square mm"), of_the_eye=True)
    monkeypatch.setitem(MEASUREMENTS, "unfamiliarity", row)
    content = visit(replace(LEFT, finding=finding(CLEAR, unfamiliarity=1.25)))
    validate(content)
    sent = message(content).segments("OBX")[4]
    assert [str(sent[n]).split("^")[0] for n in (2, 3, 5, 6)] == ["NM", "rim", "1.250", "mm2"]
    assert resources(content)[-1]["valueQuantity"].items() >= {("value", 1.25), ("code", "mm2")}


def test_each_eye_has_its_own_values():
    sent = message(visit(RIGHT, LEFT))
    assert [[str(one[n]).split("^")[0] for n in (3, 4, 5, 8)] for one in sent.segments("OBX")[2:6]] == [
        ["23986001", "R", "415684004", "A"],
        ["131257", "R", "0.69", ""],
        ["23986001", "L", "272519000", "N"],
        ["131257", "L", "0.45", ""],
    ]
    _, *results = resources(visit(RIGHT, LEFT))
    assert [one["bodySite"]["coding"][0]["code"] for one in results] == ["18944008"] * 2 + ["8966001"] * 2
    assert [one["valueQuantity"]["value"] for one in results[1::2]] == [0.69, 0.45]


@pytest.mark.parametrize(
    "hidden",
    [
        replace(RIGHT, silent=True),
        replace(RIGHT, withdrawal=decision(None)),
        replace(RIGHT, finding=finding(SUSPECTED, eye_likely=Eye.LEFT)),
    ],
    ids=["silent", "withdrawn", "held"],
)
def test_what_is_not_in_the_chart_gives_no_result(hidden):
    for said in (str(message(visit(hidden, LEFT))), json.dumps(resources(visit(hidden, LEFT)))):
        assert "The right eye was not assessed" in said
        assert not any(word in said for word in ("415684004", "uspected", "0.69", "glaucoma-R"))


def test_a_withdrawal_holds_no_result():
    content = LIFE["withdrawn"][0]
    for said in (str(message(content)), json.dumps(resources(content))):
        assert not any(word in said for word in ("415684004", "272519000", "0.69", "Refer", "signs"))


def test_a_seen_side_is_suggested_and_never_filed():
    content = visit(case(1, Eye.UNKNOWN, CLEAR, finding=finding(CLEAR, eye_seen=Eye.LEFT)))
    report, *results = resources(content)
    assert "looks like a left eye" in report["conclusion"]
    assert {one["bodySite"]["coding"][0]["code"] for one in results} == {"81745001"}
    assert {str(one[4]) for one in message(content).segments("OBX")[2:4]} == {"U"}


def test_an_ungradable_eye_clears_its_ratio():
    content = visit(replace(LEFT, signature=decision(Outcome.UNGRADABLE)))
    validate(content)
    assert [str(message(content).segments("OBX")[3][n]) for n in (5, 11)] == ["", "X"]
    assert "valueQuantity" not in resources(content)[2]


def test_the_patient_and_the_order():
    name = "Yamada^Taro^Q^Dr^Jr=山田^太郎=やまだ^たろう"
    content = with_header(patient_name=name, universal_issuer="1.2.3", universal_issuer_type="ISO")
    validate(content, b"%PDF")
    sent = message(content, pdf=b"%PDF")
    assert str(sent.segment("PID")) == (
        "PID|1||0012345^^^NORTH&1.2.3&ISO||Yamada^Taro^Q^Jr^Dr~山田^太郎^^^^^^I~やまだ^たろう^^^^^^P||19600412|F"
    )
    assert [sent[f"OBR.F{n}"] for n in (2, 3, 7, 18)] == ["P55", "F66", "20270102093000+0100", "A77"]
    assert base64.b64decode(sent.segments("OBX")[-1][5][0][4][0]) == b"%PDF"
    report = resources(content, pdf=b"%PDF")[0]
    assert report["subject"]["identifier"]["system"] == "urn:oid:1.2.3"
    assert report["effectiveDateTime"] == "2027-01-02T09:30:00+01:00"
    assert base64.b64decode(report["presentedForm"][0]["data"]) == b"%PDF"


def test_a_bare_header_is_enough():
    kept = ("sop_class_uid", "study_uid", "patient_id")
    content = with_header(**{k: "" for k, v in vars(HEADER).items() if type(v) is str and k not in kept})
    validate(content)
    assert message(content)["OBR.F3"] == content.series
    assert message(content, HL7.model_copy(update={"default_issuer": "HERE"}))["PID.F3.R1.C4"] == "HERE"
    assert resources(content)[0]["subject"].keys() == {"type", "identifier"}


@pytest.mark.parametrize(
    ("time", "zone", "moment"),
    [
        ("09", "-0500", "2027-01-02T09:00:00-05:00"),
        ("0930", "+1430", "2027-01-02"),
        ("093000.25", "", "2027-01-02"),
        ("235960", "+0000", "2027-01-02T23:59:59Z"),
    ],
)
def test_a_time_is_told_only_with_its_zone(time, zone, moment):
    content = with_header(study_time=time, time_zone=zone)
    assert resources(content)[0]["effectiveDateTime"] == moment


def test_an_id_is_never_given_another_issuers_system():
    destination = FHIR.model_copy(
        update={"patient_systems": {"": "urn:a", "SOUTH": "urn:b"}, "resolve_patient": True}
    )
    subjects = [
        resources(with_header(issuer=one), destination)[0]["subject"] for one in ("", "SOUTH", "NORTH")
    ]
    assert [one["identifier"].get("system") for one in subjects] == ["urn:a", "urn:b", None]
    assert ["reference" in one for one in subjects] == [True, True, False]
    withdrawal = replace(with_header(issuer="SOUTH"), withdrawn=True)
    assert "reference" not in resources(withdrawal, destination)[0]["subject"]


@given(st.text(st.sampled_from('|^~\\&"FEX0. é山\u3000\u200c\r\n\x0b\x1c'), min_size=1, max_size=12))
@example("\\F\\")
@example('""')
def test_text_stays_text(text):
    name = text.replace("^", "")
    signed = decision(CLEAR, comment=text, signer=name)
    header = replace(HEADER, patient_id=text, patient_name=name, accession_number=text, issuer=text)
    content = visit(case(1, Eye.LEFT, CLEAR, header, signature=signed))
    data = oru(content, Advice(), HL7, "1")
    sent, shown = hl7.parse(data), text.translate(dict.fromkeys(b"\r\n\x0b\x1c", " "))
    assert [str(segment[0]) for segment in sent] == ["MSH", "PID", "PV1", "OBR", "TQ1", *["OBX"] * 5]
    assert not set(data) & set(b"\n\x0b\x1c")
    assert b'|""|' not in data
    assert [sent["PID.F3"], sent["PID.F3.R1.C4"], sent["OBR.F18"], sent["OBR.F25"]] == [shown] * 3 + ["F"]
    bundle = transaction(content, Advice(), FHIR)
    assert Bundle.model_validate_json(bundle).entry[0].resource.status == "final"
