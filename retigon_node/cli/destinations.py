"""destinations."""

from typing import Annotated

import typer

from retigon_node.cli.options import Config, Yes, acting, asks, confirm
from retigon_node.cli.output import say
from retigon_node.text import counted

app = typer.Typer(help="Deal with what still waits for a destination that was removed or renamed.")

Removed = Annotated[
    str, typer.Argument(metavar="OLD", help="The name that is no longer in the configuration.")
]


@app.command()
def discard(name: Removed, config: Config = None, yes: Yes = False) -> None:
    """Give up sending what waits for it."""
    from retigon_node.services.destinations import discard

    with acting(config) as user:
        if asks(yes):
            confirm(f"Never send what waits for {name}?")
        say(f"Discarded {counted(discard(user, name), 'object')}.")


@app.command()
def redirect(
    name: Removed,
    to: Annotated[str, typer.Argument(metavar="NEW", help="A destination of the configuration.")],
    config: Config = None,
) -> None:
    """Let another destination take its place: it gets what waits, and every later correction."""
    from retigon_node.services.destinations import redirect

    with acting(config) as user:
        say(f"Redirected {counted(redirect(user, name, to), 'object')} to {to}.")
