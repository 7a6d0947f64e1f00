"""cases list and show."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from retigon_node.cli import corrections, exports
from retigon_node.cli.options import (
    CaseId,
    Config,
    Failed,
    Json,
    Limit,
    Patient,
    Since,
    Study,
    VisitedSince,
    VisitedUntil,
    acting,
    moment,
    visit_dates,
)
from retigon_node.cli.output import print_json, print_table, say
from retigon_node.findings import Outcome
from retigon_node.text import calendar_date, local_time, person

if TYPE_CHECKING:
    from retigon_node.chart.standing import Photograph, Standing

app = typer.Typer(
    help="Find cases, read their history, withdraw or restore a result, settle a hold, export CSV."
)


def describe_case(standing: Standing, photograph: Photograph) -> dict[str, Any]:
    """The public JSON form. Its patient is the one that the photograph was sent under."""
    case, finding, decision = photograph.case, photograph.result.finding, photograph.result.decision
    header, referral = case.header, standing.eye_of(case).referral
    return {
        "id": case.id,
        "state": case.state,
        **(finding.summary() if finding else {"probability": None, "reason": None}),
        "outcome": "withdrawn" if case.withdrawal else photograph.result.outcome,
        "model_outcome": finding and finding.outcome,
        "decision": decision
        and {
            **{name: getattr(decision, name) for name in ("verdict", "comment", "urgent", "other_finding")},
            "signer": person(decision.signer),
            "signed_at": local_time(decision.signed_at),
        },
        "place": photograph.place,
        "silent": case.silent or photograph.place == "silent",
        "flag": photograph.flag,
        "held": photograph.hold is not None,
        "twin": photograph.twin and photograph.twin.id,
        "replaced_by": photograph.replaced_by and photograph.replaced_by.id,
        "referral": referral.step if referral and photograph.result.refers else None,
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


def _note(row: dict[str, Any]) -> str:
    """The one thing about a case that most needs saying."""
    if row["error"]:
        return str(row["error"])
    if row["flag"]:
        return f"{row['flag']} (case {row['twin']})" if row["twin"] else str(row["flag"])
    if row["replaced_by"]:
        return f"replaced by case {row['replaced_by']}"
    return str(row["reason"] or "")


def _table_row(row: dict[str, Any]) -> tuple[Any, ...]:
    state = f"{row['state']}, {row['place']}" if row["place"] in ("silent", "held") else row["state"]
    minute = row["received"][:16]
    return (
        row["id"],
        minute,
        row["patient_id"],
        row["eye"],
        state,
        row["outcome"],
        row["probability"],
        _note(row),
    )


@app.command("list")
def list_(
    text: Annotated[
        str | None, typer.Argument(help="The start of a patient's ID or name, or of an accession number.")
    ] = None,
    config: Config = None,
    study: Study = None,
    patient: Patient = None,
    since: Since = None,
    visited_since: VisitedSince = None,
    visited_until: VisitedUntil = None,
    outcome: Annotated[Outcome | None, typer.Option(case_sensitive=False, help="Only this outcome.")] = None,
    failed: Failed = False,
    flagged: Annotated[
        bool, typer.Option("--flagged", help="Only cases whose patient or eye is in doubt.")
    ] = False,
    silent: Annotated[bool, typer.Option("--silent", help="Only cases kept in silence.")] = False,
    limit: Limit = 50,
    as_json: Json = False,
) -> None:
    """Search cases, newest first."""
    from retigon_node.services.cases import find
    from retigon_node.store.selection import Selection

    first_day, last_day = visit_dates(visited_since, visited_until)
    wanted = Selection(
        visited_since=first_day,
        visited_until=last_day,
        text=text,
        study=study,
        patient=patient,
        since=moment(since),
        outcome=outcome,
        failed=failed,
        flagged=flagged,
        silent=silent,
    )
    with acting(config) as user:
        found = find(user, wanted, limit + 1)
    rows = [describe_case(*one) for one in found[:limit]]
    if as_json:
        print_json(rows)
    else:
        print_table(
            ("Case", "Received", "Patient", "Eye", "State", "Outcome", "Score", "Note"),
            map(_table_row, rows),
            empty="No case matches.",
        )
    if len(found) > limit:
        say(f"These are the newest {limit}; --limit shows more.", "dim", stderr=True)


@app.command()
def show(case_id: CaseId, config: Config = None, as_json: Json = False) -> None:
    """One case: its result, its objects and its history."""
    from retigon_node.services.cases import show

    with acting(config) as user:
        record, folder = show(user, case_id), user.settings.data_dir
    objects = [
        {"kind": made.kind, "sop_instance_uid": made.uid, "path": made.file and str(folder / made.file.path)}
        | {name: getattr(made, name) for name in ("destination", "state", "attempts", "error")}
        for made in record.objects
    ]
    events = [vars(event) | {"at": local_time(event.at)} for event in record.history]
    described, file = describe_case(record.standing, record.photograph), record.photograph.case.file
    unbuilt = "; ".join(f"{job} not built: {cause}" for job, cause in record.unbuilt.items())
    described |= {"path": file and str(folder / file.path), "error": described["error"] or unbuilt or None}
    if as_json:
        print_json(described | {"objects": objects, "history": events})
        return
    flat = {key: value for key, value in described.items() if key not in ("disc", "decision")}
    flat |= described["decision"] or {}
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


for command in (corrections.withdraw, corrections.restore, corrections.acknowledge):
    app.command()(command)
app.command("export")(exports.cases)
