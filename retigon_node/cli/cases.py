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
    VisitedSince,
    VisitedUntil,
    Yes,
    acting,
    asks,
    confirm,
    dicom_date,
    moment,
)
from retigon_node.cli.output import print_json, print_table, progress, say
from retigon_node.errors import ConfigError
from retigon_node.findings import Outcome
from retigon_node.text import calendar_date, counted, local_time, person

if TYPE_CHECKING:
    from retigon_node.chart.standing import Photograph, Standing
    from retigon_node.services.corrections import Corrected, Target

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


OneCase = Annotated[int | None, typer.Argument(metavar="[ID]", help="A case number.")]
WholeVisit = Annotated[bool, typer.Option("--visit", help="The whole visit that the case belongs to.")]
WholeStudy = Annotated[
    str | None, typer.Option("--study", help="The whole visit with this Study Instance UID.")
]
UnderId = Annotated[
    str | None, typer.Option("--patient", help="With --study, if it has arrived under several IDs.")
]


def _target(case_id: int | None, visit: bool, study: str | None, patient: str | None) -> "Target":
    from retigon_node.services.corrections import Target

    if (case_id is None) == (study is None):
        raise ConfigError("Name one case, or a visit with --study.")
    return Target(case_id=case_id, whole_visit=visit, study_uid=study, patient_id=patient)


def _whom(done: "Corrected") -> str:
    from retigon_node.services.patients import described

    header = done.standing.visit.cases[0].header
    cases = ", ".join(f"case {one.case.id} ({one.case.header.eye.label.lower()})" for one in done.photographs)
    day = calendar_date(header.study_date) or "unknown date"
    return f"{cases or 'no case'} of {described(header.identity)}, visit of {day}"


def _concerned(done: "Corrected") -> dict[str, Any]:
    header = done.standing.visit.cases[0].header
    whom = {
        "patient_id": header.patient_id,
        "issuer": header.issuer,
        "patient_name": person(header.patient_name),
    }
    return {"cases": [one.case.id for one in done.photographs], **whom, "study_uid": header.study_uid}


@app.command()
def withdraw(
    case_id: OneCase = None,
    reason: Annotated[str, typer.Option(help="Why; it is written in the superseding report.")] = "",
    visit: WholeVisit = False,
    study: WholeStudy = None,
    patient: UnderId = None,
    config: Config = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Retract a result or a visit that was misfiled, and list the UIDs to remove from the PACS."""
    from retigon_node.services.corrections import withdraw

    target = _target(case_id, visit, study, patient)
    with acting(config) as user:
        if asks(yes):
            confirm(f"Withdraw {_whom(withdraw(user, target, reason, dry_run=True))}?")
        done = withdraw(user, target, reason)
    if as_json:
        remove = [{"uid": uid, "kind": kind} for uid, kind in done.in_archive.items()]
        print_json({"withdrawn": case_id, **_concerned(done), "remove": remove})
        return
    first = case_id or done.standing.visit.cases[0].id
    say(f"Withdrawn: {_whom(done)}.")
    say(f"To undo it: retigon cases restore {first}{' --visit' if visit or study else ''}")
    say(f"Remove these from study {_concerned(done)['study_uid']} in the PACS, where it has them:")
    print_table(("Object", "UID"), ((kind, uid) for uid, kind in done.in_archive.items()))


@app.command()
def restore(
    case_id: OneCase = None,
    visit: WholeVisit = False,
    study: WholeStudy = None,
    patient: UnderId = None,
    config: Config = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Undo a withdrawal. The result, with any signature and referral, stands again."""
    from retigon_node.services.corrections import restore

    target = _target(case_id, visit, study, patient)
    with acting(config) as user:
        if asks(yes):
            confirm(f"Restore {_whom(restore(user, target, dry_run=True))}?")
        done = restore(user, target)
    if as_json:
        print_json({"restored": case_id, **_concerned(done)})
    else:
        say(f"Restored: {_whom(done)}.")


@app.command()
def acknowledge(
    ids: CaseIds = None,
    undo: Annotated[bool, typer.Option("--undo", help="Take that back, and hold them again.")] = False,
    config: Config = None,
) -> None:
    """Say that flagged cases have the right patient and eye, which releases those that are held."""
    from retigon_node.services import corrections

    if not ids:
        raise ConfigError("Name the cases.")
    with acting(config) as user:
        changed = corrections.confirm(user, ids, confirmed=not undo)
    say(f"{'Raised' if undo else 'Cleared'} the flag of {counted(len(changed), 'case')}.")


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
