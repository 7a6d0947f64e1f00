"""cases."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from retigon_node.cli.options import (
    CaseId,
    CaseIds,
    Config,
    Failed,
    Json,
    Limit,
    Patient,
    Since,
    Study,
    actor,
    moment,
    node,
    select,
)
from retigon_node.cli.output import print_json, print_table, progress, say
from retigon_node.findings import Outcome
from retigon_node.text import calendar_date, counted, local_time, person

if TYPE_CHECKING:
    from retigon_node.store.results import Case

app = typer.Typer(help="Find cases, read their history, withdraw a result, export CSV.")

CsvFile = Annotated[
    Path | None, typer.Option("--out", "-o", help="The CSV file; by default standard output.")
]
Identified = Annotated[bool, typer.Option("--identified", help="Add names, IDs, dates, UIDs and comments.")]


def _described(case: "Case") -> dict[str, Any]:
    header, finding, decision = case.header, case.result.finding, case.result.decision
    return {
        "id": case.id,
        "state": case.state,
        **(finding.summary() if finding else {"probability": None, "reason": None}),
        "outcome": "withdrawn" if case.is_withdrawn else case.result.outcome,
        "model_outcome": finding and finding.outcome,
        "decision": decision
        and vars(decision) | {"signer": person(decision.signer), "signed_at": local_time(decision.signed_at)},
        "silent": case.silent,
        "flag": case.flag,
        "error": case.error,
        "received": local_time(case.received_at),
        "patient_id": header.patient_id,
        "issuer": header.issuer,
        "patient_name": person(header.patient_name),
        "study_date": calendar_date(header.study_date),
        "study_uid": header.study_uid,
        "sop_instance_uid": header.sop_instance_uid,
        "frame": case.frame + 1,
        "eye": header.eye,
        "high_myopia": header.high_myopia,
        "camera": header.camera,
        "sender": case.sender,
    }


@app.command("list")
def list_(
    text: Annotated[
        str | None, typer.Argument(help="The start of a patient's ID or name, or of an accession number.")
    ] = None,
    config: Config = None,
    study: Study = None,
    patient: Patient = None,
    since: Since = None,
    outcome: Annotated[Outcome | None, typer.Option(case_sensitive=False, help="Only this outcome.")] = None,
    failed: Failed = False,
    flagged: Annotated[
        bool, typer.Option("--flagged", help="Only cases whose identity is in doubt.")
    ] = False,
    silent: Annotated[bool, typer.Option("--silent", help="Only cases held in silence.")] = False,
    limit: Limit = 50,
    as_json: Json = False,
) -> None:
    """Search cases, newest first."""
    from retigon_node.store import history, search

    wanted = search.Selection(
        text=text,
        study=study,
        patient=patient,
        since=moment(since),
        outcome=outcome,
        failed=failed,
        flagged=flagged,
        silent=silent,
    )
    with node(config) as (_, store):
        with store.read() as db:
            found = search.newest(db, wanted, limit + 1)
        with store.write() as db:
            history.audit(db, actor(), "searched cases")
    rows = [_described(case) for case in found[:limit]]
    if as_json:
        print_json(rows)
    else:
        print_table(
            ("Case", "Received", "Patient", "Eye", "State", "Outcome", "Probability", "Note"),
            (
                (
                    r["id"],
                    r["received"][:16],
                    r["patient_id"],
                    r["eye"],
                    r["state"] + ", silent" * r["silent"],
                    r["outcome"],
                    r["probability"],
                    r["error"] or r["flag"] or r["reason"] or "",
                )
                for r in rows
            ),
            empty="No case matches.",
        )
    if len(found) > limit:
        say(f"These are the newest {limit}; --limit shows more.", "dim", stderr=True)


@app.command()
def show(case_id: CaseId, config: Config = None, as_json: Json = False) -> None:
    """One case: its result, its objects and its history."""
    from retigon_node.store import history, outbox, results

    with node(config) as (settings, store), store.write() as db:
        case = results.get_case(db, case_id)
        objects = [
            row._asdict() | {"path": row.path and str(settings.data_dir / row.path)}
            for row in outbox.of_case(db, case.visit_id, case.id)
        ]
        events = [row._asdict() | {"at": local_time(row.at)} for row in history.of_case(db, case.id)]
        history.audit(db, actor(), "viewed", case_ids=[case.id])
    described = _described(case)
    described["path"] = case.file and str(settings.data_dir / case.file.path)
    if as_json:
        print_json(described | {"objects": objects, "history": events})
        return
    flat = {key: value for key, value in described.items() if key not in ("disc", "decision")} | (
        described["decision"] or {}
    )
    print_table(
        (), ((key.replace("_", " "), value) for key, value in flat.items() if value not in (None, ""))
    )
    say()
    columns = ("kind", "destination", "state", "sop_instance_uid", "error")
    print_table(
        ("Object", "Destination", "State", "UID", "Error"),
        ([entry[key] for key in columns] for entry in objects),
    )
    say()
    print_table(("Time", "Actor", "Event", "Detail"), (list(event.values()) for event in events))


@app.command()
def withdraw(
    case_id: CaseId,
    reason: Annotated[str, typer.Option(help="Why; it is written in the superseding report.")] = "",
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Retract a result filed under the wrong patient or eye, and list the UIDs to remove from the PACS."""
    from retigon_node.review.actions import withdraw
    from retigon_node.store import outbox

    with node(config) as (_, store), store.write() as db:
        case = withdraw(db, case_id, reason, actor())
        made = outbox.of_case(db, case.visit_id, case.id)
    # An object whose answer was lost may be in the archive too, so every one is listed.
    remove = {case.header.sop_instance_uid: "photograph"} | {row.sop_instance_uid: row.kind for row in made}
    if as_json:
        print_json(
            {"withdrawn": case_id, "remove": [{"uid": uid, "kind": kind} for uid, kind in remove.items()]}
        )
    else:
        say(
            f"Case {case_id} is withdrawn. "
            f"Remove these from study {case.header.study_uid} in the PACS, where it has them:"
        )
        print_table(("Object", "UID"), ((kind, uid) for uid, kind in remove.items()))


@app.command()
def acknowledge(ids: CaseIds = None, config: Config = None) -> None:
    """Clear the flag of cases whose patient and eye you have checked."""
    from retigon_node.store import history, search

    with node(config) as (_, store):
        chosen = select(store, "Name the cases.", ids=ids or ())
        with store.write() as db:
            search.clear_flag(db, chosen)
            history.audit(db, actor(), "flag acknowledged", case_ids=chosen)
    say(f"Cleared the flag of {counted(len(chosen), 'case')}.")


def export_csv(config: Path | None, out: Path | None, *, identified: bool, **wanted: Any) -> None:
    from retigon_node.operations.export import write_cases
    from retigon_node.store import health, history, search

    with node(config) as (settings, store), ExitStack() as stack:
        with store.write() as db:
            history.audit(db, actor(), "exported", "identified" if identified else "pseudonymised")
        if out:
            out.touch(0o600)
        file = stack.enter_context(out.open("w", encoding="utf-8-sig", newline="")) if out else sys.stdout
        db, bar = stack.enter_context(store.read()), stack.enter_context(progress())
        ids = search.ids_of(db, search.Selection(**wanted))
        found = bar.track(search.each(db, ids), len(ids), description="Exporting")
        count = write_cases(found, file, health.identity(db).secret, settings.data_dir, identified=identified)
    say(f"Exported {counted(count, 'case')}.", stderr=True)


@app.command()
def export(
    config: Config = None, out: CsvFile = None, since: Since = None, identified: Identified = False
) -> None:
    """Write every result as CSV for `evaluate`, pseudonymised unless you ask otherwise."""
    export_csv(config, out, identified=identified, since=moment(since))
