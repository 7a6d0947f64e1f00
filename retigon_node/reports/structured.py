"""A result as a Structured Report that follows TID 1500."""

from collections.abc import Sequence
from datetime import datetime

from pydicom import uid

from retigon_node.dicom.build import new_uid, source_pointer
from retigon_node.dicom.encode import Attributes, attributes_of
from retigon_node.findings import PRIVATE, Code, Outcome, Outline
from retigon_node.headers import MANUFACTURER, Header, Reference
from retigon_node.records import Decision, Kind, Result
from retigon_node.reports import codes, content
from retigon_node.reports.content import ACQUISITION, MODIFIES, OBSERVATION, Item
from retigon_node.reports.document import Document, Site, finish, replaced, study_pointer
from retigon_node.reports.wording import headline, sentence, series_description
from retigon_node.text import RESEARCH_NOTICE

CLASSES = {
    Kind.SR: uid.ComprehensiveSRStorage,
    Kind.ENHANCED_SR: uid.EnhancedSRStorage,
    Kind.SR_3D: uid.Comprehensive3DSRStorage,
}


def _observer(decision: Decision | None, site: Site) -> list[Item]:
    if decision:
        return [
            content.code(codes.OBSERVER_TYPE, codes.PERSON, OBSERVATION),
            content.person(codes.PERSON_NAME, decision.signer),
            content.text(codes.ORGANIZATION, site.institution, OBSERVATION),
        ]
    return [
        content.code(codes.OBSERVER_TYPE, codes.DEVICE, OBSERVATION),
        content.uid(codes.DEVICE_UID, site.device_uid),
        content.text(codes.DEVICE_NAME, MANUFACTURER, OBSERVATION),
    ]


def _library(header: Header, source: Item) -> Item:
    described = [
        content.code(codes.MODALITY, codes.PHOTOGRAPHY, ACQUISITION),
        content.number(codes.ROWS, header.rows, codes.PIXELS, ACQUISITION),
        content.number(codes.COLUMNS, header.columns, codes.PIXELS, ACQUISITION),
    ]
    group = content.container(codes.LIBRARY_GROUP, [content.image(codes.SOURCE, source, children=described)])
    return content.container(codes.LIBRARY, [group])


def _measurements(result: Result) -> list[Item]:
    """A clinician's report leaves the model's numbers to the one that it replaces."""
    if result.decision or not (finding := result.finding):
        return []
    values = ((name, getattr(finding, field), unit) for field, (name, unit) in codes.MEASUREMENTS.items())
    return [
        content.text(codes.ALGORITHM_NAME, MANUFACTURER, MODIFIES),
        content.text(codes.ALGORITHM_VERSION, finding.model, MODIFIES),
        *(content.number(name, value, unit) for name, value, unit in values if value is not None),
    ]


def _evaluations(result: Result, header: Header) -> list[Item]:
    outcome, decision = result.outcome, result.decision
    said = [(codes.OUTCOME, Code(codes.OUTCOME_VALUES[outcome], PRIVATE, headline(result)))]
    if outcome:
        said.append((codes.GLAUCOMA, codes.VERDICTS.get(outcome, codes.UNDETERMINED)))
    # A signature is for an eye, and certifies only what the reviewer said: not that this photograph is good.
    if outcome is Outcome.UNGRADABLE:
        said.append((codes.QUALITY, codes.UNUSABLE))
    elif outcome and not decision:
        said.append((codes.QUALITY, codes.USABLE))
    if outcome and not decision:
        said.append((codes.HIGH_MYOPIA, codes.MYOPIA_STATES[header.high_myopia]))
    if decision and decision.urgent:
        said.append((codes.URGENT, codes.YES))
    return [content.code(name, value) for name, value in said]


def _group(structure: Code, header: Header, said: list[Item], outline: Outline, source: Item) -> Item:
    """TID 1410 around an outline; without one, TID 1501."""
    side = codes.SIDES.get(header.eye)
    laterality = (content.code(codes.LATERALITY, side, MODIFIES),) if side else ()
    items = [
        content.text(codes.TRACKING_NAME, f"{structure.meaning}, {header.eye.label.lower()}", OBSERVATION),
        content.uid(codes.TRACKING_UID, new_uid()),
        content.code(codes.FINDING, structure),
        content.code(codes.FINDING_SITE, codes.EYE, MODIFIES, laterality),
        *said,
    ]
    if not outline:
        return content.container(codes.GROUP, [*items, content.image(codes.MEASURED_IMAGE, source)], "1501")
    region = content.polygon(codes.REGION, outline, content.image(codes.SOURCE, source, "SELECTED FROM"))
    return content.container(codes.GROUP, [*items, region], "1410")


def _tree(result: Result, header: Header, frame: int, site: Site) -> Attributes:
    source, decision = attributes_of(source_pointer(header, frame)), result.decision
    disc = result.finding.disc if result.finding and not decision else None
    said = [*_measurements(result), *_evaluations(result, header)]
    groups = [_group(codes.DISC, header, said, disc.outline if disc else (), source)]
    if disc and disc.outline and disc.cup_outline:
        groups.append(_group(codes.CUP, header, [], disc.cup_outline, source))
    words = [
        content.text(codes.SUMMARY, sentence(result, header)),
        content.text(codes.NOTICE, RESEARCH_NOTICE),
    ]
    if decision and decision.other_finding:
        words.append(content.text(codes.OTHER_FINDING, decision.other_finding))
    sections = [
        content.code(codes.LANGUAGE, codes.ENGLISH, MODIFIES),
        *_observer(decision, site),
        content.code(codes.PROCEDURE_REPORTED, codes.PROCEDURE, MODIFIES),
        _library(header, source),
        content.container(codes.IMAGING_MEASUREMENTS, groups),
        content.container(codes.EVALUATIONS, words),
    ]
    return content.container(codes.TITLE, sections, "1500", relationship="")


def _verification(decision: Decision | None, site: Site) -> Attributes:
    """A withdrawal is an administrator's act or the node's, not a reading, so nobody verifies it."""
    if not decision or not decision.verdict:
        return {"VerificationFlag": "UNVERIFIED"}
    observer = {
        "VerifyingObserverName": decision.signer,
        "VerifyingObserverIdentificationCodeSequence": [],
        "VerifyingOrganization": site.institution,
        "VerificationDateTime": f"{datetime.fromtimestamp(decision.signed_at).astimezone():%Y%m%d%H%M%S%z}",
    }
    return {"VerificationFlag": "VERIFIED", "VerifyingObserverSequence": [observer]}


def structured_report(
    kind: Kind, result: Result, header: Header, frame: int, site: Site, predecessors: Sequence[Reference]
) -> Document:
    """The report on one frame, counted from 0, naming every earlier report that it replaces."""
    report = {
        "SOPClassUID": CLASSES[kind],
        "Modality": "SR",
        "SeriesNumber": 9001,
        "SeriesDescription": series_description("report", result, header),
        "CodingSchemeIdentificationSequence": [
            {"CodingSchemeDesignator": PRIVATE, "CodingSchemeName": MANUFACTURER}
        ],
        "ReferencedPerformedProcedureStepSequence": [],
        "PerformedProcedureCodeSequence": [],
        "CurrentRequestedProcedureEvidenceSequence": [study_pointer(header.reference)],
        "CompletionFlag": "COMPLETE",
        "PreliminaryFlag": "FINAL" if result.decision or not result.outcome else "PRELIMINARY",
        **_verification(result.decision, site),
        **_tree(result, header, frame, site),
    }
    if predecessors:
        report["PredecessorDocumentsSequence"] = [replaced(earlier) for earlier in predecessors]
    return finish(report, header, site, uid.ExplicitVRLittleEndian)
