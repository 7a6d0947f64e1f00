"""The chart's state machine, with an HL7 and a FHIR destination as well."""

import json
from collections import Counter, defaultdict
from functools import lru_cache
from typing import NamedTuple

import hl7

from tests.rig.machine import SAID, Chart, Destination
from tests.rig.oracle import SUSPECTED

GRAVITY = ("ungradable", "no_glaucoma", "uncertain", SUSPECTED)
STATUSES = {"preliminary": "P", "final": "F", "corrected": "C", "entered-in-error": "W"}


class Told(NamedTuple):
    report: str
    patient_id: str
    study: str
    status: str
    refers: bool
    eyes: dict
    """Each side's outcome and status, and whether it names a signer."""


@lru_cache(1024)
def from_hl7(data):
    message = hl7.parse(data)
    study, advice, *observations = ([str(field) for field in one] for one in message.segments("OBX"))
    verdicts = (one for one in observations if one[3].startswith("23986001"))
    eyes = {one[4]: (one[5] and one[5].split("^")[3], one[11], any(one[16:17])) for one in verdicts}
    return Told(
        message["OBR.F3"], message["PID.F3"], study[5], advice[11], advice[5].startswith("refer"), eyes
    )


@lru_cache(1024)
def from_fhir(data):
    report, *observations = (entry["resource"] for entry in json.loads(data)["entry"])
    eyes = {}
    for one in observations[::2]:
        value = one.get("valueCodeableConcept")
        side, said = one["identifier"][0]["value"][-1], value and value["coding"][1]["code"]
        eyes[side] = (said, STATUSES[one["status"]], "performer" in one)
    return Told(
        report=report["identifier"][0]["value"],
        patient_id=report["subject"]["identifier"]["value"],
        study=report["imagingStudy"][0]["identifier"]["value"].removeprefix("urn:oid:"),
        status=STATUSES[report["status"]],
        refers=report["conclusion"].startswith("Refer"),
        eyes=eyes,
    )


class Record(Destination):
    """Applies every message that arrives, even one that it has seen, so that a late one does harm."""

    def __init__(self, read):
        super().__init__()
        self.read, self.arrived = read, []

    def send(self, parcel, data):
        if self.mood in ("well", "loses answers"):
            self.arrived.append(self.read(data))
        return super().send(parcel, data)


class ChartWithRecords(Chart):
    def destinations(self, sr_class="comprehensive"):
        return [
            *super().destinations(sr_class),
            {"name": "hl7", "protocol": "hl7", "host": "127.0.0.1", "port": 1},
            {"name": "fhir", "protocol": "fhir", "url": "http://127.0.0.1:1"},
        ]

    def __init__(self):
        super().__init__()
        self.peers |= {"hl7": Record(from_hl7), "fhir": Record(from_fhir)}

    def check(self):
        super().check()
        erased = {one.study for one in self.oracle.erased}
        expected = Counter(one for one in self.expected_reports() if one[1] not in erased)
        for name in ("hl7", "fhir"):
            arrived = [told for told in self.peers[name].arrived if told.study not in erased]
            found = Counter(self.standing_reports(arrived))
            assert found == expected, (
                f"promise 3: {name} has {found - expected}, and lacks {expected - found}"
            )

    def expected_reports(self):
        oracle, visits = self.oracle, defaultdict(lambda: defaultdict(list))
        for one in oracle.sent:
            if result := oracle.result(one):
                visits[one.patient_id, one.study][one.eye].append((GRAVITY.index(result[0]), result[1]))
        for (patient_id, study), eyes in visits.items():
            leads = {(eye, GRAVITY[max(results)[0]], max(results)[1]) for eye, results in eyes.items()}
            yield oracle.patient(patient_id), study, frozenset(leads)

    def standing_reports(self, arrived):
        free = {(one.study, one.eye) for one in self.oracle.sent if one.ever_free}
        latest, observations, was_final = {}, defaultdict(dict), set()
        for told in arrived:
            assert {(told.study, eye) for eye in told.eyes} <= free, "promise 6: an eye in doubt was told"
            assert latest.get(told.report, told).patient_id == told.patient_id, "promise 6: a report moved"
            assert told.report not in was_final or told.status != "P", "promise 3: final became preliminary"
            was_final |= {told.report} if told.status != "P" else set()
            latest[told.report] = told
            observations[told.report] |= told.eyes
        for report, told in latest.items():
            eyes = {eye: value for eye, value in observations[report].items() if value[1] != "W"}
            assert (told.status == "W") == (not eyes), "promise 3: a report and its observations disagree"
            if eyes:
                leads = {(eye, SAID.get(said, said), signed) for eye, (said, _, signed) in eyes.items()}
                assert told.refers == any(said == SUSPECTED for _, said, _ in leads), "promise 3: the advice"
                assert told.status != "F" or all(signed for *_, signed in leads), "promise 7: none signed it"
                yield told.patient_id, told.study, frozenset(leads)
