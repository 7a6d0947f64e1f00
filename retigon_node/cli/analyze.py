"""analyze."""

import json
from collections import Counter
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from retigon_node.cli.options import BundleFolder, Device, DeviceChoice, Exit, Float32, runtime_for
from retigon_node.cli.output import print_json, print_table, progress, say
from retigon_node.errors import ConfigError, RetigonError
from retigon_node.findings import Finding, Outcome
from retigon_node.paths import walk
from retigon_node.text import RESEARCH_NOTICE, SCOPE_NOTICE

COLUMNS = {
    "file": "File",
    "outcome": "Outcome",
    "probability": "Probability",
    "uncertainty": "Uncertainty",
    "vcdr": "vCDR",
    "reason": "Reason",
}


class Format(StrEnum):
    TABLE = "table"
    JSONL = "jsonl"
    JSON = "json"


def _entry(path: Path, result: list[Finding] | RetigonError, model: str) -> dict[str, Any]:
    from retigon_node.grading import most_serious

    if isinstance(result, RetigonError):
        nothing = Finding(outcome=Outcome.DECLINED, model=model, reason=str(result))
        return {"file": str(path), **nothing.summary(), "outcome": "error"}
    frames = {"frames": [finding.summary() for finding in result]} if len(result) > 1 else {}
    return {"file": str(path), **most_serious(result).summary(), **frames}


def analyze(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="PATH...", help="DICOM, JPEG, PNG or TIFF files, and folders.", readable=False
        ),
    ],
    style: Annotated[
        Format, typer.Option("--format", help="jsonl prints one object per file.")
    ] = Format.TABLE,
    as_json: Annotated[bool, typer.Option("--json", help="The same as --format json.")] = False,
    bundle: BundleFolder = None,
    device: DeviceChoice = Device.AUTO,
    float32: Float32 = False,
) -> None:
    """Grade files and folders. Needs no configuration. Exits with 1 if any file could not be read."""
    from retigon_node.grading import grade_files
    from retigon_node.model.bundle import load_bundle
    from retigon_node.model.pipeline import Model

    style, files = Format.JSON if as_json else style, list(walk(paths))
    if not files:
        raise ConfigError(f"There are no files in {', '.join(map(str, paths))}.")
    runtime, entries, outcomes = runtime_for(device, float32), [], Counter[str]()
    with progress() as bar:
        task = bar.add_task("Loading the model", total=None)
        model = Model(load_bundle(bundle), runtime)
        bar.update(task, description="Grading", total=len(files))
        for path, result in zip(files, grade_files(model, files, runtime.batch), strict=True):
            entry = _entry(path, result, model.manifest.version)
            outcomes[entry["outcome"]] += 1
            bar.advance(task)
            if style is Format.JSONL:
                print(json.dumps(entry), flush=True)
            else:
                entries.append(entry)
    if style is Format.JSON:
        print_json(entries)
    elif style is Format.TABLE:
        print_table(list(COLUMNS.values()), ([entry[key] for key in COLUMNS] for entry in entries))
        say("\n" + ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common()))
    say(
        f"Model {model.manifest.version}. {SCOPE_NOTICE} {RESEARCH_NOTICE}",
        "dim",
        stderr=style is not Format.TABLE,
    )
    raise typer.Exit(Exit.PROBLEM if outcomes["error"] else 0)
