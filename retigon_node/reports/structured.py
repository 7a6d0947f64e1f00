"""A result as a Structured Report.

highdicom takes longer to build a tree than the networks take to grade, so each layout is built and encoded
once. A report then copies only the items that lead to a placeholder, and passes the rest on as bytes.
"""

import io
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache

from pydicom import DataElement, Dataset, dcmread, dcmwrite, uid
from pydicom.dataelem import RawDataElement
from pydicom.tag import BaseTag, Tag

from retigon_node.dicom.build import item, new_uid, source_pointer
from retigon_node.records import Header, Kind, Outline, Reference, Result
from retigon_node.reports import codes
from retigon_node.reports.document import Document, Site, finish, replaced, study_pointer
from retigon_node.reports.layout import Layout, lay_out
from retigon_node.reports.wording import sentence, series_description

CONTENT = Tag("ContentSequence")
FIELDS = {name.value: field for field, (name, _) in codes.MEASUREMENTS.items()}


@dataclass(frozen=True)
class Values:
    result: Result
    header: Header
    source: Dataset
    outlines: list[Outline]


Filler = Callable[[Values], dict[str, object]]


@dataclass(frozen=True)
class Node:
    """A content item as encoded, the way to fill it in, and its children if any of them needs filling."""

    encoded: Dataset
    filler: Filler | None
    children: tuple["Node", ...]

    def fill(self, values: Values) -> Dataset:
        if not self.filler and not self.children:
            return self.encoded
        elements: dict[BaseTag, DataElement | RawDataElement] = dict(self.encoded.items())
        elements.update(item(**self.filler(values) if self.filler else {}).items())
        if self.children:
            elements[CONTENT] = DataElement(CONTENT, "SQ", [child.fill(values) for child in self.children])
        filled = Dataset(elements)
        filled.set_original_encoding(False, True, self.encoded.original_character_set)
        return filled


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
    return None


def _closed(outline: Outline) -> list[float]:
    return [coordinate for point in (*outline, outline[0]) for coordinate in point]


def _node(built: Dataset, encoded: Dataset) -> Node:
    """Only `built` is inspected, since reading an element of `encoded` would decode it.

    Encoded elements are immutable, so nothing set on a report can reach the template.
    """
    raw = Dataset(dict(encoded.items()))
    raw.set_original_encoding(False, True, encoded.original_character_set)
    children = tuple(map(_node, built.get("ContentSequence", ()), encoded.get("ContentSequence", ())))
    return Node(
        raw, _filler(built), children if any(child.filler or child.children for child in children) else ()
    )


@lru_cache(maxsize=64)
def _template(layout: Layout) -> Node:
    built, encoded = lay_out(layout), io.BytesIO()
    dcmwrite(encoded, built)
    encoded.seek(0)
    return _node(built, dcmread(encoded))


def structured_report(
    kind: Kind, result: Result, header: Header, frame: int, site: Site, predecessor: Reference | None
) -> Document:
    """A clinician's report leaves the model's numbers to the one that it replaces."""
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
        measurements=tuple(name for name in codes.MEASUREMENTS if getattr(finding, name, None) is not None),
        outlines=len(outlines),
    )
    report = _template(layout).fill(Values(result, header, source_pointer(header, frame), outlines))
    report.SeriesDescription = series_description("report", result, header)
    report.CurrentRequestedProcedureEvidenceSequence = [study_pointer(header.study_uid, header.reference)]
    if predecessor:
        report.PredecessorDocumentsSequence = [replaced(header, predecessor)]
    if decision and decision.verdict:
        signed_at = datetime.fromtimestamp(decision.signed_at).astimezone()
        report.VerifyingObserverSequence[0].VerificationDateTime = f"{signed_at:%Y%m%d%H%M%S%z}"
    return finish(report, header, site, uid.ExplicitVRLittleEndian)
