"""The `retigon` command."""

import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Callable
from typing import Annotated

import typer

from retigon_node import __version__
from retigon_node.cli import (
    analyze,
    cases,
    destinations,
    intake,
    keeping,
    node,
    patients,
    requeue,
    review,
    status,
    tokens,
    training,
    users,
    validation,
)
from retigon_node.cli.options import Config, Exit
from retigon_node.cli.output import say
from retigon_node.errors import ConfigError, RetigonError, TableError

app = typer.Typer(
    help="Screens fundus photographs for glaucoma, from the camera to the PACS. "
    "For research and evaluation only.",
    epilog="Exit codes: 0 all is well; 1 something failed or needs a person; "
    "2 a mistake in the command, configuration or table.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

PANELS: dict[str, dict[str, Callable[..., None]]] = {
    "Run a node": {
        "init": node.init,
        "check": node.check,
        "serve": node.serve,
        "demo": node.demo,
        "status": status.status,
        "dismiss": status.dismiss,
    },
    "Photographs": {
        "analyze": analyze.analyze,
        "import": intake.import_,
        "backfill": intake.backfill,
        "requeue": requeue.requeue,
        "release": requeue.release,
    },
    "Keep": {
        "backup": keeping.backup,
        "restore": keeping.restore,
        "resume": keeping.resume,
        "verify": keeping.verify,
        "audit": users.audit,
    },
    "Models": {"evaluate": validation.evaluate, "calibrate": validation.calibrate, "train": training.train},
}
GROUPS = {
    "cases": cases.app,
    "patients": patients.app,
    "review": review.app,
    "users": users.app,
    "tokens": tokens.app,
    "destinations": destinations.app,
}
for panel, commands in PANELS.items():
    for name, command in commands.items():
        app.command(name, rich_help_panel=panel)(command)
for name, group in GROUPS.items():
    app.add_typer(group, name=name, no_args_is_help=True, rich_help_panel="Cases and people")


def _print_version(wanted: bool) -> None:
    if wanted:
        say(f"retigon-node {__version__}")
        raise typer.Exit


@app.callback()
def options(
    config: Config = None,
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    if config:  # So that --config may also come before the command.
        os.environ["RETIGON_CONFIG"] = str(config)


def _skip_the_last_collection() -> None:
    """It would take a third of a short command. Triton, which torch loads, would report a leak without it."""
    if "triton" not in sys.modules:
        gc.freeze()


def main() -> None:
    """The entry point. An error that the user can mend is one line and an exit code, with no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For a name that the locale cannot spell.
    warnings.simplefilter("ignore")  # The DICOM libraries' warnings quote patients' names.
    atexit.register(_skip_the_last_collection)
    try:
        app()
    except RetigonError as error:
        say(f"Error: {error}", "red", stderr=True)
        sys.exit(Exit.USAGE if isinstance(error, ConfigError | TableError) else Exit.PROBLEM)
    except OSError as error:
        say(f"Error: {error.filename or 'input or output'}: {error.strerror or error}.", "red", stderr=True)
        sys.exit(Exit.PROBLEM)
