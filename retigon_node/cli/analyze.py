"""analyze."""

import csv
import json
import sys
from collections import Counter
from enum import StrEnum
from itertools import count
from pathlib import Path
from typing import Annotated, Any

import typer

from retigon_node.cli.options import BundleFolder, Device, DeviceChoice, Exit, Float32
from retigon_node.cli.output import print_json, print_table, progress, say
from retigon_node.cli.runtime import Point
from retigon_node.errors import ConfigError
from retigon_node.findings import OperatingPoint
from retigon_node.paths import walk
from retigon_node.text import RESEARCH_NOTICE, SCOPE_NOTICE, spreadsheet_cell

PICTURE_SUFFIX = ".result.jpg"


class Format(StrEnum):
    TABLE = "table"
    JSONL = "jsonl"
    JSON = "json"
    CSV = "csv"


def _picture_name(file: Path, taken: set[str]) -> str:
    """Files of different folders or kinds may share a name. The later ones are numbered."""
    stem = file.stem if file.suffix[1:].isalpha() else file.name  # The end of a UID is no suffix.
    names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
    name = next(name for name in names if name.casefold() not in taken)
    taken.add(name.casefold())
    return name + PICTURE_SUFFIX


def _table_row(entry: dict[str, Any]) -> tuple[str | None, ...]:
    score, vcdr = (None if entry[key] is None else f"{entry[key]:.2f}" for key in ("probability", "vcdr"))
    return entry["file"], entry["outcome"], score, vcdr, entry["eye_seen"], entry["reason"]


def _print_csv(row: dict[str, Any], *, first: bool) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    if first:
        writer.writerow(row)
    writer.writerow(
        json.dumps(cell) if isinstance(cell, tuple) else spreadsheet_cell(cell) for cell in row.values()
    )
    sys.stdout.flush()


def analyze(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH", help="DICOM, JPEG, PNG or TIFF files, and folders.", readable=False),
    ],
    style: Annotated[
        Format,
        typer.Option(
            "--format", case_sensitive=False, help="jsonl and csv print a line per file, as it is graded."
        ),
    ] = Format.TABLE,
    as_json: Annotated[bool, typer.Option("--json", help="The same as --format json.")] = False,
    outlines: Annotated[
        bool, typer.Option("--outlines", help="Add the points of the disc and the cup to JSON or CSV.")
    ] = False,
    pictures: Annotated[
        Path | None, typer.Option(metavar="FOLDER", file_okay=False, help="Write each result picture here.")
    ] = None,
    bundle: BundleFolder = None,
    operating_point: Point = OperatingPoint.BALANCED,
    device: DeviceChoice = Device.AUTO,
    float32: Float32 = False,
) -> None:
    """Grade files and folders. Needs no configuration. Exits with 1 if any file could not be read."""
    from retigon_node.analysis import Analysis, Analyzer, Failure

    style = Format.JSON if as_json else style
    if outlines and style is Format.TABLE:
        raise ConfigError("A table has no room for --outlines. Add --format json, jsonl or csv.")
    named = set(paths)
    files = [file for file in walk(paths) if file in named or not file.name.endswith(PICTURE_SUFFIX)]
    if not files:
        raise ConfigError(f"There are no files in {', '.join(map(str, paths))}.")
    if pictures:
        pictures.mkdir(parents=True, exist_ok=True)
    entries = []
    outcomes: Counter[str] = Counter()
    picture_names: set[str] = set()
    with progress() as bar:
        task = bar.add_task("Loading the model", total=None)
        analyzer = Analyzer(bundle, device=device.value, float32=float32, operating_point=operating_point)
        for concern in analyzer.concerns:
            say(concern, "yellow", stderr=True)
        bar.update(task, description="Grading", total=len(files))
        for file, result in zip(files, analyzer.analyze_many(files, pictures=bool(pictures)), strict=True):
            entry = result.row(outlines=outlines) if style is Format.CSV else result.entry(outlines=outlines)
            if pictures:
                entry["picture"] = None
                if isinstance(result, Analysis):
                    entry["picture"] = str(pictures / _picture_name(file, picture_names))
                    result.picture().save(entry["picture"], quality=90)
            if style is Format.JSONL:
                print(json.dumps(entry), flush=True)
            elif style is Format.CSV:
                _print_csv(entry, first=not outcomes)
            else:
                entries.append(entry)
            outcomes[entry["outcome"]] += 1
            bar.advance(task)
    if style is Format.JSON:
        print_json(entries)
    elif style is Format.TABLE:
        print_table(("File", "Outcome", "Score", "vCDR", "Eye seen", "Reason"), map(_table_row, entries))
        say("\n" + ", ".join(f"{number} {outcome}" for outcome, number in outcomes.most_common()))
    say(
        f"Model {analyzer.version}. {SCOPE_NOTICE} {RESEARCH_NOTICE}", "dim", stderr=style is not Format.TABLE
    )
    raise typer.Exit(Exit.PROBLEM if outcomes[Failure.outcome] else 0)
