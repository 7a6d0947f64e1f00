"""A worklist item as the data set of a Unified Procedure Step."""

import io
from collections.abc import Collection, Sequence
from datetime import datetime

from pydicom import Dataset
from pydicom.filereader import read_dataset
from pynetdicom.sop_class import UnifiedProcedureStepPush

from retigon_node.chart.facts import Case
from retigon_node.chart.standing import Reason
from retigon_node.dicom.build import coded, item, source_pointer
from retigon_node.dicom.characters import UTF_8
from retigon_node.dicom.convert import keep_bytes
from retigon_node.dicom.identity import Source
from retigon_node.dicom.matching import period, zone_of
from retigon_node.dicom.values import MAX_TEXT, text
from retigon_node.findings import Eye
from retigon_node.settings import Settings
from retigon_node.store.reviews import Item
from retigon_node.store.steps import Wanted
from retigon_node.text import person

SCHEDULED, IN_PROGRESS, COMPLETED, CANCELED = "SCHEDULED", "IN PROGRESS", "COMPLETED", "CANCELED"
FINAL_STATE_NEEDS = (
    "PerformedProcedureStepStartDateTime",
    "PerformedProcedureStepEndDateTime",
    "PerformedStationNameCodeSequence",
    "PerformedWorkitemCodeSequence",
)
PRIORITIES = {
    Reason.HOLD: "HIGH",
    Reason.CONFLICT: "HIGH",
    Reason.UNCERTAIN: "HIGH",
    Reason.UNGRADABLE: "MEDIUM",
    Reason.AUDIT: "LOW",
}


def state_of(review: Item) -> str:
    if review.closed_at:
        return COMPLETED if review.closure in ("signed", COMPLETED) else CANCELED
    return IN_PROGRESS if review.claimant else SCHEDULED


def _values(query: Dataset, keyword: str) -> list[str] | None:
    """What a key names outright; None if it is empty, has a wildcard or may be spelt in several ways."""
    value = text(query, keyword)
    is_exact = value and value.isascii() and len(value) < MAX_TEXT and not {"*", "?"} & set(value)
    return value.split("\\") if is_exact else None


def wanted_by(query: Dataset) -> Wanted:
    """As much of a query as SQL can answer: it lets through every step that matches, and a few more."""
    priorities, states = (
        _values(query, "ScheduledProcedureStepPriority"),
        _values(query, "ProcedureStepState"),
    )
    starts = text(query, "ScheduledProcedureStepStartDateTime").strip("*")
    return Wanted(
        uids=_values(query, "SOPInstanceUID"),
        study_uids=_values(query, "StudyInstanceUID"),
        patient_ids=_values(query, "PatientID"),
        reasons=[reason for reason in Reason if PRIORITIES[reason] in priorities] if priorities else None,
        claimed=states == [IN_PROGRESS] if states in ([SCHEDULED], [IN_PROGRESS]) else None,
        opened=period(starts or "-", zone_of(query)),
    )


def _input(case: Case, settings: Settings) -> Dataset:
    archives = [destination.ae_title for destination in settings.archives]
    return item(
        TypeOfInstances="DICOM",
        StudyInstanceUID=case.header.study_uid,
        SeriesInstanceUID=case.header.series_uid,
        ReferencedSOPSequence=[source_pointer(case.header, case.frame)],
        DICOMRetrievalSequence=[item(RetrieveAETitle=title) for title in archives],
    )


def step_of(review: Item, cases: Sequence[Case], settings: Settings) -> Dataset:
    """Never with the transaction UID, which is the claimant's key."""
    reason, state = Reason(review.reason), state_of(review)
    step = Dataset.from_json(review.step["attributes"]) if review.step and state != SCHEDULED else Dataset()
    opened, zone = f"{datetime.fromtimestamp(review.opened_at).astimezone():%Y%m%d%H%M%S %z}".split()
    step.update(
        item(
            SpecificCharacterSet=UTF_8,
            TimezoneOffsetFromUTC=zone,
            SOPClassUID=UnifiedProcedureStepPush,
            SOPInstanceUID=review.uid,
            ProcedureStepState=state,
            ScheduledProcedureStepPriority=PRIORITIES[reason],
            ProcedureStepLabel=f"{Eye(review.eye).label}: {reason.label.lower()}",
            WorklistLabel="GLAUCOMA REVIEW",
            ScheduledProcedureStepStartDateTime=opened,
            ScheduledProcedureStepModificationDateTime=opened,
            ScheduledWorkitemCodeSequence=[coded("110005", "DCM", "Interpretation")],
            InputReadinessState="READY",
            InputInformationSequence=[_input(case, settings) for case in cases],
            PatientID=review.identity.patient_id,
            IssuerOfPatientID=review.identity.issuer,
            PatientName=review.identity.patient_name,
            PatientBirthDate=review.identity.birth_date,
            PatientSex=cases[0].header.sex if cases else "",
            StudyInstanceUID=review.study_uid,
        )
    )
    return step


def as_written(step: Dataset, review: Item, cases: Sequence[Case]) -> Dataset:
    """The step with its patient in the source's bytes and character set, as results have them."""
    source = Source(cases[0].header.filed_under(review.identity))
    if source.written:
        patient = read_dataset(io.BytesIO(source.encode(source.patient())), False, True)
        keep_bytes(patient)
        del step.SpecificCharacterSet
        step.update(patient)
        for performed in step.get("UnifiedProcedureStepPerformedProcedureSequence", ()):
            performed.SpecificCharacterSet = UTF_8  # It has the performer's name.
    return step


def _performed(attributes: Dataset) -> Dataset:
    return next(iter(attributes.get("UnifiedProcedureStepPerformedProcedureSequence", ())), Dataset())


def is_final(attributes: Dataset) -> bool:
    return all(_performed(attributes).get(keyword) for keyword in FINAL_STATE_NEEDS)


def own_report(attributes: Dataset, not_theirs: Collection[str]) -> str | None:
    """The named performer and their report, if the step gives both."""
    performed = _performed(attributes)
    names = (text(who, "HumanPerformerName") for who in performed.get("ActualHumanPerformersSequence", ()))
    outputs = (
        text(reference, "ReferencedSOPInstanceUID")
        for output in performed.get("OutputInformationSequence", ())
        for reference in output.get("ReferencedSOPSequence", ())
    )
    name = next(filter(None, map(person, names)), None)
    report = next((uid for uid in outputs if uid and uid not in not_theirs), None)
    return f"by {name}, report {report}" if name and report else None
