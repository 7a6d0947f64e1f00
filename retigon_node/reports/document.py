"""What every object that the node makes has in common: whose it is, who made it, and its encoding."""

import io
from dataclasses import dataclass
from datetime import datetime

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


def study_pointer(study_uid: str, to: Reference, **more: object) -> Dataset:
    """The hierarchical reference of PS3.3 table C.17-3."""
    instance = pointer(to.sop_class_uid, to.sop_instance_uid, **more)
    series = item(SeriesInstanceUID=to.series_uid, ReferencedSOPSequence=[instance])
    return item(StudyInstanceUID=study_uid, ReferencedSeriesSequence=[series])


def replaced(header: Header, predecessor: Reference) -> Dataset:
    purpose = coded("121360", "DCM", "Replaced report")
    return study_pointer(header.study_uid, predecessor, PurposeOfReferenceCodeSequence=[purpose])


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
        AccessionNumber=header.accession_number,
        StudyDescription=header.study_description,
        ReferringPhysicianName=header.referring_physician,
    )
    if header.universal_issuer:
        dataset.IssuerOfPatientIDQualifiersSequence = [
            item(
                UniversalEntityID=header.universal_issuer, UniversalEntityIDType=header.universal_issuer_type
            )
        ]
    return dataset


def finish(dataset: Dataset, header: Header, site: Site, transfer_syntax: UID) -> Document:
    """Name and encode the object. Each has its own series, as viewers show one SR per series."""
    now = datetime.now().astimezone()
    dataset.update(patient_and_study(header))
    dataset.update(
        item(
            SOPInstanceUID=new_uid(),
            SeriesInstanceUID=new_uid(),
            InstanceNumber=1,
            Manufacturer=MANUFACTURER,
            ManufacturerModelName=MANUFACTURER,
            SoftwareVersions=__version__,
            InstitutionName=site.institution,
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
    )
    return Document(reference, transfer_syntax, encoded.getvalue())
