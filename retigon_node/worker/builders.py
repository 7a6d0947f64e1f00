"""The builder of each format in `chart.formats`. Each imports what only it needs."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, replace

from retigon_node.chart.contents import PhotographContent, VisitContent
from retigon_node.records import envelope_of
from retigon_node.reports.document import Document, Site
from retigon_node.reports.picture import result_picture
from retigon_node.reports.rejection import rejection_note
from retigon_node.reports.structured import structured_report
from retigon_node.settings import Settings
from retigon_node.settings.destinations import FhirDestination, Hl7Destination, Record


@dataclass(frozen=True)
class Built:
    uid: str
    envelope: Mapping[str, str]
    data: bytes
    suffix: str
    shows_previous: bool = False
    """Whether it shows `VisitContent.previous`."""


def _dicom(document: Document) -> Built:
    envelope = envelope_of(document.reference, document.transfer_syntax)
    return Built(document.reference.sop_instance_uid, envelope, document.data, "dcm")


def report(content: PhotographContent, site: Site, _: Settings) -> Built:
    kind, result, header = content.kind, content.result, content.header
    return _dicom(structured_report(kind, result, header, content.frame, site, content.predecessors))


def picture(content: PhotographContent, site: Site, _: Settings) -> Built:
    photo = content.photo() if content.result.outcome else None
    return _dicom(result_picture(content.result, content.header, content.frame, photo, site))


def rejection(content: PhotographContent, site: Site, _: Settings) -> Built:
    return _dicom(rejection_note(content.header, content.predecessors, site))


def summary(content: VisitContent, site: Site, settings: Settings) -> Built:
    from retigon_node.reports.summary import visit_summary

    return replace(_dicom(visit_summary(content, site, settings.advice)), shows_previous=True)


def _addressed(content: VisitContent, settings: Settings) -> tuple[Record, bytes | None]:
    """The destination, and the PDF if it takes one."""
    destination = next(to for to in settings.destinations if to.name == content.destination)
    assert isinstance(destination, Record)
    if not destination.pdf:
        return destination, None
    from retigon_node.reports.summary import visit_pdf

    return destination, visit_pdf(content, settings.institution, settings.advice)


def hl7(content: VisitContent, _: Site, settings: Settings) -> Built:
    from retigon_node.ehr.oru import oru

    (destination, pdf), control_id = _addressed(content, settings), secrets.token_hex(10)
    assert isinstance(destination, Hl7Destination)
    return Built(
        control_id, {}, oru(content, settings.advice, destination, control_id, pdf), "hl7", bool(pdf)
    )


def fhir(content: VisitContent, _: Site, settings: Settings) -> Built:
    from retigon_node.ehr.fhir import transaction

    destination, pdf = _addressed(content, settings)
    assert isinstance(destination, FhirDestination)
    return Built(
        secrets.token_hex(10), {}, transaction(content, settings.advice, destination, pdf), "json", bool(pdf)
    )
