"""status."""

from collections.abc import Mapping

import typer

from retigon_node.cli.options import Config, Exit, Json, node
from retigon_node.cli.output import print_json, print_table, say
from retigon_node.text import local_time


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items()) or "none yet"


def status(config: Config = None, as_json: Json = False) -> None:
    """The node at a glance. Exits with 1 when something needs a person."""
    from retigon_node.operations.status import node_status

    with node(config) as (settings, store):
        report = node_status(store, settings)
    if as_json:
        print_json(report)
    else:
        shadow = "the whole node" if report["shadow"] else ", ".join(report["shadow_cameras"])
        cameras = ", ".join(camera["camera"] + " (new)" * camera["new"] for camera in report["cameras"])
        lines = {
            "Node": ", ".join(process["role"] for process in report["processes"]) or "not running",
            "Shadow": shadow and f"{shadow}: results are not sent",
            "Cases": _counts(report["cases"]),
            "Silent": report["silent"],
            "Outcomes": _counts(report["outcomes"]),
            "Review": f"{report['reviews']['waiting']} waiting",
            "Referrals": f"{report['referrals']['waiting']} open",
            "Cameras": cameras,
            "Disk": f"{report['disk']['free_mb']} MB free",
        }
        print_table((), ((name, value) for name, value in lines.items() if value))
        say()
        print_table(
            ("Destination", "Waiting", "Uncommitted", "Failed", "Last delivery"),
            (
                (
                    to["name"],
                    to["waiting"],
                    to["uncommitted"],
                    to["failed"],
                    to["last_success_at"] and local_time(to["last_success_at"]),
                )
                for to in report["destinations"]
            ),
            empty="No destination is configured.",
        )
        say()
        for problem in report["problems"]:
            say(f"! {problem}", "yellow")
        if not report["problems"]:
            say("Nothing needs attention.", "green")
    raise typer.Exit(Exit.PROBLEM if report["problems"] else 0)
