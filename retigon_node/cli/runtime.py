"""The runtime of the commands that grade photographs themselves."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from retigon_node.cli.options import Device
from retigon_node.cli.output import say
from retigon_node.findings import OperatingPoint

if TYPE_CHECKING:
    from retigon_node.model.runtime import Runtime

Point = Annotated[
    OperatingPoint,
    typer.Option(
        envvar="RETIGON_MODEL__OPERATING_POINT",
        case_sensitive=False,
        help="sensitive clears fewer glaucomatous eyes; specific refers fewer healthy ones.",
    ),
]


def proven_runtime(device: Device, bundle: Path | None, *, float32: bool = False) -> Runtime:
    """With the bundle's networks loaded. Says on standard error if it had to fall back."""
    from retigon_node.model.runtime import open_runtime

    runtime = open_runtime(device.value, [bundle], float32=float32)
    for concern in runtime.concerns:
        say(concern, "yellow", stderr=True)
    return runtime
