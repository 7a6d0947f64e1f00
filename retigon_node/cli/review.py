"""review."""

from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from retigon_node.chart.diagnosis import Diagnosis
from retigon_node.chart.facts import Step
from retigon_node.cli import exports
from retigon_node.cli.options import CaseId, Config, Json, Limit, acting
from retigon_node.cli.output import print_json, print_table, say
from retigon_node.errors import RefusedError
from retigon_node.findings import Outcome
from retigon_node.text import duration, person

if TYPE_CHECKING:
    from retigon_node.store.reviews import Entry

app = typer.Typer(help="The worklist of cases that need a clinician, and the referral list.")


class Verdict(StrEnum):
    """The outcomes that a clinician can sign."""

    GLAUCOMA_SUSPECTED = Outcome.GLAUCOMA_SUSPECTED.value
    NO_GLAUCOMA = Outcome.NO_GLAUCOMA.value
    UNGRADABLE = Outcome.UNGRADABLE.value


def _print(rows: Sequence[Entry], extra: Sequence[str], *, as_json: bool, empty: str) -> None:
    entries = [
        {
            "case": row.case_id,
            "patient_id": row.identity.patient_id,
            "patient_name": person(row.identity.patient_name),
            "eye": row.eye,
        }
        | {key: getattr(row, key) for key in extra}
        for row in rows
    ]
    if as_json:
        print_json(
            [
                entry | {"study_uid": row.study_uid, "waited_seconds": round(row.waited)}
                for entry, row in zip(entries, rows, strict=True)
            ]
        )
    else:
        headings = (
            "Case",
            "Patient",
            "Name",
            "Eye",
            *(key.replace("_", " ").capitalize() for key in extra),
            "Waiting",
        )
        print_table(
            headings,
            ((*entry.values(), duration(row.waited)) for entry, row in zip(entries, rows, strict=True)),
            empty=empty,
        )


@app.command("list")
def list_(config: Config = None, limit: Limit = 1000, as_json: Json = False) -> None:
    """The eyes that await review, most urgent first."""
    from retigon_node.services.review import worklist

    with acting(config) as user:
        rows = worklist(user, limit=limit)
    _print(
        rows, ("reason", "high_myopia", "claimant"), as_json=as_json, empty="Nothing is waiting for review."
    )


@app.command()
def sign(
    case_id: CaseId,
    verdict: Annotated[
        Verdict, typer.Argument(metavar="VERDICT", case_sensitive=False, help="Your decision on the eye.")
    ],
    user: Annotated[str, typer.Option(help="The reviewer's login; their password is asked for.")],
    comment: Annotated[str, typer.Option(help="Written in the signed report.")] = "",
    urgent: Annotated[bool, typer.Option("--urgent", help="The referral is urgent.")] = False,
    other_finding: Annotated[str, typer.Option(help="Refer the eye for this, whatever the verdict.")] = "",
    config: Config = None,
) -> None:
    """Sign a decision on a case's eye, as on the page."""
    from retigon_node.accounts import sessions
    from retigon_node.cli.users import read_password
    from retigon_node.records import Decision
    from retigon_node.services import review
    from retigon_node.services.patients import described

    with acting(config) as shell:
        store, eye = shell.store, review.look(shell, case_id)
        whose = f"{eye.eye.eye.label.lower()} of {described(eye.standing.visit.identity)}"
        for one in eye.eye.photographs:
            by = f", signed by {person(one.signature.signer)}" if one.signature else ""
            say(
                f"Case {one.case.id}, {whose}: {'hidden' if one.is_blind else one.result.outcome}{by}",
                stderr=True,
            )
        reviewer = sessions.session_user(
            store, sessions.log_in(store, user, read_password(new=False), shell.actor)
        )
        assert reviewer
        sessions.log_out(store, reviewer)
        if not reviewer.reviewer:
            raise RefusedError(f"{reviewer.name} does not have the reviewer role.")
        decision = Decision(
            verdict=Outcome(verdict),
            signer=reviewer.full_name,
            comment=comment,
            urgent=urgent,
            other_finding=other_finding,
        )
        review.sign(replace(shell, actor=reviewer.name), case_id, eye.seen, decision)
    say(f"Signed case {', '.join(map(str, sorted(eye.seen.cases)))}: {Outcome(verdict).headline}.")


@app.command()
def referrals(config: Config = None, limit: Limit = 1000, as_json: Json = False) -> None:
    """The referred eyes whose patient is still to be contacted."""
    from retigon_node.services.referrals import open_referrals

    with acting(config) as user:
        rows = open_referrals(user, limit=limit)
    _print(rows, ("signed", "urgent"), as_json=as_json, empty="No referral is open.")


@app.command()
def referred(
    case_id: CaseId,
    action: Annotated[str, typer.Argument(metavar="NOTE", help="What was done.")],
    step: Annotated[
        Step | None,
        typer.Option(case_sensitive=False, help="Take this step for the case's patient, as on the page."),
    ] = None,
    diagnosis: Annotated[
        Diagnosis | None,
        typer.Option(case_sensitive=False, help="What the clinic found. It implies --step seen."),
    ] = None,
    config: Config = None,
) -> None:
    """Record what was done about a referral. Without --step, that takes the case's eye off the list."""
    from retigon_node.services import referrals

    with acting(config) as user:
        if step or diagnosis:
            referrals.record_for_case(user, case_id, referrals.Entry(step or Step.SEEN, action, diagnosis))
        else:
            referrals.record_referral(user, case_id, action)
    say(f"Recorded for case {case_id}.")


app.command("export")(exports.decisions)
