"""C-FIND's attribute matching (PS3.4 C.2.2.2)."""

from fnmatch import fnmatchcase

from pydicom import DataElement, Dataset
from pydicom.tag import Tag

CHARACTER_SET = Tag("SpecificCharacterSet")
NOT_KEYS = {CHARACTER_SET, Tag("TimezoneOffsetFromUTC")}


def _in_range(wanted: str, value: str) -> bool:
    first, dash, last = wanted.partition("-")
    last = last if dash else first
    return bool(value) and value[: len(first)] >= first and (not last or value[: len(last)] <= last)


def _key_matches(key: DataElement, candidate: Dataset) -> bool:
    value = candidate[key.tag].value if key.tag in candidate else None
    if key.VR == "SQ":
        return not key.value or any(matches(key.value[0], entry) for entry in value or [Dataset()])
    if key.is_empty or key.tag in NOT_KEYS or key.tag.element == 0:
        return True
    held, wanted = str(value or ""), [str(one) for one in (key.value if key.VM > 1 else [key.value])]
    if key.VR in ("DA", "DT", "TM"):
        return _in_range(wanted[0], held)
    if key.VR == "PN":
        held, wanted = held.casefold(), [one.casefold() for one in wanted]
    return any(fnmatchcase(held, one.replace("[", "[[]")) for one in wanted)


def matches(query: Dataset, candidate: Dataset) -> bool:
    return all(_key_matches(key, candidate) for key in query)


def answer(query: Dataset, candidate: Dataset) -> Dataset:
    """The keys that were asked for; those that the candidate lacks come back empty."""
    reply = Dataset({CHARACTER_SET: candidate[CHARACTER_SET]} if CHARACTER_SET in candidate else {})
    for key in query:
        if key.tag not in candidate:
            reply.add_new(key.tag, key.VR, None)
        elif key.VR == "SQ" and key.value and key.value[0]:
            reply.add_new(key.tag, "SQ", [answer(key.value[0], entry) for entry in candidate[key.tag].value])
        else:
            reply.add(candidate[key.tag])
    return reply
