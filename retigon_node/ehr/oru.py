"""A visit as an HL7 v2.5.1 ORU^R01, laid out after IHE's Send Imaging Result (RAD-128)."""

import base64
import re
from datetime import datetime

import hl7

from retigon_node.chart.contents import VisitContent
from retigon_node.ehr.report import (
    AUTOMATIC,
    RECOMMENDATION,
    REPORT,
    SCREENING,
    SIDES,
    Observation,
    Report,
    Status,
    report,
)
from retigon_node.findings import Code
from retigon_node.headers import Header
from retigon_node.reports import wording
from retigon_node.settings.advice import Advice
from retigon_node.settings.destinations import Hl7Destination

Components = tuple[str | tuple[str, ...], ...]
Value = str | Components | list[Components]
"""A field: text, its components (a tuple within is subcomponents), or a list of repetitions."""
Fields = dict[int, Value]

STUDY = Code("113014", "DCM", "DICOM Study")
STATUSES = {Status.PRELIMINARY: "P", Status.FINAL: "F", Status.CORRECTED: "C", Status.WITHDRAWN: "W"}
UNIVERSAL_TYPES = {"X400": "x400", "X500": "x500"}
"""Those that HL7 spells otherwise than DICOM."""

_RULES = hl7.Message()


def _escaped(text: str) -> str:
    # Only the delimiters: the library would turn letters outside ASCII into hexadecimal too.
    escaped = re.sub(r"[|^~\\&]", lambda found: _RULES.escape(found[0]), wording.CONTROLS.sub(" ", text))
    return "\\X2222\\" if escaped == '""' else escaped  # Two quotes tell a receiver to erase a value.


def _trimmed(parts: list[object]) -> list[object]:
    while parts and not str(parts[-1]):
        parts.pop()
    return parts


def _field(value: Value) -> object:
    def component(part: str | tuple[str, ...]) -> object:
        return _RULES.create_component(_trimmed([*map(_escaped, (part,) if isinstance(part, str) else part)]))

    repetitions = value if isinstance(value, list) else [(value,) if isinstance(value, str) else value]
    return _RULES.create_field(
        [_RULES.create_repetition(_trimmed([*map(component, one)])) for one in repetitions]
    )


def _segment(name: str, fields: Fields) -> object:
    values = _trimmed([_field(fields.get(number, "")) for number in range(1, max(fields) + 1)])
    if name == "MSH":
        values[:2] = "|", "^~\\&"
    return _RULES.create_segment([name, *values])


def _coded(*concepts: Code) -> Components:
    return tuple(part for code in concepts for part in (code.value, code.meaning, code.scheme))


def _name(group: str) -> tuple[str, ...]:
    """One group of a DICOM name. HL7 has the suffix before the prefix."""
    family, given, middle, prefix, suffix = [*group.split("^"), "", "", "", ""][:5]
    return family, given, middle, suffix, prefix


def _person(name: str) -> tuple[str, ...]:
    """With no ID before it."""
    return "", *_name(next(filter(None, name.split("=")), ""))


def _patient(header: Header, destination: Hl7Destination) -> Fields:
    kind = UNIVERSAL_TYPES.get(header.universal_issuer_type, header.universal_issuer_type)
    issuer = header.issuer or ("" if header.universal_issuer else destination.default_issuer)
    groups = [
        (group, script) for group, script in zip(header.patient_name.split("="), "AIP", strict=False) if group
    ]
    names: list[Components] = [
        (*_name(group), "", "", "" if script == "A" else script) for group, script in groups
    ]
    return {
        1: "1",
        3: (header.patient_id, "", "", (issuer, header.universal_issuer, header.universal_issuer and kind)),
        5: names or ("", "", "", "", "", "", "U"),
        7: header.birth_date,
        8: header.sex,
    }


def _now() -> str:
    return f"{datetime.now().astimezone():%Y%m%d%H%M%S%z}"


def _photographed(header: Header) -> str:
    time = header.study_time[:6]
    return header.study_date and f"{header.study_date}{time}{time and header.time_zone}"


def _order(content: VisitContent, told: Report, priority: str) -> Fields:
    header, signed = content.header, told.signatures and told.status is not Status.PRELIMINARY
    return {
        1: "1",
        2: header.placer_order,
        3: header.filler_order or (content.series, "RETIGON"),
        4: _coded(SCREENING),
        7: _photographed(header),
        16: _person(header.referring_physician),
        18: header.accession_number,
        19: header.requested_procedure_id,
        20: content.series,
        22: _now(),
        24: "RAD",
        25: "C" if told.status is Status.WITHDRAWN else STATUSES[told.status],
        27: ("", "", "", "", "", priority),
        32: (_person(told.signatures[0].signer),) if signed else "",
        44: _coded(SCREENING),
    }


def _observation(one: Observation, whole: Status) -> Fields:
    # Only C replaces a final result, so an automatic verdict that follows one must not be P.
    status = one.status if one.status is Status.WITHDRAWN else whole
    lacking = one.measurement and one.number is None and status is not Status.WITHDRAWN
    value: Fields = {5: _coded(*one.coded)}
    if one.measurement and one.number:
        value = {5: f"{one.number:.{one.measurement.digits}f}", 6: _coded(one.measurement.unit)}
    return {
        2: "NM" if one.measurement else "CE",
        3: _coded(one.code, one.local_code),
        4: SIDES[one.side],
        **value,
        8: one.flag,
        11: "X" if lacking else STATUSES[status],
        16: _person(one.signature.signer) if one.signature else "",
        17: _coded(AUTOMATIC) if one.model else "",
        18: (one.model, "RETIGON") if one.model else "",
    }


def _results(content: VisitContent, told: Report, pdf: bytes | None) -> list[Fields]:
    whole: Fields = {8: told.flag, 11: STATUSES[told.status]}
    recommendation = _coded(told.recommendation) if told.recommendation else ""
    results: list[Fields] = [
        {2: "ST", 3: _coded(STUDY), 5: content.header.study_uid, 11: "O"},
        {2: "CE", 3: _coded(RECOMMENDATION), 5: recommendation, **whole},
        *(_observation(one, told.status) for one in told.observations),
        {2: "TX", 3: _coded(REPORT), 4: "1", 5: [(paragraph,) for paragraph in told.paragraphs], **whole},
    ]
    if pdf:
        data = ("", "Application", "PDF", "Base64", base64.b64encode(pdf).decode())
        results.append({2: "ED", 3: _coded(REPORT), 4: "2", 5: data, **whole})
    return [{1: str(number), **fields} for number, fields in enumerate(results, 1)]


def oru(
    content: VisitContent,
    advice: Advice,
    destination: Hl7Destination,
    control_id: str,
    pdf: bytes | None = None,
) -> bytes:
    """The message in UTF-8, without MLLP's frame. A control ID has at most 20 characters."""
    told, header = report(content, advice), content.header
    priority = ("A", "ASAP", "HL70485") if told.flag == "AA" else ("R", "Routine", "HL70485")
    heading: Fields = {
        3: tuple(destination.sending_application.split("^")),
        4: tuple(destination.sending_facility.split("^")),
        5: tuple(destination.receiving_application.split("^")),
        6: tuple(destination.receiving_facility.split("^")),
        7: _now(),
        9: ("ORU", "R01", "ORU_R01"),
        10: control_id,
        11: "P",
        12: "2.5.1",
        18: "UNICODE UTF-8",
    }
    encounter: Fields = {1: "1", 2: "U", 8: _person(header.referring_physician)}
    if header.visit_number:
        encounter |= {19: header.visit_number, 51: "V"}
    segments = [
        _segment("MSH", heading),
        _segment("PID", _patient(header, destination)),
        _segment("PV1", encounter),
        _segment("OBR", _order(content, told, priority[0])),
        _segment("TQ1", {1: "1", 9: priority}),
        *(_segment("OBX", fields) for fields in _results(content, told, pdf)),
    ]
    return str(_RULES.create_message(segments)).encode()
