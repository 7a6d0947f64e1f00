"""requeue and release."""

from collections import Counter
from collections.abc import Iterable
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
    actor,
    moment,
    node,
    select,
)
from retigon_node.cli.output import print_json, print_table, progress, say

if TYPE_CHECKING:
    from retigon_node.operations.requeue import Action

LISTED = 20


def _report(actions: Iterable[tuple[int, "Action"]], total: int, *, dry_run: bool, as_json: bool) -> None:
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
        print_table(("Case", "Action"), done, empty="No case matches.")
    else:
        print_table(("Action", "Cases"), Counter(action for _, action in done).items())
    if dry_run:
        say("Dry run: nothing was changed.", stderr=as_json)


def requeue(
    ids: CaseIds = None,
    config: Config = None,
    failed: Failed = False,
    study: Study = None,
    patient: Patient = None,
    issuer: Issuer = None,
    since: Since = None,
    reanalyze: Annotated[
        bool, typer.Option("--reanalyze", help="Grade again; the new report names the old one.")
    ] = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Resume the step that failed, or grade again. Never overrides a clinician's decision."""
    from retigon_node.operations.requeue import requeue

    with node(config) as (_, store):
        advice = "Say which cases: by ID, or with --failed, --study, --patient or --since."
        chosen = select(
            store,
            advice,
            ids=ids or (),
            failed=failed,
            study=study,
            patient=patient,
            issuer=issuer,
            since=moment(since),
        )
        _report(
            requeue(store, chosen, actor(), reanalyse=reanalyze, dry_run=dry_run),
            len(chosen),
            dry_run=dry_run,
            as_json=as_json,
        )


def release(
    ids: CaseIds = None,
    config: Config = None,
    everything: Annotated[bool, typer.Option("--all", help="Every silent case.")] = False,
    study: Study = None,
    patient: Patient = None,
    issuer: Issuer = None,
    since: Since = None,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Send results that were held in silence, and open their reviews."""
    from retigon_node.operations.requeue import release

    with node(config) as (_, store):
        advice = "Say which cases: by ID, or with --all, --study, --patient or --since."
        chosen = select(
            store,
            advice,
            everything=everything,
            silent=True,
            ids=ids or (),
            study=study,
            patient=patient,
            issuer=issuer,
            since=moment(since),
        )
        _report(
            release(store, chosen, actor(), dry_run=dry_run), len(chosen), dry_run=dry_run, as_json=as_json
        )
