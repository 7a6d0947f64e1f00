"""The TID 1500 content tree, built by highdicom, with placeholders for what differs between photographs."""

from dataclasses import dataclass

import numpy as np
from highdicom import sr
from highdicom.coding_schemes import CodingSchemeIdentificationItem
from pydicom import Dataset
from pydicom.sr.coding import Code

from retigon_node.dicom.build import item
from retigon_node.findings import Eye, Outcome
from retigon_node.headers import MANUFACTURER
from retigon_node.records import Kind
from retigon_node.reports import codes
from retigon_node.reports.document import Site
from retigon_node.text import RESEARCH_NOTICE

PLACEHOLDER = "1.1"
DOCUMENTS = {Kind.SR: sr.ComprehensiveSR, Kind.ENHANCED_SR: sr.EnhancedSR, Kind.SR_3D: sr.Comprehensive3DSR}
CONTAINS = sr.RelationshipTypeValues.CONTAINS


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Everything about a report that many photographs share. None of it identifies a patient."""

    kind: Kind
    site: Site
    source_class: str
    rows: int
    columns: int
    eye: Eye
    high_myopia: bool | None
    outcome: Outcome | None
    headline: str
    model: str | None
    signer: str | None
    urgent: bool
    other_finding: bool
    measurements: tuple[str, ...]
    outlines: int


def _observer(layout: Layout) -> sr.ObservationContext:
    if layout.signer:
        person = sr.PersonObserverIdentifyingAttributes(
            layout.signer, organization_name=layout.site.institution
        )
        return sr.ObservationContext(observer_person_context=sr.ObserverContext(codes.PERSON, person))
    device = sr.DeviceObserverIdentifyingAttributes(layout.site.device_uid, name=MANUFACTURER)
    return sr.ObservationContext(observer_device_context=sr.ObserverContext(codes.DEVICE, device))


def _evaluations(layout: Layout) -> list[sr.QualitativeEvaluation]:
    outcome = layout.outcome
    said = [(codes.OUTCOME, Code(codes.OUTCOME_VALUES[outcome], codes.PRIVATE, layout.headline))]
    if outcome:
        said.append((codes.GLAUCOMA, codes.VERDICTS.get(outcome, codes.UNDETERMINED)))
    # A signature is for an eye, and certifies only what the reviewer said: not that this photograph is good.
    if outcome is Outcome.UNGRADABLE:
        said.append((codes.QUALITY, codes.UNUSABLE))
    elif outcome and not layout.signer:
        said.append((codes.QUALITY, codes.USABLE))
    if outcome and not layout.signer:
        said.append((codes.HIGH_MYOPIA, codes.MYOPIA_STATES[layout.high_myopia]))
    if layout.urgent:
        said.append((codes.URGENT, codes.YES))
    return [sr.QualitativeEvaluation(name, value) for name, value in said]


def _group(layout: Layout, structure: Code, **content: object) -> sr.MeasurementsAndQualitativeEvaluations:
    content |= {
        "tracking_identifier": sr.TrackingIdentifier(
            PLACEHOLDER, f"{structure.meaning}, {layout.eye.label.lower()}"
        ),
        "finding_type": structure,
        "finding_sites": [sr.FindingSite(codes.EYE, laterality=codes.SIDES.get(layout.eye))],
    }
    if not layout.outlines:
        source = sr.SourceImageForMeasurementGroup(layout.source_class, PLACEHOLDER)
        return sr.MeasurementsAndQualitativeEvaluations(source_images=[source], **content)  # type: ignore[arg-type]
    on = sr.SourceImageForRegion(layout.source_class, PLACEHOLDER)
    region = sr.ImageRegion(sr.GraphicTypeValues.POLYLINE, np.zeros((2, 2)), on)
    return sr.PlanarROIMeasurementsAndQualitativeEvaluations(referenced_region=region, **content)  # type: ignore


def lay_out(layout: Layout) -> Dataset:
    source = item(
        SOPClassUID=layout.source_class,
        Modality="OP",
        Rows=layout.rows,
        Columns=layout.columns,
        **dict.fromkeys(("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID"), PLACEHOLDER),
        **dict.fromkeys(("PatientID", "PatientName", "PatientBirthDate", "PatientSex")),
        **dict.fromkeys(("AccessionNumber", "StudyID", "StudyDate", "StudyTime")),
    )
    numbers = (codes.MEASUREMENTS[name] for name in layout.measurements)
    disc = _group(
        layout,
        codes.DISC,
        algorithm_id=sr.AlgorithmIdentification(MANUFACTURER, layout.model) if layout.model else None,
        measurements=[sr.Measurement(name, 0.0, unit) for name, unit in numbers],
        qualitative_evaluations=_evaluations(layout),
    )
    groups = [disc, _group(layout, codes.CUP)] if layout.outlines == 2 else [disc]
    [root] = sr.MeasurementReport(_observer(layout), codes.PROCEDURE, groups, referenced_images=[source])
    words = sr.ContainerContentItem(codes.EVALUATIONS, relationship_type=CONTAINS)
    words.ContentSequence = sr.ContentSequence(
        [
            sr.TextContentItem(codes.SUMMARY, PLACEHOLDER, CONTAINS),
            sr.TextContentItem(codes.NOTICE, RESEARCH_NOTICE, CONTAINS),
        ]
    )
    if layout.other_finding:
        words.ContentSequence.append(sr.TextContentItem(codes.OTHER_FINDING, PLACEHOLDER, CONTAINS))
    root.ContentSequence.append(words)
    # A withdrawal is an administrator's act, not a reading, so nobody verifies it.
    verified = bool(layout.signer and layout.outcome)
    document: Dataset = DOCUMENTS[layout.kind](
        evidence=[source],
        content=root,
        series_instance_uid=PLACEHOLDER,
        series_number=9001,
        sop_instance_uid=PLACEHOLDER,
        instance_number=1,
        is_complete=True,
        is_final=bool(layout.signer or not layout.outcome),
        is_verified=verified,
        verifying_observer_name=layout.signer if verified else None,
        verifying_organization=layout.site.institution if verified else None,
        specific_character_set="ISO_IR 192",
        coding_schemes=[CodingSchemeIdentificationItem(codes.PRIVATE, name=MANUFACTURER)],
    )
    del document.ContributingEquipmentSequence  # It would date every report from the day of this call.
    return document
