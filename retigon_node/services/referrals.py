"""What a coordinator does about an eye that is referred."""

from collections.abc import Iterable

from retigon_node.chart.facts import Step
from retigon_node.chart.standing import Photograph
from retigon_node.errors import RefusedError
from retigon_node.services.acting import Acting, changeable, free_text
from retigon_node.services.reconcile import changed
from retigon_node.store import history, results, reviews
from retigon_node.store.database import Db
from retigon_node.store.reviews import Referred


def open_referrals(acting: Acting, *, limit: int, offset: int = 0) -> list[Referred]:
    with acting.store.read() as db:
        found = reviews.referral_list(db, limit=limit, offset=offset)
    acting.audit("listed referrals")
    return found


def take_step(
    db: Db, acting: Acting, photographs: Iterable[Photograph], step: Step, note: str, diagnosis: str = ""
) -> None:
    """The step deals with the findings that stand on these photographs now. Any later one is listed again."""
    dealt = [(case, one.signature) for one in photographs for case in (one.case, *one.replaces)]
    findings = [(case.id, signature.id if signature else None) for case, signature in dealt]
    step_id = results.add_step(db, findings, step, free_text(note), free_text(diagnosis), acting.actor)
    history.audit(
        db, acting.actor, "referral recorded", f"{step}, note {step_id}", [case.id for case, _ in dealt]
    )
    changed(db, acting.settings, [case.visit_id for case, _ in dealt], acting.actor)


def record_referral(acting: Acting, case_id: int, note: str) -> None:
    """Take the case's eye off the list."""
    with acting.store.write() as db:
        standing, photograph = changeable(db, case_id)
        eye = standing.eye_of(photograph.case)
        if not (eye.referral and eye.referral.is_open):
            raise RefusedError(f"Case {case_id} is not on the referral list.")
        if not free_text(note):
            raise RefusedError("Say what was done, for example: booked for the glaucoma clinic.")
        take_step(db, acting, [one for one in eye.photographs if one.result.refers], Step.RECORDED, note)
