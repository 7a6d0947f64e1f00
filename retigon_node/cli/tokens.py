"""tokens."""

from typing import Annotated

import typer

from retigon_node.cli.options import Config, Json, acting, actor, node
from retigon_node.cli.output import print_json, print_table, say
from retigon_node.text import local_time

app = typer.Typer(help="The tokens with which programs read the results API.")

Name = Annotated[str, typer.Argument(help="Whose it is, as the audit trail will name it.")]


@app.command()
def add(
    name: Name,
    days: Annotated[int | None, typer.Option(min=1, max=36_500, help="Let it expire after so many.")] = None,
    config: Config = None,
) -> None:
    """Make a token that can read every result, and print it. It cannot be shown again."""
    from retigon_node.services.acting import Acting
    from retigon_node.services.api import add_token

    with node(config, create=True) as (settings, store):
        typer.echo(add_token(Acting(store, settings, actor()), name, days))
    typer.echo(f"Send it as a bearer token to {settings.web.url.rstrip('/')}/api/v1/results", err=True)


@app.command("list")
def list_(config: Config = None, as_json: Json = False) -> None:
    """Every token's name and times."""
    from retigon_node.services.api import tokens

    with acting(config) as user:
        found = tokens(user)
    rows = [
        {
            "name": token.name,
            "created_at": local_time(token.created_at),
            "expires_at": local_time(token.expires_at) if token.expires_at else None,
            "used_at": local_time(token.used_at) if token.used_at else None,
        }
        for token in found
    ]
    if as_json:
        print_json(rows)
    else:
        cells = ([value or "never" for value in row.values()] for row in rows)
        empty = "No tokens yet. See: retigon tokens add --help"
        print_table(("Name", "Made", "Expires", "Last used"), cells, empty=empty)


@app.command()
def revoke(name: Name, config: Config = None) -> None:
    """Shut a program out at once. Its audit trail stays."""
    from retigon_node.services.api import revoke_token

    with acting(config) as user:
        revoke_token(user, name)
    say(f"Revoked {name}.")
