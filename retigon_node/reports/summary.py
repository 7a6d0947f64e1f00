"""A visit on one page, as a PDF that can be handed to a family doctor."""

from dataclasses import dataclass
from datetime import datetime

from jinja2 import Environment, PackageLoader
from pydicom import uid

from retigon_node import text
from retigon_node.chart.contents import VisitContent
from retigon_node.chart.standing import EyeStanding, Photograph
from retigon_node.dicom.build import item, pointer
from retigon_node.findings import Disc, Eye
from retigon_node.reports import panels, score, visit, wording
from retigon_node.reports.document import Document, Site, finish, replaced
from retigon_node.settings.advice import Advice

TILE = 400
MAX_COLUMNS = 3

_TEMPLATES = Environment(loader=PackageLoader("retigon_node.reports", ""), autoescape=True)
_TEMPLATES.globals |= {"text": text, "wording": wording, "visit": visit, "score": score}
_TEMPLATES.filters["bounded"] = wording.bounded


@dataclass(frozen=True)
class Column:
    side: Eye
    eye: EyeStanding | None
    before: Photograph | None
    """What spoke for the same eye at the previous visit."""
    pictures: dict[str, str]
    """Data URLs by their captions."""


def _disc(photograph: Photograph) -> Disc | None:
    return photograph.case.finding.disc if photograph.case.finding else None


def _pictures(content: VisitContent, lead: Photograph, before: Photograph | None) -> dict[str, str]:
    if not (photo := content.photo(lead.case)):
        return {}
    views = {}
    if disc := _disc(lead):
        close = panels.enlarged(photo, disc, TILE)
        views = {"Optic disc": close, "Disc and cup, automatic": panels.with_outlines(close, disc)}
    views["Whole photograph"] = panels.whole(photo, TILE, disc)
    if before and (earlier_disc := _disc(before)) and (earlier := content.photo(before.case)):
        views["Disc at the previous visit"] = panels.enlarged(earlier, earlier_disc, TILE)
    return {caption: panels.data_url(pixels) for caption, pixels in views.items()}


def _columns(content: VisitContent) -> list[Column]:
    """Right and left, unless no photograph names its side; then the most serious of unknown side."""
    sides = {side: visit.leads(content.standing, side) for side in (Eye.RIGHT, Eye.LEFT)}
    shown = [(side, eyes[0] if eyes else None) for side, eyes in sides.items() if any(sides.values())]
    shown += [(Eye.UNKNOWN, eye) for eye in visit.leads(content.standing, Eye.UNKNOWN)]
    earlier = {eye.eye: eye.lead for eye in content.previous.eyes} if content.previous else {}
    columns = []
    for side, eye in shown[:MAX_COLUMNS]:
        before = None if side is Eye.UNKNOWN else earlier.get(side)
        columns.append(
            Column(side, eye, before, _pictures(content, eye.lead, before) if eye and eye.lead else {})
        )
    return columns


def render_pdf(html: str) -> bytes:
    from weasyprint import HTML, URLFetcher

    return bytes(HTML(string=html, url_fetcher=URLFetcher(allowed_protocols={"data"})).write_pdf())


def visit_pdf(content: VisitContent, institution: str, advice: Advice) -> bytes:
    """The page alone, for a message to carry."""
    advised = None if content.withdrawn else visit.advised(content.standing, advice)
    columns = _columns(content) if advised else []
    page = _TEMPLATES.get_template("summary.html").render(
        content=content,
        header=content.header,
        institution=institution,
        advised=advised or visit.WITHDRAWN,
        columns=columns,
        left_out=sum(1 for eye in content.standing.eyes if eye.lead) - sum(1 for c in columns if c.eye),
        now=datetime.now().astimezone(),
    )
    return render_pdf(page)


def visit_summary(content: VisitContent, site: Site, advice: Advice) -> Document:
    """The page as an Encapsulated PDF. With nothing to show, it withdraws the earlier ones."""
    pdf = visit_pdf(content, site.institution, advice)
    stage = ", updated" if content.predecessors else ""
    if content.withdrawn:
        stage = ", WITHDRAWN"
    dataset = item(
        SOPClassUID=uid.EncapsulatedPDFStorage,
        Modality="DOC",
        SeriesNumber=9003,
        SeriesDescription=f"Glaucoma visit summary{stage}",
        DocumentTitle="Glaucoma screening: visit summary",
        ConversionType="WSD",
        BurnedInAnnotation="YES",
        AcquisitionDateTime="",
        ConceptNameCodeSequence=[],
        MIMETypeOfEncapsulatedDocument="application/pdf",
        EncapsulatedDocument=pdf + b"\0" * (len(pdf) % 2),
        EncapsulatedDocumentLength=len(pdf),
    )
    headers = (photograph.case.header for photograph in content.standing.charted)
    sources = {header.sop_instance_uid: header.sop_class_uid for header in headers}
    if sources and not content.withdrawn:
        dataset.SourceInstanceSequence = [pointer(sop_class, name) for name, sop_class in sources.items()]
    if content.predecessors:
        dataset.PredecessorDocumentsSequence = [replaced(one) for one in content.predecessors]
    return finish(dataset, content.header, site, uid.ExplicitVRLittleEndian)
