"""train."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from retigon_node.cli.options import Device, NewBundle, Table
from retigon_node.cli.output import progress, say
from retigon_node.cli.runtime import proven_runtime
from retigon_node.errors import ConfigError


def train(
    table: Table,
    out: NewBundle,
    recipe: Annotated[str, typer.Option(help="small, paper, or a TOML file.")] = "small",
    segmenter: Annotated[
        str | None,
        typer.Option(help="Keep stage 1 of this bundle, or of the 'shipped' one, so no masks are needed."),
    ] = None,
    classifier: Annotated[
        str | None, typer.Option(help="Keep stage 2 of this bundle, or of the 'shipped' one.")
    ] = None,
    teacher: Annotated[
        str | None,
        typer.Option(
            help="Outline the photographs that have no mask with stage 1 of this bundle, or 'shipped'."
        ),
    ] = None,
    leave_out: Annotated[list[str] | None, typer.Option(help="Do not use this source. Repeatable.")] = None,
    swad: Annotated[bool, typer.Option(help="Average the weights over the loss valley.")] = True,
) -> None:
    """Make a model bundle. Run the same command again to resume."""
    from retigon_node.evaluation.photos import check_sources, read_photos
    from retigon_node.model.bundle import load_bundle
    from retigon_node.model.device import has_torch, install_command
    from retigon_node.training.recipe import load_recipe

    if not (has_torch() and find_spec("sklearn")):
        raise ConfigError(f"Training needs the train extra. Run: {install_command('train')}")
    plan, rows = load_recipe(recipe), read_photos(table)
    left_out = [name.strip().lower() for name in leave_out or ()]
    check_sources(rows, left_out)
    stage_1, stage_2, outliner = (
        load_bundle(None if name == "shipped" else Path(name)) if name else None
        for name in (segmenter, classifier, teacher)
    )
    from retigon_node.training.train import train

    with progress() as bar:
        used = [row for row in rows if row.source not in left_out]
        manifest = train(
            plan,
            used,
            out.resolve(),
            proven_runtime(Device.AUTO, None),
            bar,
            stage_1=stage_1,
            stage_2=stage_2,
            teacher=outliner,
            swad=swad,
        )
    say(f"Wrote {manifest.version} to {out}, validation AUROC {manifest.training.validation_auroc:.3f}.")
    say(f"Measure it with `retigon evaluate`. The checkpoints in {out}.work can be removed.")
