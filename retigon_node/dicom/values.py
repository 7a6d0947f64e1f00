"""Reads attributes without trusting them. One that cannot be read counts as absent."""

import hashlib
import math
from collections.abc import Sequence
from functools import cache
from typing import Any

from pydicom import Dataset
from pydicom.dataelem import RawDataElement
from pydicom.multival import MultiValue
from pydicom.sequence import Sequence as Items
from pydicom.valuerep import STR_VR

from retigon_node.dicom.build import definition
from retigon_node.dicom.characters import decoded

MAX_TEXT = 256
MAX_TEXT_BYTES = 65_534
"""What an element of a result can hold. No more than this is read."""
MAX_NUMBER_BYTES = 64


@cache
def _is_text(keyword: str) -> bool:
    return definition(keyword)[1] in STR_VR


def raw(dataset: Dataset, keyword: str) -> bytes | None:
    """The value as it was sent. None if it is absent, or if pydicom has converted it."""
    element = dataset.get_item(definition(keyword)[0], keep_deferred=True)
    return element.value or b"" if isinstance(element, RawDataElement) else None


def _converted(dataset: Dataset, keyword: str) -> Any:
    try:
        return dataset[definition(keyword)[0]].value
    except MemoryError:
        raise
    except Exception:  # Absent, or any of the errors that pydicom has for a bad value.
        return None


def _whole_text(dataset: Dataset, keyword: str, codecs: Sequence[str] | None) -> str:
    if definition(keyword)[0] not in dataset.keys():  # noqa: SIM118  (Several times as quick.)
        return ""
    value = raw(dataset, keyword)
    if value is not None and _is_text(keyword):
        is_name = definition(keyword)[1] == "PN"
        return decoded(value[:MAX_TEXT_BYTES], codecs or dataset.original_character_set, name=is_name)
    converted = None if value and len(value) > MAX_NUMBER_BYTES else _converted(dataset, keyword)
    if converted is None:
        return ""
    values = converted if isinstance(converted, MultiValue) else [converted]
    return "\\".join(map(str, values)).replace("\0", "").rstrip(" ")


def text(dataset: Dataset, keyword: str, codecs: Sequence[str] | None = None) -> str:
    """At most `MAX_TEXT` characters, safe for JSON and SQL. Values that differ never read the same.

    Several values are joined by backslashes. `codecs` replaces the data set's own character set.
    """
    whole = _whole_text(dataset, keyword, codecs)
    if len(whole) <= MAX_TEXT:
        return whole
    ending = f"... {hashlib.sha256(whole.encode()).hexdigest()[:32]}"
    return whole[: MAX_TEXT - len(ending)] + ending


def number(dataset: Dataset, keyword: str) -> float | None:
    try:
        value = float(text(dataset, keyword))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def items(dataset: Dataset, keyword: str) -> list[Dataset]:
    element = dataset.get_item(definition(keyword)[0], keep_deferred=True)
    if element is None or element.VR not in (None, "SQ", "UN"):
        return []
    value = _converted(dataset, keyword)
    return list(value) if isinstance(value, Items) else []


def first_item(dataset: Dataset, keyword: str) -> Dataset:
    found = items(dataset, keyword)
    return found[0] if found else Dataset()


def code_values(dataset: Dataset, keyword: str) -> set[str]:
    return {text(item, "CodeValue").strip() for item in items(dataset, keyword)}
