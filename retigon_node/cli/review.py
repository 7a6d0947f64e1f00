"""review."""

from collections.abc import Sequence
from typing import Annotated, Any

import typer

from retigon_node.cli.cases import CsvFile, Identified, export_csv
from retigon_node.cli.options import CaseId, Config, Json, Limit, Since, actor, moment, node
from retigon_node.cli.output import print_json, print_table, say
from retigon_node.findings import Outcome
from retigon_node.text import duration, person

app = typer.Typer(help="The worklist of cases that need a clinician, and the referral list.")


def _print(rows: Sequence[Any], extra: Sequence[str], *, as_json: bool, empty: str) -> None:
    entries = [
        {
            "case": row.case_id,
            "patient_id": row.patient_id,
            "patient_name": person(row.patient_name),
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
    from retigon_node.store import history, reviews

    with node(config) as (_, store), store.write() as db:
        rows = reviews.worklist(db, limit=limit)
        history.audit(db, actor(), "listed the worklist")
    _print(
        rows, ("reason", "high_myopia", "claimant"), as_json=as_json, empty="Nothing is waiting for review."
    )


@app.command()
def sign(
    case_id: CaseId,
    verdict: Annotated[
        Outcome, typer.Argument(metavar="VERDICT", help="glaucoma_suspected, no_glaucoma or ungradable.")
    ],
    user: Annotated[str, typer.Option(help="The reviewer's login; their password is asked for.")],
    comment: Annotated[str, typer.Option(help="Written in the signed report.")] = "",
    config: Config = None,
) -> None:
    """Sign a decision on a case's eye, as on the page."""
    from retigon_node.accounts import sessions
    from retigon_node.cli.users import read_password
    from retigon_node.errors import RefusedError
    from retigon_node.review import actions
    from retigon_node.store import results

    with node(config) as (_, store):
        with store.read() as db:
            eye = actions.eye_review(db, results.get_case(db, case_id))
        reviewer = sessions.session_user(
            store, sessions.log_in(store, user, read_password(new=False), actor())
        )
        assert reviewer
        sessions.log_out(store, reviewer)
        if not reviewer.reviewer:
            raise RefusedError(f"{reviewer.name} does not have the reviewer role.")
        seen = [case.id for case in eye.cases]
        with store.write() as db:
            actions.sign(
                db,
                case_id,
                seen=seen,
                seen_decision=eye.last_decision,
                verdict=verdict,
                comment=comment,
                actor=reviewer.name,
                signer=reviewer.full_name,
            )
    say(f"Signed case {', '.join(map(str, seen))}: {verdict.headline}.")


@app.command()
def referrals(config: Config = None, limit: Limit = 1000, as_json: Json = False) -> None:
    """The eyes with suspected glaucoma for which nobody has recorded what was done."""
    from retigon_node.store import history, reviews

    with node(config) as (_, store), store.write() as db:
        rows = reviews.referral_list(db, limit=limit)
        history.audit(db, actor(), "listed referrals")
    _print(rows, ("signed",), as_json=as_json, empty="No referral is open.")


@app.command()
def referred(
    case_id: CaseId, action: Annotated[str, typer.Argument(help="What was done.")], config: Config = None
) -> None:
    """Record what was done about a referral, which takes it off the list."""
    from retigon_node.review.actions import record_referral

    with node(config) as (_, store), store.write() as db:
        record_referral(db, case_id, action, actor())
    say(f"Recorded for case {case_id}.")


@app.command()
def export(
    config: Config = None, out: CsvFile = None, since: Since = None, identified: Identified = False
) -> None:
    """Write the signed decisions as a CSV that evaluate, calibrate and train read."""
    export_csv(config, out, identified=identified, since=moment(since), decided=True)
