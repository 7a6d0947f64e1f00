"""cases withdraw, restore and acknowledge."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from retigon_node.cli.options import Config, Json, Yes, acting, asks, confirm
from retigon_node.cli.output import print_json, print_table, say
from retigon_node.errors import ConfigError
from retigon_node.text import calendar_date, counted, person

if TYPE_CHECKING:
    from retigon_node.chart.standing import Photograph
    from retigon_node.services.corrections import Corrected, Target

OneCase = Annotated[int | None, typer.Argument(metavar="CASE", help="A case number.")]
WholeVisit = Annotated[bool, typer.Option("--visit", help="The whole visit that the case belongs to.")]
WholeStudy = Annotated[
    str | None, typer.Option("--study", help="The whole visit with this Study Instance UID.")
]
UnderId = Annotated[
    str | None, typer.Option("--patient", help="With --study, if it has arrived under several IDs.")
]


def _target(case_id: int | None, visit: bool, study: str | None, patient: str | None) -> Target:
    from retigon_node.services.corrections import Target

    if (case_id is None) == (study is None):
        raise ConfigError("Name one case, or a visit with --study.")
    return Target(case_id=case_id, whole_visit=visit, study_uid=study, patient_id=patient)


def _whom(done: Corrected) -> str:
    from retigon_node.services.patients import described

    header = done.standing.visit.cases[0].header
    cases = ", ".join(f"case {one.case.id} ({one.case.header.eye.label.lower()})" for one in done.photographs)
    day = calendar_date(header.study_date) or "unknown date"
    return f"{cases or 'no case'} of {described(header.identity)}, visit of {day}"


def _concerned(done: Corrected) -> dict[str, Any]:
    header = done.standing.visit.cases[0].header
    whom = {
        "patient_id": header.patient_id,
        "issuer": header.issuer,
        "patient_name": person(header.patient_name),
    }
    return {"cases": [one.case.id for one in done.photographs], **whom, "study_uid": header.study_uid}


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
    """Retract a result or a visit that was misfiled, and list what to mend in the PACS."""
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
    say(f"In the PACS, in study {_concerned(done)['study_uid']}:")
    print_table(
        ("Object", "UID", "To do"),
        (
            (kind, uid, "file it rightly, and forward it" if kind == "photograph" else "remove it")
            for uid, kind in done.in_archive.items()
        ),
    )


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


def _as_labelled(photograph: Photograph) -> str:
    from retigon_node.services.patients import described

    header = photograph.case.header
    return f"Case {photograph.case.id}, {header.eye.label.lower()} of {described(header.identity)}"


def acknowledge(
    ids: Annotated[list[int], typer.Argument(metavar="CASE", help="Case numbers.")],
    undo: Annotated[bool, typer.Option("--undo", help="Take that back, and hold them again.")] = False,
    config: Config = None,
    yes: Yes = False,
) -> None:
    """Say that flagged cases have the right patient and eye, which releases those that are held."""
    from retigon_node.services import cases, corrections
    from retigon_node.store.selection import Selection

    with acting(config) as user:
        if asks(yes) and not undo:
            cases.choose(user, Selection(ids=ids))  # Refuses a number that is no case.
            found = cases.find(user, Selection(ids=ids), len(ids))
            if doubts := [f"{_as_labelled(one)}: {one.flag}." for _, one in found if one.flag]:
                confirm("\n".join([*doubts, "Right as labelled?"]))
        changed = corrections.confirm(user, ids, confirmed=not undo)
    say(f"{'Raised' if undo else 'Cleared'} the flag of {counted(len(changed), 'case')}.")
    for photograph in changed:
        say(_as_labelled(photograph))
