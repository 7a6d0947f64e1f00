"""A worklist item as the data set of a Unified Procedure Step."""

from collections.abc import Collection, Sequence
from datetime import datetime

from pydicom import Dataset
from pynetdicom.sop_class import UnifiedProcedureStepPush

from retigon_node.chart.facts import Case
from retigon_node.chart.standing import Reason
from retigon_node.dicom.build import coded, item, source_pointer
from retigon_node.dicom.header import text
from retigon_node.findings import Eye
from retigon_node.settings import Settings
from retigon_node.store.reviews import Item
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
    opened = f"{datetime.fromtimestamp(review.opened_at).astimezone():%Y%m%d%H%M%S}"
    step.update(
        item(
            SpecificCharacterSet="ISO_IR 192",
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
