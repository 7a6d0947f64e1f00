"""The interface analyst's page against the code. `python -m tests.test_ehr_manual` rewrites its samples."""

import json
import re
import tomllib
from dataclasses import replace
from pathlib import Path

import hl7

from retigon_node.chart.standing import Recommendation
from retigon_node.ehr import fhir
from retigon_node.ehr.oru import oru
from retigon_node.findings import Eye, Outcome
from retigon_node.settings import Settings
from retigon_node.settings.advice import Advice
from retigon_node.settings.destinations import FhirDestination, Hl7Destination, OAuthClient
from retigon_node.web.api import router
from retigon_node.web.api_records import visit_result
from tests.rig.visits import HEADER, case, decision, visit

MANUAL = Path(__file__).parent.parent / "docs/ehr.md"
SAMPLES = re.compile(r"(?<=```hl7\n).*?(?=\n```)|(?<=```json\n).*?(?=\n```)", re.DOTALL)
PAGE = MANUAL.read_text()
TABLES = "\n".join(line for line in PAGE.splitlines() if line.startswith("|"))
QUOTED = set(re.findall(r"`([^`]+)`", TABLES))
TO_HL7, TO_FHIR = Settings.model_validate(
    {"data_dir": "."} | tomllib.loads(re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1])
).destinations


def messages(content, pdf=None):
    message = oru(content, Advice(), TO_HL7, "9c04e1b7d2a85f3360be", pdf).decode()
    return message, json.loads(fhir.transaction(content, Advice(), TO_FHIR, pdf))


def printed(value, indent=""):
    """JSON in which whatever is short stays on one line."""
    if len(line := json.dumps(value)) + len(indent) < 130 or not isinstance(value, dict | list):
        return line
    inner = indent + "  "
    if isinstance(value, list):
        return "[" + ", ".join(printed(one, indent) for one in value) + "]"
    return (
        "{\n" + ",\n".join(f'{inner}"{k}": {printed(v, inner)}' for k, v in value.items()) + f"\n{indent}}}"
    )


def samples():
    content = visit(case(1, Eye.RIGHT, Outcome.GLAUCOMA_SUSPECTED))
    message, bundle = messages(content)
    now = hl7.parse(message)["MSH.F7"]
    for entry in bundle["entry"]:
        entry["resource"]["issued"] = "2027-01-02T09:32:10+01:00"
    return [
        message.replace(now, "20270102093210+0100").strip().replace("\r", "\n"),
        printed(bundle),
        printed(visit_result(content.standing, Advice()).model_dump(mode="json")),
    ]


def test_the_samples_are_what_the_code_makes():
    assert SAMPLES.findall(PAGE) == samples()


def test_every_field_and_code_is_described():
    header = replace(HEADER, requested_procedure_id="R1")
    outcomes = {
        Eye.RIGHT: Outcome.GLAUCOMA_SUSPECTED,
        Eye.LEFT: Outcome.NO_GLAUCOMA,
        Eye.UNKNOWN: Outcome.UNGRADABLE,
    }
    cases = [
        case(number, eye, outcome, header, signature=decision(outcome, number))
        for number, (eye, outcome) in enumerate(outcomes.items(), 1)
    ]
    message, bundle = messages(visit(*cases), b"%PDF")
    filled = {f"{one[0]}-{n}" for one in hl7.parse(message) for n in range(1, len(one)) if str(one[n])}
    described = set(re.findall(r"\b[A-Z]{2}[A-Z1]-\d+\b", TABLES))
    not_sent = {"MSH-4", "MSH-5", "MSH-6", "MSA-1", "ERR-3", "UTF-8"}
    assert filled - {"MSH-1", "MSH-2"} == described - not_sent
    assert {name for entry in bundle["entry"] for name in entry["resource"]} - {"resourceType"} <= QUOTED
    numbers = set(re.findall(r"(\d[\d-]+)\^[^^|]+\^(?:SCT|DCM|LN)", message))
    assert numbers | {site.value for site in fhir.SITES.values()} | set(Recommendation) <= QUOTED
    assert {fhir.IDENTIFIERS, fhir.SYSTEMS["99RETIGON"], *fhir.STATUSES.values()} <= QUOTED


def test_every_key_and_request_is_described():
    keys = {key for section in (Hl7Destination, FhirDestination, OAuthClient) for key in section.model_fields}
    assert keys - {"name", "protocol"} <= QUOTED
    assert {f"{method} {route.path}" for route in router.routes for method in route.methods} <= QUOTED


if __name__ == "__main__":
    fresh = iter(samples())
    MANUAL.write_text(SAMPLES.sub(lambda _: next(fresh), PAGE))
