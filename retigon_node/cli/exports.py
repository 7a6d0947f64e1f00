"""cases export and review export."""

import sys
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from retigon_node.cli.options import Config, Since, acting, moment
from retigon_node.cli.output import progress, say
from retigon_node.text import counted

if TYPE_CHECKING:
    from retigon_node.services.acting import Acting
    from retigon_node.store.labels import Drawn
    from retigon_node.store.selection import Selection

CsvFile = Annotated[
    Path | None, typer.Option("--out", "-o", help="The CSV file; by default standard output.")
]
Identified = Annotated[bool, typer.Option("--identified", help="Add names, IDs, dates, UIDs and comments.")]


def _export(
    user: Acting,
    wanted: Selection | None,
    blind: Mapping[int, Drawn],
    out: Path | None,
    *,
    identified: bool,
) -> None:
    """The `wanted` cases, if any, and those with a `blind` label."""
    from retigon_node.operations.export import write_cases
    from retigon_node.store import facts, health, selection

    user.audit("exported", "identified" if identified else "pseudonymised")
    with ExitStack() as stack, user.store.read() as db, progress() as bar:
        if out:
            out.touch(0o600)
        file = stack.enter_context(out.open("w", encoding="utf-8-sig", newline="")) if out else sys.stdout
        selected = selection.ids_of(db, wanted) if wanted else ()
        ids = sorted({*selected, *blind})
        found = bar.track(facts.photographs(db, ids), len(ids), description="Exporting")
        secret = health.identity(db).secret
        count = write_cases(found, file, secret, user.settings.data_dir, identified=identified, blind=blind)
    say(f"Exported {counted(count, 'case')}.", stderr=True)


def cases(
    config: Config = None, out: CsvFile = None, since: Since = None, identified: Identified = False
) -> None:
    """Write the results as a CSV for evaluate, pseudonymised unless you ask otherwise."""
    from retigon_node.store.selection import Selection

    wanted = Selection(since=moment(since))
    with acting(config) as user:
        _export(user, wanted, {}, out, identified=identified)


def decisions(
    config: Config = None,
    out: CsvFile = None,
    since: Since = None,
    identified: Identified = False,
    blind: Annotated[bool, typer.Option("--blind", help="Only the blind labels of silent cases.")] = False,
) -> None:
    """Write the signed decisions and blind labels as a CSV that evaluate, calibrate and train read."""
    from retigon_node.store import labels
    from retigon_node.store.selection import Selection

    signed = Selection(since=moment(since), decided=True)
    with acting(config) as user:
        with user.store.read() as db:
            labelled = labels.given(db, signed.since)
        _export(user, None if blind else signed, labelled, out, identified=identified)
