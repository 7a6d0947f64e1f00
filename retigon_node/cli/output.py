"""Tables for people, JSON for scripts, and progress. Other people's text is never read as markup."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table

from retigon_node.text import one_line

if TYPE_CHECKING:
    from rich.progress import Progress

UNWRAPPED = 10_000


def console(*, stderr: bool = False) -> Console:
    """A pipe has no width, so nothing sent to one is wrapped."""
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else UNWRAPPED
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def say(message: str = "", style: str | None = None, *, stderr: bool = False) -> None:
    """Prints the lines, without any control character in them."""
    console(stderr=stderr).print("\n".join(map(one_line, message.split("\n"))), style=style, soft_wrap=True)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def _cell(value: Any) -> str:
    if value is None:
        return "–"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.3f}" if isinstance(value, float) else one_line(str(value))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Any]], *, empty: str = "") -> None:
    """Without headings, a list of names and values. Without rows, it prints `empty`."""
    table = Table(
        box=box.SIMPLE_HEAD if headings else None, show_header=bool(headings), show_edge=False, pad_edge=False
    )
    for heading in headings or ("", ""):
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*map(_cell, row))
    if table.row_count:
        with (screen := console()).capture() as drawn:
            screen.print(table)
        print("\n".join(line.rstrip() for line in drawn.get().splitlines()))
    elif empty:
        say(empty)


def progress() -> Progress:
    """On standard error, and gone when done."""
    from rich.progress import MofNCompleteColumn, Progress

    return Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console(stderr=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        refresh_per_second=2,
        disable=not sys.stderr.isatty(),
    )
