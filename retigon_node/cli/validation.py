"""evaluate and calibrate."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from retigon_node.cli.figures import print_calibration, print_evaluation
from retigon_node.cli.options import BundleFolder, Device, DeviceChoice, Exit, Float32, Json, NewBundle, Table
from retigon_node.cli.output import print_json, progress, say
from retigon_node.cli.runtime import Point, proven_runtime
from retigon_node.errors import ConfigError, TableError
from retigon_node.findings import OperatingPoint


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
        Rows,
        typer.Option(
            case_sensitive=False,
            help="unseen leaves out the patients that the bundle was trained or calibrated on.",
        ),
    ] = Rows.UNSEEN,
    source: Annotated[
        list[str] | None, typer.Option("--source", "--camera", help="Only this source. Repeatable.")
    ] = None,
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
        float | None, typer.Option(min=0, max=1, help="With --predictions: in place of the table's own.")
    ] = None,
    stability: Annotated[
        bool, typer.Option("--stability", help="Also grade resized, mirrored and recompressed copies.")
    ] = False,
    operating_point: Point = OperatingPoint.BALANCED,
    device: DeviceChoice = Device.AUTO,
    float32: Float32 = False,
    as_json: Json = False,
) -> None:
    """Measure a bundle on labelled photographs: an HTML report with plots, and JSON."""
    from retigon_node.evaluation import evaluate, fairness, probes
    from retigon_node.evaluation.photos import check_sources, read_photos, require_files
    from retigon_node.evaluation.predictions import predict, recorded
    from retigon_node.evaluation.report import html_report
    from retigon_node.evaluation.table import column_name
    from retigon_node.model.bundle import load_bundle
    from retigon_node.model.pipeline import Model

    if threshold is not None and not predictions:
        raise ConfigError("--threshold goes with --predictions. A bundle's own moves with --operating-point.")
    if stability and predictions:
        raise ConfigError("--stability grades photographs, which --predictions does not open. Give only one.")
    groups = [column_name(name) for name in by or ()]
    readers = [column_name(name) for name in reader or ()]
    sources = [name.strip().lower() for name in source or ()]
    rows = read_photos(
        table, ("probability" if predictions else "path", "label", "patient", *groups, *readers)
    )
    check_sources(rows, sources)
    rows = [row for row in rows if not sources or row.source in sources]
    loaded = load_bundle(bundle)
    if split not in (Rows.UNSEEN, Rows.ALL):
        rows = [row for row in rows if row.split(loaded.manifest.training.seed).value == split.value]
        if not rows:
            raise TableError(f"None of the chosen rows is in the {split} split. Leave out --split.")
    notes: list[str] = []
    if bundle or not predictions:  # Recorded scores may be any model's, unless a bundle is named.
        keep_trained = predictions or split is not Rows.UNSEEN
        rows, notes = fairness.fair_rows(
            rows, loaded.manifest, keep_trained=keep_trained, keep_calibrated=split is Rows.ALL
        )
    evaluate.check_columns(rows, groups)
    out.parent.mkdir(parents=True, exist_ok=True)
    probed: dict[str, Any] = {}
    if predictions:
        said = [recorded(row, threshold) for row in rows]
    else:
        require_files(rows)
        with progress() as bar:
            runtime = proven_runtime(device, bundle, float32=float32)
            model = Model(loaded, runtime, operating_point)
            said = predict(model, rows, runtime.batch, bar)
            probed = {
                "outlines": probes.outlines(said),
                "stability": probes.stability(model, said, bar) if stability else [],
            }
    notes += fairness.cautions(rows, (finding.model for _, finding in said), loaded.manifest)
    for note in notes:
        say(note, "yellow", stderr=True)
    results = evaluate.evaluate(said, by=groups, readers=readers, prevalence=prevalence) | probed
    results["notes"] = notes
    out.with_suffix(".html").write_text(html_report(results, said), "utf-8")
    out.with_suffix(".json").write_text(json.dumps(results, indent=2))
    if as_json:
        print_json(results)
    else:
        print_evaluation(results)
        say(f"Wrote {out.with_suffix('.html')} and {out.with_suffix('.json')}.")


def calibrate(
    table: Table,
    out: NewBundle,
    bundle: BundleFolder = None,
    camera: Annotated[
        str | None, typer.Option("--camera", "--source", help="Only the rows with this in the source column.")
    ] = None,
    sensitivity: Annotated[
        float | None, typer.Option(min=0.5, max=1, help="Aim for this, not the best G-mean.")
    ] = None,
    specificity: Annotated[
        float | None, typer.Option(min=0.5, max=1, help="Aim for this. With both, more may go to review.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Write the bundle even if it is worse.")] = False,
    device: DeviceChoice = Device.AUTO,
    float32: Float32 = False,
    as_json: Json = False,
) -> None:
    """Fit a bundle's thresholds to a site's labelled photographs, as a new bundle.

    Exits with 1, and writes nothing, if they are worse than the bundle's own.
    """
    from retigon_node.evaluation.calibrate import calibrate, fair_sample, write_bundle
    from retigon_node.evaluation.photos import read_photos
    from retigon_node.evaluation.thresholds import Aim
    from retigon_node.model.bundle import load_bundle
    from retigon_node.model.pipeline import Model

    if out.exists() and any(out.iterdir()):
        raise ConfigError(f"{out} is not empty. Choose another --out.")
    required = ["path", "label", "patient"]
    if camera:
        required.append("source")
    base = load_bundle(bundle)
    rows, notes = fair_sample(read_photos(table, required), camera and camera.strip().lower(), base.manifest)
    for note in notes:
        say(note, "yellow", stderr=True)
    with progress() as bar:
        model = Model(base, proven_runtime(device, bundle, float32=float32))
        result = calibrate(model, rows, Aim(sensitivity, specificity), bar)
    written = force or not result.objections
    if written:
        write_bundle(base, result.manifest, out)
    summary = result.summary() | {"written": written, "notes": notes}
    if as_json:
        print_json(summary)
    else:
        print_calibration(summary, out)
    raise typer.Exit(0 if written else Exit.PROBLEM)
