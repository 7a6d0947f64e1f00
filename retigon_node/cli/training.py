"""train, calibrate and evaluate."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from retigon_node.cli.options import BundleFolder, Device, DeviceChoice, Float32, Json, runtime_for
from retigon_node.cli.output import print_json, print_table, progress, say
from retigon_node.errors import ConfigError

Table = Annotated[Path, typer.Argument(help="A CSV of photographs with the columns path, label and patient.")]
NewBundle = Annotated[Path, typer.Option(help="The folder for the new bundle.")]


def train(
    table: Table,
    out: NewBundle,
    recipe: Annotated[str, typer.Option(help="small, paper, or a TOML file.")] = "small",
    segmenter: Annotated[
        str | None,
        typer.Option(help="Keep stage 1 of this bundle, or of the 'shipped' one, so no masks are needed."),
    ] = None,
    leave_out: Annotated[list[str] | None, typer.Option(help="Do not use this source. Repeatable.")] = None,
    swad: Annotated[bool, typer.Option(help="Average the weights over the loss valley.")] = True,
) -> None:
    """Make a model bundle. Run the same command again to resume."""
    from retigon_node.evaluation.photos import check_sources, read_photos
    from retigon_node.model.bundle import load_bundle
    from retigon_node.training.recipe import load_recipe

    plan, rows, left_out = load_recipe(recipe), read_photos(table), [name.lower() for name in leave_out or ()]
    check_sources(rows, left_out)
    stage_1 = load_bundle(None if segmenter == "shipped" else Path(segmenter)) if segmenter else None
    from retigon_node.training.train import train

    with progress() as bar:
        used = [row for row in rows if row.source not in left_out]
        manifest = train(plan, used, out.resolve(), runtime_for(Device.AUTO), bar, stage_1=stage_1, swad=swad)
    say(f"Wrote {manifest.version} to {out}, validation AUROC {manifest.training.validation_auroc:.3f}.")
    say(f"Measure it with `retigon evaluate`. The checkpoints in {out}.work can be removed.")


def _print_figures(groups: dict[str, Any]) -> None:
    print_table(
        ("", "Cases", "Ungradable", "Flagged", "AUROC", "Sensitivity", "Specificity", "Calibration error"),
        (
            (
                name,
                g["cases"],
                g["ungradable"],
                g["flagged"],
                g["all"]["auroc"],
                g["without_flagged"]["sensitivity"],
                g["without_flagged"]["specificity"],
                g["all"]["calibration_error"],
            )
            for name, g in groups.items()
        ),
    )
    say("Sensitivity and specificity are among the cases given a verdict.", "dim")


def calibrate(
    table: Table,
    out: NewBundle,
    bundle: BundleFolder = None,
    sensitivity: Annotated[
        float | None, typer.Option(min=0.5, max=1, help="Aim for this, not the best G-mean.")
    ] = None,
    specificity: Annotated[
        float | None, typer.Option(min=0.5, max=1, help="Aim for this, not the best G-mean.")
    ] = None,
    device: DeviceChoice = Device.AUTO,
    as_json: Json = False,
) -> None:
    """Fit a bundle's thresholds to a site's labelled photographs, as a new bundle."""
    from retigon_node.evaluation.calibrate import calibrate
    from retigon_node.evaluation.photos import read_photos
    from retigon_node.evaluation.thresholds import Aim
    from retigon_node.model.bundle import load_bundle

    if sensitivity and specificity:
        raise ConfigError("One threshold can aim at --sensitivity or at --specificity, not both.")
    with progress() as bar:
        manifest, before, after = calibrate(
            load_bundle(bundle),
            read_photos(table),
            out,
            Aim(sensitivity, specificity),
            runtime_for(device),
            bar,
        )
    if as_json:
        print_json({"version": manifest.version, "before": before, "after": after})
        return
    say("On the third of the patients that the thresholds were not fitted to:")
    _print_figures({"before": before, "after": after})
    say(f"Wrote bundle {manifest.version} to {out}. Use it with model.bundle, or a camera's bundle.")


class Rows(StrEnum):
    UNSEEN = "unseen"
    ALL = "all"
    VALIDATION = "validation"
    TEST = "test"
    EXTERNAL = "external"


def evaluate(
    table: Table,
    out: Annotated[Path, typer.Option(help="The HTML report; the JSON goes beside it.")] = Path(
        "evaluation.html"
    ),
    bundle: BundleFolder = None,
    split: Annotated[
        Rows, typer.Option(help="unseen leaves out the patients that the bundle was trained on.")
    ] = Rows.UNSEEN,
    source: Annotated[list[str] | None, typer.Option(help="Only this source. Repeatable.")] = None,
    by: Annotated[
        list[str] | None, typer.Option(help="Also give figures by this column. Repeatable.")
    ] = None,
    reader: Annotated[
        list[str] | None, typer.Option(help="A column of a reader's grades. Repeatable.")
    ] = None,
    prevalence: Annotated[float, typer.Option(min=0, max=1, help="For PPV and review workload.")] = 0.03,
    predictions: Annotated[
        bool, typer.Option("--predictions", help="Score the table's probability column; grade nothing.")
    ] = False,
    threshold: Annotated[
        float | None, typer.Option(min=0, max=1, help="With --predictions, if there is no such column.")
    ] = None,
    stability: Annotated[
        bool, typer.Option("--stability", help="Also grade resized, mirrored and recompressed copies.")
    ] = False,
    device: DeviceChoice = Device.AUTO,
    float32: Float32 = False,
    as_json: Json = False,
) -> None:
    """Measure a bundle on labelled photographs: an HTML report with plots, and JSON."""
    from retigon_node.evaluation import evaluate, probes
    from retigon_node.evaluation.photos import check_sources, read_photos, require_files
    from retigon_node.evaluation.predictions import predict, recorded
    from retigon_node.evaluation.report import html_report
    from retigon_node.evaluation.table import column_name
    from retigon_node.model.bundle import load_bundle
    from retigon_node.model.pipeline import Model

    groups, readers, sources = (
        list(map(column_name, by or ())),
        list(map(column_name, reader or ())),
        [name.lower() for name in source or ()],
    )
    rows = read_photos(
        table, ("probability" if predictions else "path", "label", "patient", *groups, *readers)
    )
    check_sources(rows, sources)
    rows, loaded = [row for row in rows if not sources or row.source in sources], load_bundle(bundle)
    if split is Rows.UNSEEN and not predictions:
        rows, listed = evaluate.unseen(rows, loaded.manifest), len(rows)
        if left_out := listed - len(rows):
            say(f"Left out {left_out} rows of the bundle's training and validation patients.", stderr=True)
    elif split not in (Rows.UNSEEN, Rows.ALL):
        rows = [row for row in rows if row.split(loaded.manifest.training.seed).value == split.value]
    evaluate.check_columns(rows, groups)
    out.parent.mkdir(parents=True, exist_ok=True)
    probed: dict[str, Any] = {}
    if predictions:
        said = [recorded(row, threshold) for row in rows]
    else:
        require_files(rows)
        with progress() as bar:
            runtime = runtime_for(device, float32)
            model = Model(loaded, runtime)
            said = predict(model, rows, runtime.batch, bar)
            probed = {
                "outlines": probes.outlines(said),
                "stability": probes.stability(model, said, bar) if stability else [],
            }
    results = evaluate.evaluate(said, by=groups, readers=readers, prevalence=prevalence) | probed
    out.with_suffix(".html").write_text(html_report(results, said), "utf-8")
    out.with_suffix(".json").write_text(json.dumps(results, indent=2))
    if as_json:
        print_json(results)
    else:
        _print_figures({"all": results["per"]["photograph"], **results["by"]["source"]})
        say(f"Wrote {out.with_suffix('.html')} and {out.with_suffix('.json')}.")
