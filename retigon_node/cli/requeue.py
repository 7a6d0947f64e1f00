"""requeue and release."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from retigon_node.cli.options import (
    CaseIds,
    Config,
    DryRun,
    Failed,
    Issuer,
    Json,
    Patient,
    Since,
    Study,
    VisitedSince,
    VisitedUntil,
    Yes,
    acting,
    asks,
    confirm,
    moment,
    visit_dates,
)
from retigon_node.cli.output import print_json, print_table, progress, say
from retigon_node.errors import ConfigError
from retigon_node.text import counted

if TYPE_CHECKING:
    from retigon_node.services.acting import Acting
    from retigon_node.services.requeue import Action
    from retigon_node.store.selection import Selection

LISTED = 20


def _report(
    actions: Iterable[tuple[int, Action]], total: int, *, dry_run: bool, as_json: bool, noun: str = "case"
) -> None:
    with progress() as bar:
        done = list(bar.track(actions, total))
    if as_json:
        print_json(
            [
                {"id": case_id, "action": action, "changed": action.changes and not dry_run}
                for case_id, action in done
            ]
        )
    elif len(done) <= LISTED:
        print_table(("Case", "Action"), done, empty=f"No {noun} matches.")
    else:
        print_table(("Action", "Cases"), Counter(action for _, action in done).items())
    if dry_run:
        say("Dry run: nothing was changed.", stderr=as_json)


def _choose(user: Acting, wanted: Selection, *, publishes: bool) -> Sequence[int]:
    """History is published only when it is asked for by name, and not because it was fetched lately."""
    from retigon_node.services.cases import choose

    chosen = choose(user, replace(wanted, spare_history=publishes))
    if publishes and wanted.since is not None and (spared := len(choose(user, wanted)) - len(chosen)):
        advice = "To include them, give --visited-since."
        say(
            f"Left alone: {counted(spared, 'case')} of earlier visits, backfilled or imported. {advice}",
            stderr=True,
        )
    return chosen


def requeue(
    ids: CaseIds = None,
    config: Config = None,
    failed: Failed = False,
    study: Study = None,
    patient: Patient = None,
    issuer: Issuer = None,
    since: Since = None,
    visited_since: VisitedSince = None,
    visited_until: VisitedUntil = None,
    reanalyze: Annotated[
        bool, typer.Option("--reanalyze", help="Grade again; the new report names the old one.")
    ] = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Resume the step that failed, or grade again. Never overrides a clinician's decision."""
    from retigon_node.services import requeue as service
    from retigon_node.store.selection import Selection

    first_day, last_day = visit_dates(visited_since, visited_until)
    wanted = Selection(
        ids=ids or (),
        failed=failed,
        study=study,
        patient=patient,
        issuer=issuer,
        since=moment(since),
        visited_since=first_day,
        visited_until=last_day,
    )
    with acting(config) as user:
        if wanted == Selection():
            raise ConfigError(
                "Say which cases: by number, --failed, --study, --patient, --since or --visited-since."
            )
        chosen = _choose(user, wanted, publishes=reanalyze)
        act = service.reanalyse if reanalyze else service.requeue
        _report(act(user, chosen, dry_run=dry_run), len(chosen), dry_run=dry_run, as_json=as_json)


def release(
    ids: CaseIds = None,
    config: Config = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Every silent case, backfilled ones too.")
    ] = False,
    study: Study = None,
    patient: Patient = None,
    issuer: Issuer = None,
    since: Since = None,
    visited_since: VisitedSince = None,
    visited_until: VisitedUntil = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Send results that were kept in silence, and open their reviews."""
    from retigon_node.services import requeue as service
    from retigon_node.store.selection import Selection

    first_day, last_day = visit_dates(visited_since, visited_until)
    wanted = Selection(
        ids=ids or (),
        study=study,
        patient=patient,
        issuer=issuer,
        since=moment(since),
        visited_since=first_day,
        visited_until=last_day,
    )
    with acting(config) as user:
        if wanted == Selection() and not everything:
            raise ConfigError(
                "Say which cases: by number, --all, --study, --patient, --since or --visited-since."
            )
        chosen = _choose(user, replace(wanted, silent=True), publishes=True)
        if len(chosen) > LISTED and not dry_run and asks(yes):
            confirm(f"Send the results of {len(chosen)} cases to the destinations?")
        released = service.release(user, chosen, dry_run=dry_run)
        _report(released, len(chosen), dry_run=dry_run, as_json=as_json, noun="silent case")
