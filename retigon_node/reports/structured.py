"""A result as a Structured Report.

highdicom takes longer to build a tree than the networks take to grade, so each layout is built and encoded
once. A report then encodes only its own values, and passes the rest on as bytes.
"""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache

from pydicom import DataElement, Dataset, uid
from pydicom.filebase import DicomBytesIO
from pydicom.filereader import read_dataset
from pydicom.filewriter import write_data_element

from retigon_node.dicom.build import item, new_uid, source_pointer
from retigon_node.findings import Outline
from retigon_node.headers import Header, Reference
from retigon_node.records import Kind, Result
from retigon_node.reports import codes
from retigon_node.reports.document import Document, Site, finish, replaced, request, study_pointer
from retigon_node.reports.layout import Layout, lay_out
from retigon_node.reports.wording import sentence, series_description

CONTENT = 0x0040A730
CONTENT_HEADER, ITEM = b"\x40\x00\x30\xa7SQ\0\0", b"\xfe\xff\x00\xe0"
FIELDS = {name.value: field for field, (name, _) in codes.MEASUREMENTS.items()}


@dataclass(frozen=True)
class Values:
    result: Result
    header: Header
    source: Dataset
    outlines: list[Outline]


Filler = Callable[[Values], dict[str, object]]


def _encode(element: DataElement) -> bytes:
    stream = DicomBytesIO()
    stream.is_implicit_VR, stream.is_little_endian = False, True
    write_data_element(stream, element, ["ISO_IR 192"])
    return stream.getvalue()


def _with_length(header: bytes, value: bytes) -> bytes:
    """A sequence or an item (PS3.5 7.5)."""
    return header + len(value).to_bytes(4, "little") + value


@dataclass(frozen=True)
class Node:
    """A content item: its encoded elements, the way to fill it in, and its children if any needs filling."""

    elements: dict[int, bytes]
    filler: Filler | None
    children: tuple["Node", ...]

    def fill(self, values: Values) -> bytes:
        elements = self.elements.copy()
        if self.filler:
            elements |= {int(element.tag): _encode(element) for element in item(**self.filler(values))}
        if self.children:
            items = b"".join(_with_length(ITEM, child.fill(values)) for child in self.children)
            elements[CONTENT] = _with_length(CONTENT_HEADER, items)
        return b"".join(elements[tag] for tag in sorted(elements))


def _filler(content: Dataset) -> Filler | None:
    name = content.ConceptNameCodeSequence[0].CodeValue if "ConceptNameCodeSequence" in content else None
    if content.ValueType == "NUM" and name in FIELDS:
        units = content.MeasuredValueSequence[0].MeasurementUnitsCodeSequence

        def number(values: Values) -> dict[str, object]:
            value = str(getattr(values.result.finding, FIELDS[name]))
            return {"MeasuredValueSequence": [item(NumericValue=value, MeasurementUnitsCodeSequence=units)]}

        return number
    if content.ValueType == "IMAGE":
        return lambda values: {"ReferencedSOPSequence": [values.source]}
    if content.ValueType == "SCOORD":
        return lambda values: {"GraphicData": _closed(values.outlines.pop(0))}
    if name == codes.TRACKING_UID.value:
        return lambda _: {"UID": new_uid()}
    if name == codes.SUMMARY.value:
        return lambda values: {"TextValue": sentence(values.result, values.header)}
    if name == codes.OTHER_FINDING.value:
        return lambda values: {"TextValue": values.result.decision and values.result.decision.other_finding}
    return None


def _closed(outline: Outline) -> list[float]:
    return [coordinate for point in (*outline, outline[0]) for coordinate in point]


def _node(built: Dataset) -> Node:
    children = tuple(map(_node, built.get("ContentSequence", ())))
    needed = any(child.filler or child.children for child in children)
    elements = {int(e.tag): _encode(e) for e in built if not (needed and e.tag == CONTENT)}
    return Node(elements, _filler(built), children if needed else ())


@lru_cache(maxsize=64)
def _template(layout: Layout) -> Node:
    return _node(lay_out(layout))


def structured_report(
    kind: Kind,
    result: Result,
    header: Header,
    frame: int,
    site: Site,
    predecessors: Sequence[Reference] | Reference | None,
) -> Document:
    """A clinician's report leaves the model's numbers to the one that it replaces."""
    if not isinstance(predecessors, Sequence):
        predecessors = [predecessors] if predecessors else []
    finding, decision = None if result.decision else result.finding, result.decision
    disc = finding.disc if finding else None
    outlines = [outline for outline in (disc.outline, disc.cup_outline) if outline] if disc else []
    layout = Layout(
        kind=kind,
        site=site,
        source_class=header.sop_class_uid,
        rows=header.rows,
        columns=header.columns,
        eye=header.eye,
        high_myopia=header.high_myopia,
        outcome=result.outcome,
        headline=result.headline,
        model=finding.model if finding else None,
        signer=decision.signer if decision else None,
        urgent=bool(decision and decision.urgent),
        other_finding=bool(decision and decision.other_finding),
        measurements=tuple(name for name in codes.MEASUREMENTS if getattr(finding, name, None) is not None),
        outlines=len(outlines),
    )
    encoded = _template(layout).fill(Values(result, header, source_pointer(header, frame), outlines))
    report = read_dataset(io.BytesIO(encoded), is_implicit_VR=False, is_little_endian=True)
    report.SeriesDescription = series_description("report", result, header)
    report.CurrentRequestedProcedureEvidenceSequence = [study_pointer(header.reference)]
    if predecessors:
        report.PredecessorDocumentsSequence = [replaced(header, earlier) for earlier in predecessors]
    if order := request(header):
        report.ReferencedRequestSequence = order
    if decision and decision.verdict:
        signed_at = datetime.fromtimestamp(decision.signed_at).astimezone()
        report.VerifyingObserverSequence[0].VerificationDateTime = f"{signed_at:%Y%m%d%H%M%S%z}"
    return finish(report, header, site, uid.ExplicitVRLittleEndian)
