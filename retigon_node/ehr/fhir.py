"""A visit as a FHIR R4 transaction: a DiagnosticReport and its Observations, each put by its identifier."""

import base64
import re
import uuid
from collections.abc import Mapping
from datetime import datetime
from typing import Any
from urllib.parse import quote

# The library has no R4 models. R4B changed nothing that is used here.
from fhir.resources.R4B.bundle import Bundle

from retigon_node.chart.contents import VisitContent
from retigon_node.ehr.report import AUTOMATIC, REPORT, SCREENING, Observation, Status, report
from retigon_node.findings import PRIVATE, Code, Eye
from retigon_node.headers import Header
from retigon_node.reports import codes, wording
from retigon_node.settings.advice import Advice
from retigon_node.settings.destinations import FhirDestination
from retigon_node.text import calendar_date, person

Json = dict[str, Any]

ROOT = "urn:oid:2.25.292219750984705986351408393590973212432"
IDENTIFIERS = f"{ROOT}.1"
TERMINOLOGY = "http://terminology.hl7.org/CodeSystem"
SYSTEMS = {
    "LN": "http://loinc.org",
    "SCT": "http://snomed.info/sct",
    "DCM": "http://dicom.nema.org/resources/ontology/DCM",
    "UCUM": "http://unitsofmeasure.org",
    PRIVATE: f"{ROOT}.2",
}
STATUSES = {
    Status.PRELIMINARY: "preliminary",
    Status.FINAL: "final",
    Status.CORRECTED: "corrected",
    Status.WITHDRAWN: "entered-in-error",
}
SITES = {
    Eye.RIGHT: Code("18944008", "SCT", "Right eye structure"),
    Eye.LEFT: Code("8966001", "SCT", "Left eye structure"),
    Eye.UNKNOWN: codes.EYE,
}


def _present(value: Any) -> Any:
    """Without the empty elements and control characters, which FHIR does not allow."""
    if isinstance(value, str):
        return "\n".join(wording.CONTROLS.sub(" ", line) for line in value.split("\n")).strip()
    if isinstance(value, dict):
        return {key: kept for key, part in value.items() if (kept := _present(part))}
    return [kept for part in value if (kept := _present(part))] if isinstance(value, list) else value


def _concept(*concepts: Code) -> Json:
    codings = [{"system": SYSTEMS[c.scheme], "code": c.value, "display": c.meaning} for c in concepts]
    return {"coding": codings, "text": concepts and concepts[-1].meaning}


def _term(table: str, code: str) -> Json:
    return {"coding": [{"system": f"{TERMINOLOGY}/{table}", "code": code}]} if code else {}


def _named(name: str) -> Json:
    return {"display": wording.bounded(name, 200)}


def _numbered(resource_type: str, kind: str, number: str, issuer: str = "") -> Json:
    """A reference by a number from the header, which creates nothing."""
    identifier = {"type": _term("v2-0203", kind), "value": number, "assigner": _named(issuer)}
    return {"type": resource_type, "identifier": identifier} if number else {}


def _search(resource_type: str, system: str, value: str) -> str:
    system, value = (quote(re.sub(r"[\\|,$]", r"\\\g<0>", part), safe=":/") for part in (system, value))
    return f"{resource_type}?identifier={system}%7C{value}"


def _patient_system(header: Header, systems: Mapping[str, str]) -> str:
    issuers = [*filter(None, (header.universal_issuer, header.issuer))] or [""]
    if configured := [systems[issuer] for issuer in issuers if issuer in systems]:
        return configured[0]
    name = quote(header.universal_issuer, ":/?#=&%")
    by_type = {"ISO": f"urn:oid:{name}", "UUID": f"urn:uuid:{name.lower()}", "URI": name}
    return name and by_type.get(header.universal_issuer_type, "")


def _subject(header: Header, destination: FhirDestination, status: Status) -> Json:
    subject = _numbered("Patient", "MR", header.patient_id, header.issuer or header.universal_issuer)
    # It is never resolved without its system, since the same ID from another issuer is another patient.
    if subject and (system := _patient_system(header, destination.patient_systems)):
        subject["identifier"]["system"] = system
        # A withdrawal must get through even if a merge has left the ID with no patient, or with two.
        if destination.resolve_patient and status is not Status.WITHDRAWN:
            subject["reference"] = _search("Patient", system, header.patient_id)
    return subject | _named(person(header.patient_name))


def _photographed(header: Header) -> str:
    """FHIR allows no time without its zone, and no zone beyond 14 hours."""
    day, time, zone = calendar_date(header.study_date), header.study_time, header.time_zone
    if not (day and time and zone) or zone[1:] > "1400":
        return day
    return f"{day}T{time[:2]}:{time[2:4] or '00'}:{min(time[4:6] or '00', '59')}{zone[:3]}:{zone[3:]}"


def _quantity(number: float, unit: Code) -> Json:
    return {"value": number, "unit": unit.meaning, "system": SYSTEMS[unit.scheme], "code": unit.value}


def _observation(one: Observation) -> Json:
    absence = "error" if one.status is Status.WITHDRAWN else "unknown"
    return {
        "resourceType": "Observation",
        "status": STATUSES[one.status],
        "category": [_term("observation-category", "imaging")],
        "code": _concept(one.code, one.local_code),
        "bodySite": _concept(SITES[one.side]),
        "valueCodeableConcept": _concept(*one.coded),
        "valueQuantity": one.number and one.measurement and _quantity(one.number, one.measurement.unit),
        "dataAbsentReason": _term("data-absent-reason", "" if one.number or one.coded else absence),
        "interpretation": [_term("v3-ObservationInterpretation", one.flag)],
        "performer": [one.signature and _named(person(one.signature.signer))],
        "method": one.model and _concept(AUTOMATIC),
        "device": one.model and _named(f"retigon-node, model {one.model}"),
    }


def _entry(identifier: str, resource: Json) -> Json:
    return {
        "fullUrl": uuid.uuid5(uuid.NAMESPACE_URL, f"{IDENTIFIERS}|{identifier}").urn,
        "resource": resource | {"identifier": [{"system": IDENTIFIERS, "value": identifier}]},
        "request": {"method": "PUT", "url": _search(resource["resourceType"], IDENTIFIERS, identifier)},
    }


def transaction(
    content: VisitContent, advice: Advice, destination: FhirDestination, pdf: bytes | None = None
) -> bytes:
    """The Bundle as JSON. However many of a series are sent, the server keeps one of each resource."""
    told, header = report(content, advice), content.header
    common = {
        "subject": _subject(header, destination, told.status),
        "encounter": _numbered("Encounter", "VN", header.visit_number),
        "effectiveDateTime": _photographed(header),
        "issued": datetime.now().astimezone().isoformat(timespec="seconds"),
    }
    observations = [
        _entry(f"{content.series}-{one.local_code.value}", _observation(one) | common)
        for one in told.observations
    ]
    resource = {
        "resourceType": "DiagnosticReport",
        "status": STATUSES[told.status],
        "basedOn": [
            _numbered("ServiceRequest", "ACSN", header.accession_number, header.accession_issuer),
            _numbered("ServiceRequest", "PLAC", header.placer_order),
            _numbered("ServiceRequest", "FILL", header.filler_order),
        ],
        "category": [_term("v2-0074", "RAD")],
        "code": _concept(REPORT._replace(meaning="Diagnostic imaging study"), SCREENING),
        "resultsInterpreter": [
            _named(name) for name in dict.fromkeys(person(s.signer) for s in told.signatures)
        ],
        "result": [{"reference": entry["fullUrl"]} for entry in observations],
        "imagingStudy": [
            {
                "type": "ImagingStudy",
                "identifier": {"system": "urn:dicom:uid", "value": f"urn:oid:{header.study_uid}"},
            }
        ],
        "conclusion": "\n".join(told.paragraphs),
        "conclusionCode": [told.recommendation and _concept(told.recommendation)],
        "presentedForm": [pdf and {"contentType": "application/pdf", "data": base64.b64encode(pdf).decode()}],
    }
    entries = [_entry(content.series, resource | common), *observations]
    bundle = Bundle.model_validate(
        _present({"resourceType": "Bundle", "type": "transaction", "entry": entries})
    )
    return str(bundle.model_dump_json()).encode()
