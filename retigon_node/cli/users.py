"""users and audit."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from retigon_node.cli.options import Config, Json, Limit, Since, actor, moment, node
from retigon_node.cli.output import print_json, print_table, say
from retigon_node.text import local_time, person

app = typer.Typer(help="The accounts of the review and operations pages.")


class UserRole(StrEnum):
    REVIEWER = "reviewer"
    COORDINATOR = "coordinator"
    ADMINISTRATOR = "administrator"


Name = Annotated[str, typer.Argument(help="The login name.")]
Roles = Annotated[
    list[UserRole], typer.Option("--role", case_sensitive=False, help="Repeat it to give several.")
]


def read_password(*, new: bool) -> str:
    """Never from the command line, which other users can see."""
    if sys.stdin.isatty():
        return str(typer.prompt("Password", hide_input=True, confirmation_prompt=new))
    return sys.stdin.readline().rstrip("\r\n")


def _flags(roles: list[UserRole]) -> dict[str, bool]:
    return {role.value: role in roles for role in UserRole}


def _change(config: Path | None, name: str, what: str, **values: Any) -> None:
    from retigon_node.accounts.users import change_user

    with node(config) as (_, store):
        change_user(store, actor(), name, what, **values)
    say(f"{name}: {what}.")


@app.command()
def add(
    name: Name,
    full_name: Annotated[str, typer.Option(help='As signed reports will give it: "Family, Given".')],
    roles: Roles = [UserRole.REVIEWER],  # noqa: B006
    config: Config = None,
) -> None:
    """Make an account. The password is asked for, or read from standard input."""
    from retigon_node.accounts.users import add_user

    with node(config, create=True) as (settings, store):
        add_user(store, actor(), name, full_name, read_password(new=True), **_flags(roles))
    say(f"Added {name}, who can log in at {settings.web.url}")


@app.command("list")
def list_(config: Config = None, as_json: Json = False) -> None:
    """Every account."""
    from retigon_node.store import users

    with node(config) as (_, store), store.read() as db:
        rows = [row._asdict() | {"full_name": person(row.full_name)} for row in users.everyone(db)]
    if as_json:
        print_json(rows)
    else:
        headings = ("Name", "Full name", "Reviewer", "Coordinator", "Administrator", "Disabled")
        print_table(
            headings,
            (list(row.values()) for row in rows),
            empty="No accounts yet. See: retigon users add --help",
        )


@app.command()
def password(name: Name, config: Config = None) -> None:
    """Set a new password, end the user's sessions and lift a lock."""
    from retigon_node.accounts.users import hash_password

    _change(config, name, "password changed", password_hash=hash_password(read_password(new=True)))


@app.command("roles")
def set_roles(name: Name, roles: Roles, config: Config = None) -> None:
    """Replace a user's roles."""
    _change(config, name, f"roles set to {' and '.join(roles)}", **_flags(roles))


@app.command()
def disable(name: Name, config: Config = None) -> None:
    """Shut a user out at once. Their signatures and audit trail stay."""
    _change(config, name, "user disabled", disabled=True)


@app.command()
def enable(name: Name, config: Config = None) -> None:
    """Let a disabled or locked user in again."""
    _change(config, name, "user enabled", disabled=False)


@app.command()
def logout(name: Name, config: Config = None) -> None:
    """End all of a user's sessions."""
    _change(config, name, "sessions ended")


def audit(
    config: Config = None,
    user: Annotated[
        str | None, typer.Option(help="Only this actor: a login, cli:USER or token:NAME.")
    ] = None,
    case: Annotated[int | None, typer.Option(min=1, max=2**63 - 1, help="Only this case.")] = None,
    since: Since = None,
    limit: Limit = 100,
    as_json: Json = False,
) -> None:
    """Who saw, decided, exported or requeued what, newest first."""
    from retigon_node.store import history

    with node(config) as (_, store), store.read() as db:
        trail = history.audit_trail(db, actor=user, case_id=case, since=moment(since), limit=limit)
    rows = [row._asdict() | {"at": local_time(row.at)} for row in trail]
    if as_json:
        print_json(rows)
    else:
        print_table(
            ("Time", "Actor", "Action", "Case", "Detail"),
            (list(row.values()) for row in rows),
            empty="Nothing matches.",
        )
