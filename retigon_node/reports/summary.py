"""A visit on one page, as an Encapsulated PDF."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from jinja2 import Environment, PackageLoader
from pydicom import uid

from retigon_node import text
from retigon_node.dicom.build import item, pointer
from retigon_node.findings import Eye
from retigon_node.headers import Header, Reference
from retigon_node.images import Photo
from retigon_node.records import Result
from retigon_node.reports import panels, wording
from retigon_node.reports.document import Document, Site, finish, replaced

_TEMPLATES = Environment(loader=PackageLoader("retigon_node.reports", ""), autoescape=True)


@dataclass(frozen=True)
class Shown:
    """The photograph that speaks for an eye."""

    header: Header
    result: Result
    photo: Photo | None
    photographs: int
    later: str | None = None
    """The headline of a more serious result that arrived after the clinician decided."""


def _pictures(shown: Shown) -> list[str]:
    if not shown.photo:
        return []
    disc = shown.result.finding.disc if shown.result.finding else None
    close = [panels.with_outlines(panels.enlarged(shown.photo, disc, 480), disc)] if disc else []
    return [panels.data_url(pixels) for pixels in (panels.whole(shown.photo, 720, disc), *close)]


def render_pdf(html: str) -> bytes:
    from weasyprint import HTML, URLFetcher

    return bytes(HTML(string=html, url_fetcher=URLFetcher(allowed_protocols={"data"})).write_pdf())


def visit_summary(
    header: Header, shown: Sequence[Shown], site: Site, predecessor: Reference | None
) -> Document:
    """With nothing to show, it says that the earlier summary is withdrawn."""
    by_eye = {entry.header.eye: entry for entry in shown}
    eyes = [eye for eye in Eye if eye in by_eye or (eye is not Eye.UNKNOWN and set(by_eye) != {Eye.UNKNOWN})]
    context: dict[str, Any] = {"header": header, "site": site, "predecessor": predecessor, "by_eye": by_eye}
    page = _TEMPLATES.get_template("summary.html").render(
        context,
        eyes=eyes,
        pictures=_pictures,
        text=text,
        wording=wording,
        now=datetime.now().astimezone(),
    )
    pdf = render_pdf(page)
    sources = [pointer(entry.header.sop_class_uid, entry.header.sop_instance_uid) for entry in shown]
    dataset = item(
        SOPClassUID=uid.EncapsulatedPDFStorage,
        Modality="DOC",
        SeriesNumber=9003,
        SeriesDescription="Glaucoma visit summary" + (", updated" if predecessor else ""),
        DocumentTitle="Glaucoma screening: visit summary",
        ConversionType="WSD",
        BurnedInAnnotation="YES",
        AcquisitionDateTime="",
        ConceptNameCodeSequence=[],
        MIMETypeOfEncapsulatedDocument="application/pdf",
        EncapsulatedDocument=pdf + b"\0" * (len(pdf) % 2),
        EncapsulatedDocumentLength=len(pdf),
    )
    if sources:
        dataset.SourceInstanceSequence = sources
    if predecessor:
        dataset.PredecessorDocumentsSequence = [replaced(header, predecessor)]
    return finish(dataset, header, site, uid.ExplicitVRLittleEndian)
