"""C-FIND's attribute matching (PS3.4 C.2.2.2)."""

import math
import re
from datetime import datetime, timedelta
from fnmatch import fnmatchcase

from pydicom import DataElement, Dataset
from pydicom.tag import Tag

from retigon_node.dicom.values import text

CHARACTER_SET = Tag("SpecificCharacterSet")
NOT_KEYS = {CHARACTER_SET, Tag("TimezoneOffsetFromUTC")}
OFFSET = r"[+-](?:0\d|1[0-4])[0-5]\d"
MOMENT = rf"((?:\d\d){{2,7}})(?:\.\d{{1,6}})?({OFFSET})?"
UNITS = {8: timedelta(days=1), 10: timedelta(hours=1), 12: timedelta(minutes=1), 14: timedelta(seconds=1)}
"""The length of time that so many digits name."""


def _span(digits: str, offset: str) -> tuple[float, float]:
    """The start and the end, as Unix times, of the year, day or second that is named."""
    start = datetime.strptime(digits + "0101000000"[len(digits) - 4 :], "%Y%m%d%H%M%S")  # noqa: DTZ007
    if offset:
        start = start.replace(tzinfo=datetime.strptime(offset, "%z").tzinfo)
    if len(digits) in UNITS:
        end = start + UNITS[len(digits)]
    else:
        years, month = divmod(start.month - 1 + (12 if len(digits) == 4 else 1), 12)
        end = start.replace(year=start.year + years, month=month + 1)
    return start.timestamp(), end.timestamp()


def period(value: str, zone: str) -> tuple[float, float]:
    """A DT value or range as Unix times, the second excluded. Raises `ValueError` if it is neither.

    A minus sign starts an offset wherever one can follow. Without an offset, it is in `zone`, or local.
    """
    zone = zone if re.fullmatch(OFFSET, zone) else ""
    if single := re.fullmatch(MOMENT, value.strip()):
        return _span(single[1], single[2] or zone)
    if not (ends := re.fullmatch(f"(?:{MOMENT})?-(?:{MOMENT})?", value.strip())):
        raise ValueError("not a date and time, or a range of them")
    # Clients spell "no limit" with years that the platform's clock cannot hold.
    first = _span(ends[1], ends[2] or zone)[0] if ends[1] and ends[1] > "1970" else -math.inf
    return first, _span(ends[3], ends[4] or zone)[1] if ends[3] and ends[3] < "9999" else math.inf


def zone_of(dataset: Dataset) -> str:
    return text(dataset, "TimezoneOffsetFromUTC").strip()


def text_matches(pattern: str, value: str) -> bool:
    """With * and ? as the only wildcards."""
    return fnmatchcase(value, pattern.replace("[", "[[]"))


def _in_range(wanted: str, value: str) -> bool:
    first, dash, last = wanted.partition("-")
    last = last if dash else first
    return bool(value) and value[: len(first)] >= first and (not last or value[: len(last)] <= last)


def _key_matches(key: DataElement, candidate: Dataset, zones: tuple[str, str]) -> bool:
    value = candidate[key.tag].value if key.tag in candidate else None
    if key.VR == "SQ":
        return not key.value or any(matches(key.value[0], entry, zones) for entry in value or [Dataset()])
    if key.is_empty or key.tag in NOT_KEYS or key.tag.element == 0:
        return True
    held, wanted = str(value or ""), [str(one) for one in (key.value if key.VM > 1 else [key.value])]
    if wanted == ["*"]:
        return True
    if key.VR == "DT":
        first, end = period(wanted[0], zones[0])
        return bool(held) and first <= period(held, zones[1])[0] < end
    if key.VR in ("DA", "TM"):
        return _in_range(wanted[0], held)
    if key.VR == "PN":
        held, wanted = held.casefold(), [one.casefold() for one in wanted]
    return any(text_matches(one, held) for one in wanted)


def matches(query: Dataset, candidate: Dataset, zones: tuple[str, str] | None = None) -> bool:
    """Raises `ValueError` on a malformed date and time. `zones` are those of the enclosing data sets."""
    zones = zones or (zone_of(query), zone_of(candidate))
    return all(_key_matches(key, candidate, zones) for key in query)


def answer(query: Dataset, candidate: Dataset) -> Dataset:
    """The keys that were asked for; those that the candidate lacks come back empty."""
    reply = Dataset({CHARACTER_SET: candidate[CHARACTER_SET]} if CHARACTER_SET in candidate else {})
    for key in query:
        if key.tag == CHARACTER_SET:
            continue
        if key.tag not in candidate:
            reply.add_new(key.tag, key.VR, None)
        elif key.VR == "SQ" and key.value and key.value[0]:
            reply.add_new(key.tag, "SQ", [answer(key.value[0], entry) for entry in candidate[key.tag].value])
        else:
            reply.add(candidate[key.tag])
    return reply
