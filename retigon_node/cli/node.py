"""init, check, serve and demo."""

import json
import sys
from pathlib import Path
from string import Template
from typing import Annotated

import typer

from retigon_node.cli.options import Config, Exit, Json
from retigon_node.cli.output import print_json, print_table, say
from retigon_node.daemon.roles import Role
from retigon_node.errors import ConfigError


def init(
    config: Config = None,
    data_dir: Annotated[
        Path, typer.Option(help="Where the node keeps its data, relative to the file.")
    ] = Path("retigon-data"),
    shadow: Annotated[
        bool | None,
        typer.Option(
            "--shadow/--live",
            help="Shadow sends no result. By default a terminal asks, and a script gets --live.",
        ),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing file.")] = False,
) -> None:
    """Write a commented configuration file."""
    path = config or Path("retigon.toml")
    if path.exists() and not force:
        raise ConfigError(f"{path} exists. Edit it, or replace it with --force.")
    if shadow is None:
        shadow = sys.stdin.isatty() and typer.confirm("Start in shadow mode, grading but sending no results?")
    template = Template(Path(__file__).with_name("retigon.toml.template").read_text("utf-8"))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o600)
    path.write_text(
        template.substitute(
            data_dir=json.dumps(str(data_dir), ensure_ascii=False), shadow=json.dumps(shadow)
        ),
        "utf-8",
    )
    say(
        f"Wrote {path}. Enter your cameras and your PACS in it, then run `retigon check` and `retigon serve`."
    )


def check(config: Config = None, as_json: Json = False) -> None:
    """Test the disk, database, model, device, ports and every peer. Stores nothing in a PACS."""
    from retigon_node.daemon.check import run_checks
    from retigon_node.settings.load import load_settings

    checks = list(run_checks(load_settings(config)))
    if as_json:
        print_json([vars(one) for one in checks])
    else:
        print_table(
            ("Check", "Result", "Detail"), ((c.name, "ok" if c.ok else "FAILED", c.detail) for c in checks)
        )
    raise typer.Exit(0 if all(one.ok for one in checks) else Exit.PROBLEM)


def serve(
    config: Config = None,
    role: Annotated[
        list[Role] | None,
        typer.Option(case_sensitive=False, help="Run only this role. Repeatable; by default all."),
    ] = None,
) -> None:
    """Run the node until SIGTERM or Ctrl-C. Makes or migrates its database."""
    from retigon_node.daemon.supervisor import supervise
    from retigon_node.settings.load import load_settings

    file = (config or Path("retigon.toml")).absolute()
    supervise(load_settings(config), role or list(Role), file if file.exists() else None)


def demo(
    out: Annotated[Path, typer.Option(help="Where to leave the report, picture and message.")] = Path(
        "retigon-demo"
    ),
) -> None:
    """Send a real photograph through a throwaway node to a throwaway PACS, and show what came back."""
    from retigon_node.cli.demo import run_demo

    run_demo(out, stay=sys.stdin.isatty() and sys.stdout.isatty())
