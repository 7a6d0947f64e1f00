"""What every object that the node makes has in common: whose it is, who made it, and its encoding."""

import io
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, timezone

from pydicom import Dataset, FileMetaDataset, dcmwrite
from pydicom.uid import UID

from retigon_node import __version__
from retigon_node.dicom.build import coded, item, new_uid, pointer
from retigon_node.headers import MANUFACTURER, Header, Reference


@dataclass(frozen=True)
class Site:
    device_uid: str
    institution: str


@dataclass(frozen=True)
class Document:
    reference: Reference
    transfer_syntax: str
    data: bytes


def study_pointer(to: Reference, **more: object) -> Dataset:
    """The hierarchical reference of PS3.3 table C.17-3."""
    instance = pointer(to.sop_class_uid, to.sop_instance_uid, **more)
    series = item(SeriesInstanceUID=to.series_uid, ReferencedSOPSequence=[instance])
    return item(StudyInstanceUID=to.study_uid, ReferencedSeriesSequence=[series])


def replaced(predecessor: Reference | Header, in_study: Reference | None = None) -> Dataset:
    """An item of the Predecessor Documents Sequence."""
    if isinstance(predecessor, Header):
        assert in_study
        predecessor = replace(in_study, study_uid=in_study.study_uid or predecessor.study_uid)
    purpose = coded("121360", "DCM", "Replaced report")
    return study_pointer(predecessor, PurposeOfReferenceCodeSequence=[purpose])


def _accession(header: Header) -> dict[str, object]:
    issuer = [item(LocalNamespaceEntityID=header.accession_issuer)]
    named = {"IssuerOfAccessionNumberSequence": issuer} if header.accession_issuer else {}
    return {"AccessionNumber": header.accession_number, **named}


def request(header: Header) -> list[Dataset]:
    """The Referenced Request Sequence: the order that a report answers, if the source names one."""
    if not (
        header.accession_number or header.placer_order or header.filler_order or header.requested_procedure_id
    ):
        return []
    order = item(
        StudyInstanceUID=header.study_uid,
        ReferencedStudySequence=[],
        PlacerOrderNumberImagingServiceRequest=header.placer_order,
        FillerOrderNumberImagingServiceRequest=header.filler_order,
        RequestedProcedureID=header.requested_procedure_id,
        RequestedProcedureDescription="",
        RequestedProcedureCodeSequence=[],
        **_accession(header),
    )
    return [order]


def _now(header: Header) -> datetime:
    """In the source's zone if it names one, since one offset covers the study's time and the result's."""
    if not (zone := header.time_zone):
        return datetime.now().astimezone()
    return datetime.now(timezone(timedelta(hours=int(zone[:3]), minutes=int(zone[0] + zone[3:]))))


def patient_and_study(header: Header) -> Dataset:
    """An allow-list: anything else in a source's header stays there."""
    dataset = item(
        SpecificCharacterSet="ISO_IR 192",
        PatientID=header.patient_id,
        IssuerOfPatientID=header.issuer,
        PatientName=header.patient_name,
        PatientBirthDate=header.birth_date,
        PatientSex=header.sex,
        StudyInstanceUID=header.study_uid,
        StudyDate=header.study_date,
        StudyTime=header.study_time,
        StudyID=header.study_id,
        StudyDescription=header.study_description,
        ReferringPhysicianName=header.referring_physician,
        **_accession(header),
    )
    if header.visit_number:
        dataset.AdmissionID = header.visit_number
    if header.universal_issuer:
        dataset.IssuerOfPatientIDQualifiersSequence = [
            item(
                UniversalEntityID=header.universal_issuer, UniversalEntityIDType=header.universal_issuer_type
            )
        ]
    return dataset


def finish(dataset: Dataset, header: Header, site: Site, transfer_syntax: UID) -> Document:
    """Name and encode the object. Each has its own series, as viewers show one SR per series."""
    now = _now(header)
    equipment = {
        "Manufacturer": MANUFACTURER,
        "ManufacturerModelName": MANUFACTURER,
        "SoftwareVersions": __version__,
        "InstitutionName": site.institution,
    }
    contribution = item(
        PurposeOfReferenceCodeSequence=[coded("109102", "DCM", "Processing Equipment")],
        ContributionDateTime=f"{now:%Y%m%d%H%M%S%z}",
        **equipment,
    )
    dataset.update(patient_and_study(header))
    dataset.update(
        item(
            SOPInstanceUID=new_uid(),
            SeriesInstanceUID=new_uid(),
            InstanceNumber=1,
            TimezoneOffsetFromUTC=f"{now:%z}",
            ContributingEquipmentSequence=[contribution],
            **equipment,
        )
    )
    for moment in ("InstanceCreation", "Series", "Content"):
        dataset.update(item(**{f"{moment}Date": f"{now:%Y%m%d}", f"{moment}Time": f"{now:%H%M%S.%f}"}))
    dataset.file_meta = FileMetaDataset(item(TransferSyntaxUID=transfer_syntax))
    encoded = io.BytesIO()
    dcmwrite(encoded, dataset, enforce_file_format=True)
    reference = Reference(
        sop_class_uid=dataset.SOPClassUID,
        sop_instance_uid=dataset.SOPInstanceUID,
        series_uid=dataset.SeriesInstanceUID,
        study_uid=header.study_uid,
    )
    return Document(reference, transfer_syntax, encoded.getvalue())
