"""patients."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from retigon_node.cli.options import DATES, Config, Exit, Json, Yes, acting, asks, confirm, dicom_date
from retigon_node.cli.output import print_json, print_table, say
from retigon_node.errors import ConfigError
from retigon_node.text import calendar_date, counted, dicom_name, person

if TYPE_CHECKING:
    from retigon_node.headers import Identity
    from retigon_node.services.patients import Patient

app = typer.Typer(
    help="Show, merge, split, correct or erase a patient. Name one by their ID or, where that is not enough, "
    "by one of their cases, as '#12'."
)

Who = Annotated[str, typer.Argument(metavar="ID", help="The patient's ID, or '#' and one of their cases.")]
WhoseId = Annotated[
    str | None, typer.Option("--issuer", help="The issuer of that ID, if several have given it out.")
]
ARCHIVE_KEEPS_ID = "In the PACS, results stay beside their photographs: change the ID there too."


def _identity(identity: Identity) -> dict[str, str]:
    return {
        "patient_id": identity.patient_id,
        "issuer": identity.issuer,
        "patient_name": person(identity.patient_name),
        "birth_date": calendar_date(identity.birth_date),
    }


def _described(patient: Patient) -> dict[str, Any]:
    from retigon_node.cli.cases import describe_case

    return _identity(patient.current) | {
        "identities": [
            _identity(known.identity) | {"current": known.is_current} for known in patient.identities
        ],
        "visits": [
            {
                "study_uid": standing.visit.cases[0].header.study_uid,
                "study_date": calendar_date(standing.visit.cases[0].header.study_date),
                "recommendation": standing.recommendation,
                "cases": [describe_case(standing, photograph) for photograph in standing.photographs],
            }
            for standing in patient.visits
        ],
    }


def _line(patient: Patient) -> str:
    from retigon_node.services.patients import described

    return f"{described(patient.current)} ({counted(len(patient.visits), 'visit')})"


@app.command()
def show(who: Who, config: Config = None, issuer: WhoseId = None, as_json: Json = False) -> None:
    """A patient's identities, and their visits with each result."""
    from retigon_node.services import patients

    with acting(config) as user:
        found = _described(patients.show(user, patients.Naming(who, issuer)))
    if as_json:
        print_json(found)
        return
    print_table(
        ("ID", "Issuer", "Name", "Born", "Current"), (list(one.values()) for one in found["identities"])
    )
    say()
    print_table(
        ("Visit", "Recommendation", "Case", "Eye", "Outcome", "Signed by", "Referral", "Note"),
        (
            (
                *(visit["study_date"], visit["recommendation"], case["id"], case["eye"], case["outcome"]),
                case["decision"] and case["decision"]["signer"],
                case["referral"],
                case["flag"] or (case["place"] if case["place"] != "chart" else ""),
            )
            for visit in found["visits"]
            for case in visit["cases"]
        ),
    )


@app.command()
def merge(
    who: Annotated[str, typer.Argument(metavar="OLD", help="The ID or '#case' that is given up.")],
    into: Annotated[str, typer.Argument(metavar="NEW", help="The ID or '#case' that the patient goes by.")],
    config: Config = None,
    issuer: Annotated[str | None, typer.Option(help="The issuer of OLD.")] = None,
    into_issuer: Annotated[str | None, typer.Option(help="The issuer of NEW; by default --issuer.")] = None,
    yes: Yes = False,
) -> None:
    """Say that two patients are one. Signatures, referrals and silence carry over; `split` undoes it.

    For one ID under two spellings of the name, give the ID twice: the later spelling is kept.
    """
    from retigon_node.services import patients

    pair = patients.Naming(who, issuer), patients.Naming(into, issuer if into_issuer is None else into_issuer)
    with acting(config) as user:
        if asks(yes):
            old, new = patients.merge(user, *pair, dry_run=True)
            confirm(f"Merge {_line(old)}\n into {_line(new)}?")
        old, new = patients.merge(user, *pair)
    say(f"Merged {_line(old)} into {_line(new)}.\nTo undo it: retigon patients split '#{old.own_case}'")


@app.command()
def split(who: Who, config: Config = None, issuer: WhoseId = None, yes: Yes = False) -> None:
    """Undo a merge. Name the patient that was merged in, by their old ID or a case."""
    from retigon_node.services import patients

    naming = patients.Naming(who, issuer)
    with acting(config) as user:
        if asks(yes):
            detached, remaining = patients.split(user, naming, dry_run=True)
            confirm(f"Split {_line(detached)}\n from {_line(remaining)}?")
        detached, remaining = patients.split(user, naming)
    say(f"Split {_line(detached)} from {_line(remaining)}.")
    visits = (*detached.visits, *remaining.visits)
    if held := [one.case.id for visit in visits for one in visit.photographs if one.hold]:
        say(f"Held until someone settles whose eye it is: case {', '.join(map(str, held))}.")


@app.command()
def correct(
    who: Who,
    config: Config = None,
    issuer: WhoseId = None,
    name: Annotated[
        str | None, typer.Option(help='The right name, as "Family, Given" or Family^Given.')
    ] = None,
    new_id: Annotated[str | None, typer.Option("--id", "--new-id", help="The right ID.")] = None,
    new_issuer: Annotated[str | None, typer.Option(help="The right issuer.")] = None,
    birth_date: Annotated[
        datetime | None, typer.Option(formats=DATES, metavar="DATE", help="The right birth date, year first.")
    ] = None,
    yes: Yes = False,
) -> None:
    """Mend a name, ID or birth date. The destinations get what changes. Correct it again to undo it."""
    from retigon_node.services import patients

    if name is not None and not person(dicom_name(name)):
        raise ConfigError("--name is blank. Leave it out to keep the present name.")
    if birth_date and birth_date > datetime.now():  # noqa: DTZ005
        raise ConfigError(f"The birth date {birth_date.date()} is in the future.")
    given = {
        "patient_name": name and dicom_name(name),
        "patient_id": new_id,
        "issuer": new_issuer,
        "birth_date": dicom_date(birth_date),
    }
    if not (mended := {field: value.strip() for field, value in given.items() if isinstance(value, str)}):
        raise ConfigError("Say what is right: with --name, --id, --new-issuer or --birth-date.")
    naming = patients.Naming(who, issuer)
    with acting(config) as user:
        if asks(yes):
            before, after = patients.correct(user, naming, mended, dry_run=True)
            confirm(f"Correct {_line(before)}\n to {patients.described(after)}?")
        before, after = patients.correct(user, naming, mended)
    say(f"Corrected {_line(before)} to {patients.described(after)}.")
    if before.current.chart != after.chart:
        say(ARCHIVE_KEEPS_ID)


@app.command()
def erase(
    who: Who,
    reason: Annotated[str, typer.Option(help="Why. It stays in the audit trail, so name nobody.")],
    config: Config = None,
    issuer: WhoseId = None,
    yes: Yes = False,
) -> None:
    """Remove a patient's photographs, results, names and free text from this node, for good."""
    from retigon_node.services import forgetting, patients

    naming = patients.Naming(who, issuer)
    with acting(config) as user:
        if not yes:
            whom = _line(forgetting.erase(user, naming, reason, dry_run=True).patient)
            if not asks(yes):
                raise ConfigError(f"This would erase {whom}, and cannot be undone. Add --yes.")
            confirm(f"Erase {whom}? This cannot be undone.")
        erased = forgetting.erase(user, naming, reason)
        on_postgresql = not user.store.is_sqlite
    say(f"Erased {_line(erased.patient)}. What remains:")
    if erased.copies:
        say(
            f"- Their pictures or studies under other identities, here: case "
            f"{', '.join(map(str, erased.copies))}."
        )
    say("- Earlier backups and exports still hold the patient. After restoring one, erase them again.")
    studies = ", ".join(dict.fromkeys(one.visit.cases[0].header.study_uid for one in erased.patient.visits))
    results = f", and results are in {', '.join(erased.remains)}" if erased.remains else ""
    say(f"- The PACS keeps the photographs{results}. The studies: {studies}")
    if on_postgresql:
        say("- PostgreSQL keeps deleted rows until it vacuums, and in its write-ahead log and replicas.")
    if erased.unscrubbed:
        traces = "The database's files may still hold traces. A running node tries again within two hours."
        say(f"- {erased.unscrubbed} {traces}", "red")
        raise typer.Exit(Exit.PROBLEM)
