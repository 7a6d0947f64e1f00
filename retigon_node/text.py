"""Values, spelt for people."""

from datetime import datetime

RESEARCH_NOTICE = "For research and evaluation only. Not a cleared medical device."
SCOPE_NOTICE = "Other eye disease was not assessed, and early glaucoma is not excluded."


def person(name: str) -> str:
    """A DICOM person name, for reading."""
    groups = (" ".join(group.replace("^", ", ", 1).split("^")).strip(", ") for group in name.split("="))
    return " / ".join(filter(None, groups))


def calendar_date(dicom_date: str) -> str:
    """YYYYMMDD as YYYY-MM-DD. An empty one stays empty."""
    return dicom_date and f"{dicom_date[:4]}-{dicom_date[4:6]}-{dicom_date[6:]}"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def duration(seconds: float) -> str:
    """In the largest unit of which there are at least two."""
    for unit, length in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def local_time(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp).astimezone().isoformat(" ", "seconds")


def one_line(text: str) -> str:
    """Other people's text, unable to move a cursor or start a new line."""
    return "".join(c if c.isprintable() else " " for c in text)


def dicom_name(typed: str) -> str:
    """From "Family, Given"; a name that is in DICOM's form already stays as it is."""
    return typed if "^" in typed else "^".join(part.strip() for part in typed.split(",", 1))


def spreadsheet_cell(value: object) -> object:
    """A spreadsheet would run a cell that starts like a formula."""
    if not isinstance(value, str):
        return int(value) if isinstance(value, bool) else value
    text = one_line(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
