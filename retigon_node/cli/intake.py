"""import and backfill."""

import re
from collections import Counter
from contextlib import closing
from datetime import date, datetime
from pathlib import Path
from typing import Annotated

import typer

from retigon_node.cli.options import DATES, Config, DryRun, Exit, Json, Patient, actor, node
from retigon_node.cli.output import print_json, progress, say
from retigon_node.errors import ConfigError, UnreadableError, UnsupportedClassError
from retigon_node.headers import is_dicom
from retigon_node.text import calendar_date


def _finish(counts: Counter[str], *, as_json: bool) -> None:
    if as_json:
        print_json(counts)
    else:
        say(", ".join(f"{count} {what.replace('_', ' ')}" for what, count in counts.items()) + ".")
    raise typer.Exit(Exit.PROBLEM if counts["failed"] else 0)


def import_(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH", help="DICOM files, folders, or a DICOMDIR.")],
    config: Config = None,
    silent: Annotated[
        bool, typer.Option("--silent", help="Grade them, but send nothing and open no review.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Queue DICOM photographs from disk, behind live work. Running it again adds nothing twice."""
    from retigon_node.intake.accept import Origin, accept
    from retigon_node.intake.folders import files_to_import
    from retigon_node.log import configure_logging
    from retigon_node.paths import read_file
    from retigon_node.store.tables.chart import Priority

    counts = Counter(queued=0, already_known=0, not_photographs=0, failed=0)
    origin = Origin(actor(), Priority.BULK, silent)
    with node(config, create=True) as (settings, store), progress() as bar:
        configure_logging("import", settings.log_format, "error")
        for path, named in bar.track(list(files_to_import(paths)), description="Importing"):
            try:
                data = read_file(path)
                if not named and not is_dicom(data):
                    raise UnsupportedClassError
                receipt = accept(store, settings, data, origin)
                if receipt.is_new:
                    counts["queued"] += 1
                elif receipt.is_dropped:
                    counts["left_out"] += 1
                else:
                    counts["already_known"] += 1
            except UnsupportedClassError:
                counts["not_photographs"] += 1
            except UnreadableError as error:
                counts["failed"] += 1
                say(f"{path}: {error}", "red", stderr=True)
    _finish(counts, as_json=as_json)


def _title_and_port(text: str) -> tuple[str, int]:
    parts = re.fullmatch(r"(.{1,16}):(\d{1,5})", text)
    if not parts or not 0 < int(parts[2]) < 2**16:
        raise ConfigError("--move-to is an AE title and a port, like BACKFILL:11113.")
    return parts[1], int(parts[2])


def backfill(
    config: Config = None,
    archive: Annotated[
        str | None, typer.Option("--from", help="The destination to query, if there are several.")
    ] = None,
    since: Annotated[
        datetime | None, typer.Option(formats=DATES, metavar="DATE", help="The first study date.")
    ] = None,
    until: Annotated[
        datetime | None, typer.Option(formats=DATES, metavar="DATE", help="The last; by default today.")
    ] = None,
    patient: Patient = None,
    modality: Annotated[list[str], typer.Option(help="Repeatable. Some cameras use XC or OT.")] = ["OP"],  # noqa: B006
    move_to: Annotated[
        str | None,
        typer.Option(
            metavar="TITLE:PORT",
            help="Use C-MOVE, not C-GET, to a second title and port that the PACS knows.",
        ),
    ] = None,
    live: Annotated[
        bool, typer.Option("--live", help="Send the results; by default they are kept in silence.")
    ] = False,
    skip_reported: Annotated[
        bool,
        typer.Option(
            "--skip-reported", help="Leave out studies in which the PACS has a report of this node."
        ),
    ] = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Queue past studies from the PACS, behind live work. Run it again to resume."""
    from retigon_node.intake.backfill import Backfill, days
    from retigon_node.log import configure_logging

    if not since and (until or not patient):
        raise ConfigError("Say which studies: with --since (and --until), or --patient.")
    queries = days(since.date(), until.date() if until else date.today()) if since else [""]  # noqa: DTZ011
    if not queries:
        raise ConfigError(f"--since is later than {'--until' if until else 'today'}.")
    moving = _title_and_port(move_to) if move_to else None
    counts = Counter(series_found=0, series_done_before=0, photographs_retrieved=0, failed=0)
    with node(config, create=True) as (settings, store), progress() as bar:
        configure_logging("backfill", settings.log_format, "warning")
        candidates = [to for to in settings.archives if archive in (None, to.name)]
        if len(candidates) != 1:
            known = ", ".join(to.name for to in settings.archives) or "none"
            raise ConfigError(f"Name one C-STORE destination with --from. The configuration has: {known}.")
        job = Backfill(
            store, settings, candidates[0], silent=not live, move_to=moving, skip_reported=skip_reported
        )
        with closing(job):
            if moving and not dry_run:
                job.listen()
            task = bar.add_task("Series", total=0)
            for dates in bar.track(queries, description="Days"):
                found = list(job.find(dates, patient or "", [name.upper() for name in modality]))
                counts["series_found"] += len(found)
                bar.update(task, total=counts["series_found"])
                for series in found:
                    if job.is_done(series):
                        counts["series_done_before"] += 1
                    elif dry_run:
                        size = f"{series.instances or '?'} instances"
                        say(f"{calendar_date(series.date)}  series {series.uid}  {size}", stderr=as_json)
                    else:
                        retrieved, failure = job.retrieve(series)
                        counts["photographs_retrieved"] += retrieved
                        if failure:
                            counts["failed"] += 1
                            say(
                                f"Series {series.uid} did not come whole ({failure}). Run again to retry it.",
                                "red",
                                stderr=True,
                            )
                    bar.advance(task)
        if skip_reported:
            counts["studies_skipped"] = job.studies_skipped
    _finish(counts, as_json=as_json)
