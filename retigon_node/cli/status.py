"""status and dismiss."""

from collections.abc import Mapping
from typing import Annotated, Any

import typer

from retigon_node.cli.options import Config, Exit, Json, acting, node
from retigon_node.cli.output import print_json, print_table, say
from retigon_node.errors import NotFoundError
from retigon_node.text import counted, local_time


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items()) or "none yet"


def _shadow(report: Mapping[str, Any]) -> str:
    if report["shadow"]:
        return "the whole node: results are not sent"
    unmatched = report["unmatched_cameras"]
    return "; ".join(
        f"{name}: {'matches no camera seen' if name in unmatched else 'results are not sent'}"
        for name in report["shadow_cameras"]
    )


def _print_summary(report: Mapping[str, Any]) -> None:
    building = report["building"]["waiting"]
    lines = {
        "Node": ", ".join(process["role"] for process in report["processes"]) or "not running",
        "Device": ", ".join(report["devices"]),
        "Shadow": _shadow(report),
        "Cases": _counts(report["cases"]),
        "Building": f"{building} waiting" if building else None,
        "Held": sum(report["holds"].values()),
        "Silent": report["silent"],
        "Outcomes": _counts(report["outcomes"]),
        "Review": f"{report['reviews']['waiting']} waiting",
        "Referrals": f"{report['referrals']['waiting']} open",
        "Cameras": ", ".join(f"{c['camera']} (new)" if c["new"] else c["camera"] for c in report["cameras"]),
        "Unused": "; ".join(
            f"{name}: matches no camera seen"
            for name in report["unmatched_cameras"]
            if name not in report["shadow_cameras"]
        ),
        "Disk": f"{report['disk']['free_mb']} MB free",
    }
    rows = [(name, value) for name, value in lines.items() if value]
    rows += [
        ("Refused earlier", f"{one['sender']}: {one['reason']}")
        for one in report["refused"]
        if one["resolved"]
    ]
    print_table((), rows)


def _print_destinations(report: Mapping[str, Any]) -> None:
    rows = (
        (
            to["name"],
            f"{to['state']}, {local_time(to['checked_at'])[:19]}" if to["checked_at"] else to["state"],
            to["waiting"],
            to["uncommitted"],
            to["failed"],
            to["last_success_at"] and local_time(to["last_success_at"]),
        )
        for to in report["destinations"]
    )
    headings = ("Destination", "State", "Waiting", "Uncommitted", "Failed", "Last delivery")
    print_table(headings, rows, empty="No destination is configured.")


def status(config: Config = None, as_json: Json = False) -> None:
    """The running node at a glance. Exits with 1 when something needs a person."""
    from retigon_node.operations.status import node_status

    with node(config) as (settings, store):
        report = node_status(store, settings)
    if as_json:
        print_json(report)
    else:
        _print_summary(report)
        say()
        _print_destinations(report)
        say()
        for problem in report["problems"]:
            say(f"! {problem}", "yellow")
        if not report["problems"]:
            say("Nothing needs attention.", "green")
    raise typer.Exit(Exit.PROBLEM if report["problems"] else 0)


def dismiss(
    sender: Annotated[
        str | None, typer.Argument(help="TITLE@ADDRESS, as status names it; by default all.")
    ] = None,
    config: Config = None,
) -> None:
    """Clear the warnings about a refused sender that has been mended, until it is refused again."""
    from retigon_node.operations.refusals import dismiss

    with acting(config) as user:
        dismissed = dismiss(user, sender)
    if sender and not dismissed:
        raise NotFoundError(f"There is no warning about {sender}. Name it as `retigon status` does.")
    say(f"Dismissed {counted(dismissed, 'warning')}.")
