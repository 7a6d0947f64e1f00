"""What every object that the node makes has in common: whose it is, who made it, and its encoding."""

from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import Any

from pydicom import Dataset

from retigon_node import __version__
from retigon_node.dicom.build import coded, item, new_uid, pointer
from retigon_node.dicom.encode import Attributes, attributes_of, file_start
from retigon_node.dicom.identity import Source
from retigon_node.headers import MANUFACTURER, Header, Reference
from retigon_node.reports import codes
from retigon_node.reports.content import concept

DOCUMENT_MODALITIES = ("SR", "KO")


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


def replaced(predecessor: Reference) -> Dataset:
    """An item of the Predecessor Documents Sequence."""
    return study_pointer(predecessor, PurposeOfReferenceCodeSequence=[coded(*codes.REPLACED)])


def _accession(source: Source) -> dict[str, Any]:
    accession: dict[str, Any] = {"AccessionNumber": source["accession_number"]}
    if issuer := source["accession_issuer"]:
        accession["IssuerOfAccessionNumberSequence"] = [{"LocalNamespaceEntityID": issuer}]
    return accession


def _study(source: Source) -> Attributes:
    """With `Source.patient`, an allow-list: anything else in a source's header stays there."""
    study = {
        "StudyInstanceUID": source["study_uid"],
        "StudyDate": source["study_date"],
        "StudyTime": source["study_time"],
        "StudyID": source["study_id"],
        "StudyDescription": source["study_description"],
        "ReferringPhysicianName": source["referring_physician"],
        **_accession(source),
    }
    return study | {"AdmissionID": source["visit_number"]} if source["visit_number"] else study


def _request(source: Source) -> Attributes:
    """The order that a report answers, if the source names one."""
    numbers = {
        "PlacerOrderNumberImagingServiceRequest": source["placer_order"],
        "FillerOrderNumberImagingServiceRequest": source["filler_order"],
        "RequestedProcedureID": source["requested_procedure_id"],
        **_accession(source),
    }
    order = {
        "StudyInstanceUID": source["study_uid"],
        "ReferencedStudySequence": [],
        "RequestedProcedureDescription": "",
        "RequestedProcedureCodeSequence": [],
        **numbers,
    }
    return {"ReferencedRequestSequence": [order]} if any(numbers.values()) else {}


def _now(header: Header) -> datetime:
    """In the source's zone if it names one, since one offset covers the study's time and the result's."""
    if not (zone := header.time_zone):
        return datetime.now().astimezone()
    return datetime.now(timezone(timedelta(hours=int(zone[:3]), minutes=int(zone[0] + zone[3:]))))


def _making(now: datetime, institution: str) -> Attributes:
    day, time, zone = f"{now:%Y%m%d %H%M%S.%f %z}".split()
    equipment = {
        "Manufacturer": MANUFACTURER,
        "ManufacturerModelName": MANUFACTURER,
        "SoftwareVersions": __version__,
        "InstitutionName": institution,
    }
    contribution = {
        "PurposeOfReferenceCodeSequence": concept("PurposeOfReferenceCodeSequence", codes.PROCESSING),
        "ContributionDateTime": f"{day}{time}{zone}",
        **equipment,
    }
    return {
        **dict.fromkeys(("InstanceCreationDate", "SeriesDate", "ContentDate"), day),
        **dict.fromkeys(("InstanceCreationTime", "SeriesTime", "ContentTime"), time),
        "TimezoneOffsetFromUTC": zone,
        "ContributingEquipmentSequence": [contribution],
        **equipment,
    }


def finish(content: Dataset | Attributes, header: Header, site: Site, transfer_syntax: str) -> Document:
    """File the object with its source, and encode it. It gets a series of its own: viewers show one SR each.

    `transfer_syntax` is Explicit VR Little Endian, or that of the encapsulated pixels.
    """
    own = attributes_of(content) if isinstance(content, Dataset) else content
    source = Source(header)
    reference = Reference(
        sop_class_uid=own["SOPClassUID"],
        sop_instance_uid=new_uid(),
        series_uid=new_uid(),
        study_uid=header.study_uid,
    )
    attributes = {
        **own,
        **source.patient(),
        **_study(source),
        **(_request(source) if own["Modality"] in DOCUMENT_MODALITIES else {}),
        **_making(_now(header), site.institution if source.can_write(site.institution) else ""),
        "SOPInstanceUID": reference.sop_instance_uid,
        "SeriesInstanceUID": reference.series_uid,
        "InstanceNumber": 1,
    }
    start = file_start(reference.sop_class_uid, reference.sop_instance_uid, transfer_syntax)
    return Document(reference, transfer_syntax, start + source.encode(attributes))
