"""The content items of which a Structured Report's tree is made (PS3.3 C.17.3)."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from retigon_node.dicom.characters import Alphabet
from retigon_node.dicom.encode import Attributes, Encoded, element, encode
from retigon_node.findings import Code

CONTAINS, MODIFIES = "CONTAINS", "HAS CONCEPT MOD"
OBSERVATION, ACQUISITION = "HAS OBS CONTEXT", "HAS ACQ CONTEXT"

Item = Attributes | Encoded


@lru_cache(maxsize=256)
def concept(keyword: str, code: Code) -> Encoded:
    """A code sequence. Codes are ASCII, so one encoding serves every character set."""
    entry = {"CodeValue": code.value, "CodingSchemeDesignator": code.scheme, "CodeMeaning": code.meaning}
    return Encoded(element(keyword, [entry], Alphabet()))


def _item(
    relationship: str, value_type: str, name: Code, children: Sequence[Item] = (), **value: Any
) -> Attributes:
    item = {
        "ValueType": value_type,
        "ConceptNameCodeSequence": concept("ConceptNameCodeSequence", name),
        **value,
    }
    if relationship:
        item["RelationshipType"] = relationship
    if children:
        item["ContentSequence"] = list(children)
    return item


def container(
    name: Code, children: Sequence[Item], template: str = "", relationship: str = CONTAINS
) -> Attributes:
    """The root has no relationship."""
    follows = {"ContentTemplateSequence": [{"MappingResource": "DCMR", "TemplateIdentifier": template}]}
    return _item(
        relationship,
        "CONTAINER",
        name,
        children,
        ContinuityOfContent="CONTINUOUS",
        **(follows if template else {}),
    )


@lru_cache(maxsize=256)
def code(
    name: Code, value: Code, relationship: str = CONTAINS, children: tuple[Encoded, ...] = ()
) -> Encoded:
    item = _item(
        relationship, "CODE", name, children, ConceptCodeSequence=concept("ConceptCodeSequence", value)
    )
    return Encoded(encode(item, Alphabet()))


def text(name: Code, value: str, relationship: str = CONTAINS) -> Item:
    return _item(relationship, "TEXT", name, TextValue=value)


def uid(name: Code, value: str) -> Item:
    return _item(OBSERVATION, "UIDREF", name, UID=value)


def person(name: Code, value: str) -> Item:
    return _item(OBSERVATION, "PNAME", name, PersonName=value)


def number(name: Code, value: float, unit: Code, relationship: str = CONTAINS) -> Item:
    measured = {
        "NumericValue": f"{value:.10g}",  # A decimal string holds 16 characters.
        "MeasurementUnitsCodeSequence": concept("MeasurementUnitsCodeSequence", unit),
    }
    return _item(relationship, "NUM", name, MeasuredValueSequence=[measured])


def image(name: Code, source: Item, relationship: str = CONTAINS, children: Sequence[Item] = ()) -> Item:
    return _item(relationship, "IMAGE", name, children, ReferencedSOPSequence=[source])


def polygon(name: Code, points: Sequence[tuple[float, float]], on: Item) -> Item:
    closed = [coordinate for point in (*points, points[0]) for coordinate in point]
    return _item(CONTAINS, "SCOORD", name, [on], GraphicType="POLYLINE", GraphicData=closed)
