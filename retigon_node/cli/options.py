"""Options and set-up that several commands share."""

import getpass
import re
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from enum import IntEnum, StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from retigon_node.errors import ConfigError
from retigon_node.text import one_line

if TYPE_CHECKING:
    from retigon_node.services.acting import Acting
    from retigon_node.settings import Settings
    from retigon_node.store.database import Store


class Exit(IntEnum):
    PROBLEM = 1
    USAGE = 2


class Device(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"


Config = Annotated[
    Path | None,
    typer.Option(
        "--config", "-c", envvar="RETIGON_CONFIG", help="The configuration file; by default ./retigon.toml."
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would be done, and change nothing.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for a confirmation.")]
Limit = Annotated[int, typer.Option(min=1, max=10**9, help="Show at most this many.")]
BundleFolder = Annotated[
    Path | None,
    typer.Option(
        "--bundle", envvar="RETIGON_MODEL__BUNDLE", help="A model bundle; by default the shipped one."
    ),
]
Table = Annotated[Path, typer.Argument(help="A CSV of photographs with the columns path, label and patient.")]
NewBundle = Annotated[Path, typer.Option(file_okay=False, help="The folder for the new bundle.")]
DeviceChoice = Annotated[
    Device,
    typer.Option(
        envvar="RETIGON_MODEL__DEVICE", case_sensitive=False, help="auto uses CUDA when there is a GPU."
    ),
]
Float32 = Annotated[
    bool, typer.Option("--float32", envvar="RETIGON_MODEL__FLOAT32", help="Never use reduced precision.")
]
CaseId = Annotated[int, typer.Argument(metavar="CASE", help="A case number.")]
CaseIds = Annotated[list[int] | None, typer.Argument(metavar="CASE", help="Case numbers.")]
Failed = Annotated[bool, typer.Option("--failed", help="Only cases whose grading or delivery failed.")]
Study = Annotated[str | None, typer.Option(help="Only this Study Instance UID.")]
Patient = Annotated[str | None, typer.Option(help="Only this patient ID.")]
Issuer = Annotated[str | None, typer.Option(help="Only this issuer of patient IDs.")]
DATES = ["%Y-%m-%d", "%Y%m%d", "%Y/%m/%d", "%Y.%m.%d"]
VisitedSince = Annotated[
    datetime | None, typer.Option(formats=DATES, metavar="DATE", help="Only visits on or after this date.")
]
VisitedUntil = Annotated[
    datetime | None, typer.Option(formats=DATES, metavar="DATE", help="Only visits on or before this date.")
]
Since = Annotated[
    str | None,
    typer.Option(
        help="Only what arrived since a date or time (2027-01-31, 2027-01-31T14:00) or age (90m, 12h, 7d)."
    ),
]


def moment(text: str | None) -> float | None:
    """A `Since` as a timestamp. It is in local time, unless it names a zone."""
    if text is None:
        return None
    if age := re.fullmatch(r"(\d{1,6}) ?([mhd])", text.strip().lower()):
        return time.time() - int(age[1]) * {"m": 60, "h": 3600, "d": 86_400}[age[2]]
    try:
        return datetime.fromisoformat(re.sub(r"^(\d{4})[./](\d\d)[./]", r"\1-\2-", text.strip())).timestamp()
    except (ValueError, OverflowError) as error:
        raise ConfigError(
            f"{text!r} is not a time. Write the year first (2027-01-31), or an age (12h, 7d)."
        ) from error


def actor() -> str:
    """Whom the audit trail names for a command."""
    try:
        return f"cli:{getpass.getuser()}"
    except KeyError, OSError:  # A container can run as a user with no name.
        return "cli"


@contextmanager
def node(config: Path | None, *, create: bool = False) -> Iterator[tuple[Settings, Store]]:
    """The settings and the open store. Only with `create` is the database made or migrated."""
    from retigon_node.settings.load import load_settings
    from retigon_node.store.database import open_store

    settings = load_settings(config)
    with closing(open_store(settings, create=create)) as store:
        yield settings, store


@contextmanager
def acting(config: Path | None) -> Iterator[Acting]:
    """What a service needs in order to act for whoever runs the command."""
    from retigon_node.services.acting import Acting

    with node(config) as (settings, store):
        yield Acting(store, settings, actor())


def asks(yes: bool) -> bool:
    """A confirmation is asked only in a terminal, so that scripts keep working."""
    return not yes and sys.stdin.isatty() and sys.stdout.isatty()


def confirm(question: str) -> None:
    """Ends the command unless the answer is yes."""
    typer.confirm("\n".join(map(one_line, question.split("\n"))), abort=True)


def dicom_date(day: datetime | None) -> str | None:
    return day.date().isoformat().replace("-", "") if day else None


def visit_dates(since: datetime | None, until: datetime | None) -> tuple[str | None, str | None]:
    """As DICOM dates. Raises `ConfigError` if they are the wrong way round, which would match nothing."""
    if since and until and since > until:
        raise ConfigError("--visited-since is later than --visited-until.")
    return dicom_date(since), dicom_date(until)
