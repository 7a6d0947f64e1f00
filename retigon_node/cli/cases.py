"""cases list, show and export."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from retigon_node.cli import corrections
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
    dicom_date,
    moment,
)
from retigon_node.cli.output import print_json, print_table, progress, say
from retigon_node.findings import Outcome
from retigon_node.text import calendar_date, counted, local_time, person

if TYPE_CHECKING:
    from retigon_node.chart.standing import Photograph, Standing

app = typer.Typer(
    help="Find cases, read their history, withdraw or restore a result, settle a hold, export CSV."
)

CsvFile = Annotated[
    Path | None, typer.Option("--out", "-o", help="The CSV file; by default standard output.")
]
Identified = Annotated[bool, typer.Option("--identified", help="Add names, IDs, dates, UIDs and comments.")]


def describe_case(standing: "Standing", photograph: "Photograph") -> dict[str, Any]:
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
    flag = row["flag"] and row["flag"] + (f" (case {row['twin']})" if row["twin"] else "")
    replaced = row["replaced_by"] and f"replaced by case {row['replaced_by']}"
    return str(row["error"] or flag or replaced or row["reason"] or "")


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

    wanted = Selection(
        visited_since=dicom_date(visited_since),
        visited_until=dicom_date(visited_until),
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
            (
                (
                    r["id"],
                    r["received"][:16],
                    r["patient_id"],
                    r["eye"],
                    f"{r['state']}, {r['place']}" if r["place"] in ("silent", "held") else r["state"],
                    r["outcome"],
                    r["probability"],
                    _note(r),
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


for correction in (corrections.withdraw, corrections.restore, corrections.acknowledge):
    app.command()(correction)


def export_csv(
    config: Path | None, out: Path | None, *, identified: bool, blind_only: bool = False, **wanted: Any
) -> None:
    from retigon_node.operations.export import write_cases
    from retigon_node.store import facts, health, labels, selection

    with acting(config) as user, ExitStack() as stack:
        user.audit("exported", "identified" if identified else "pseudonymised")
        if out:
            out.touch(0o600)
        file = stack.enter_context(out.open("w", encoding="utf-8-sig", newline="")) if out else sys.stdout
        db, bar = stack.enter_context(user.store.read()), stack.enter_context(progress())
        blind = labels.given(db, wanted["since"]) if wanted.get("decided") else {}
        ids = sorted({*blind, *(() if blind_only else selection.ids_of(db, selection.Selection(**wanted)))})
        found = bar.track(facts.photographs(db, ids), len(ids), description="Exporting")
        count = write_cases(
            found,
            file,
            health.identity(db).secret,
            user.settings.data_dir,
            identified=identified,
            blind=blind,
        )
    say(f"Exported {counted(count, 'case')}.", stderr=True)


@app.command()
def export(
    config: Config = None, out: CsvFile = None, since: Since = None, identified: Identified = False
) -> None:
    """Write every result as CSV for `evaluate`, pseudonymised unless you ask otherwise."""
    export_csv(config, out, identified=identified, since=moment(since))
