"""The answer to a STOW-RS request (PS3.18 10.5.3), in DICOM JSON or in the Native DICOM Model's XML."""

import json
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

from pydicom.datadict import keyword_for_tag

JSON, XML = "application/dicom+json", "application/dicom+xml"
NATIVE_MODEL = "http://dicom.nema.org/PS3.19/models/NativeDICOM"

RETRIEVE_URL, STORED, FAILED, OTHER_FAILURES = "00081190", "00081199", "00081198", "0008119A"
SOP_CLASS, SOP_INSTANCE, FAILURE_REASON, COMMENT = "00081150", "00081155", "00081197", "00000902"
PROCESSING_FAILURE = 0x0110

Json = dict[str, Any]


@dataclass(frozen=True)
class Entry:
    """What became of one part. The UIDs are empty if they could not be read."""

    sop_class_uid: str
    sop_instance_uid: str
    failure: int | None = None
    comment: str = ""


def _json_item(entry: Entry) -> Json:
    item: Json = {}
    if entry.comment:
        item[COMMENT] = {"vr": "LO", "Value": [entry.comment]}
    if entry.sop_instance_uid:
        item[SOP_CLASS] = {"vr": "UI", "Value": [entry.sop_class_uid]}
        item[SOP_INSTANCE] = {"vr": "UI", "Value": [entry.sop_instance_uid]}
    if entry.failure is None:
        return item | {RETRIEVE_URL: {"vr": "UR"}}
    return item | {FAILURE_REASON: {"vr": "US", "Value": [entry.failure]}}


def _fill(parent: ElementTree.Element, dataset: Json) -> ElementTree.Element:
    for tag, attribute in dataset.items():
        names = {"tag": tag, "vr": attribute["vr"], "keyword": keyword_for_tag(int(tag, 16))}
        element = ElementTree.SubElement(parent, "DicomAttribute", names)
        for number, value in enumerate(attribute.get("Value", ()), 1):
            if attribute["vr"] == "SQ":
                _fill(ElementTree.SubElement(element, "Item", number=str(number)), value)
            else:
                ElementTree.SubElement(element, "Value", number=str(number)).text = str(value)
    return parent


def write_receipt(entries: list[Entry], media_type: str) -> bytes:
    """The node serves nothing back, so each Retrieve URL is empty."""
    sequences: dict[str, list[Json]] = {FAILED: [], STORED: [], OTHER_FAILURES: []}
    for entry in entries:
        tag = STORED if entry.failure is None else FAILED if entry.sop_instance_uid else OTHER_FAILURES
        sequences[tag].append(_json_item(entry))
    receipt: Json = {RETRIEVE_URL: {"vr": "UR"}}
    receipt |= {tag: {"vr": "SQ", "Value": items} for tag, items in sequences.items() if items}
    if media_type == JSON:
        return json.dumps(receipt).encode()
    root = _fill(ElementTree.Element("NativeDicomModel", xmlns=NATIVE_MODEL), receipt)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))


def _as_json(parent: ElementTree.Element) -> Json:
    return {
        attribute.attrib["tag"]: {
            "Value": [_as_json(child) if child.tag.endswith("Item") else child.text for child in attribute]
        }
        for attribute in parent
    }


def _values(dataset: Json, tag: str) -> list[Any]:
    return list((dataset.get(tag) or dataset.get(tag.lower()) or {}).get("Value") or ())


def _entry(item: Json, *, failed: bool) -> Entry:
    sop_class, sop_instance = (
        "".join(_values(item, tag)[:1]).strip("\0 ") for tag in (SOP_CLASS, SOP_INSTANCE)
    )
    reason = int(next(iter(_values(item, FAILURE_REASON)), 0) or PROCESSING_FAILURE)
    return Entry(sop_class, sop_instance, reason if failed else None)


def read_receipt(body: bytes, media_type: str) -> list[Entry]:
    """Its failures first. Empty if the body is no receipt."""
    try:
        parsed = _as_json(ElementTree.fromstring(body)) if "xml" in media_type.lower() else json.loads(body)
        receipt = parsed[0] if isinstance(parsed, list) else parsed
        return [
            _entry(item, failed=tag != STORED)
            for tag in (FAILED, OTHER_FAILURES, STORED)
            for item in _values(receipt, tag)
        ]
    except (
        ElementTree.ParseError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
        OverflowError,
    ):
        return []
