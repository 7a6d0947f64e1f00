"""backup, restore, resume and verify."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from retigon_node.cli.options import Config, Exit, actor, node
from retigon_node.cli.output import progress, say

if TYPE_CHECKING:
    from retigon_node.operations.backup import Findings

Folder = Annotated[Path, typer.Argument(help="The backup's folder.")]


def _report(found: Findings, summary: str) -> None:
    for name in found.unnamed:
        say(f"{name} belongs to no row: a crash left it before it was acknowledged, and it can be deleted.")
    for problem in found.damaged.values():
        say(problem, "red")
    say(f"{summary} {found.files} files; {len(found.damaged)} missing or damaged.")
    raise typer.Exit(Exit.PROBLEM if found.damaged else 0)


def backup(folder: Folder, config: Config = None) -> None:
    """Copy the database and the files into a new folder. The node can keep running."""
    from retigon_node.operations.backup import back_up

    with node(config) as (_, store), progress() as bar:
        found = back_up(store, folder, actor(), bar.track)
    _report(found, f"{folder} holds the database and")


def restore(folder: Folder, config: Config = None) -> None:
    """Fill an empty node, on either database, from a backup. Delivery then waits for `retigon resume`."""
    from retigon_node.operations.backup import restore

    with node(config, create=True) as (_, store), progress() as bar:
        found = restore(store, folder, actor(), bar.track)
    _report(found, "Delivery is paused until `retigon resume`. Restored the database and")


def resume(config: Config = None) -> None:
    """Let delivery go on after a restore."""
    from retigon_node.store import health, history

    with node(config) as (_, store), store.write() as db:
        health.pause_delivery(db, paused=False)
        history.audit(db, actor(), "delivery resumed")
    say("Delivery is on.")


def verify(config: Config = None) -> None:
    """Check that every file that the database names is there and unchanged."""
    from retigon_node.operations.backup import verify

    with node(config) as (_, store), progress() as bar:
        found = verify(store, bar.track)
    _report(found, "Checked")
