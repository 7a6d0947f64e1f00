"""Settling a doubt about whose eye a photograph shows."""

from enum import StrEnum

from retigon_node.chart.standing import Photograph
from retigon_node.errors import RefusedError
from retigon_node.services import corrections, patients
from retigon_node.services.acting import Acting, changeable

USUAL_REASON = "Filed under the wrong patient or eye."


class Settlement(StrEnum):
    """THIS is the photograph in doubt, and OTHER the one that it repeats."""

    MERGE_INTO_THIS = "merge_into_this"
    MERGE_INTO_OTHER = "merge_into_other"
    WITHDRAW_THIS = "withdraw_this"
    WITHDRAW_OTHER = "withdraw_other"
    CONFIRM = "confirm"


def choices(photograph: Photograph) -> list[Settlement]:
    """Those that would settle its doubt; none if it is in no doubt."""
    if not photograph.flag:
        return []
    # Nothing that is done to a withdrawn twin ends the doubt.
    if not (twin := photograph.twin) or twin.withdrawal:
        return [Settlement.WITHDRAW_THIS, Settlement.CONFIRM]
    if twin.patient == photograph.case.patient:
        return [Settlement.WITHDRAW_THIS, Settlement.WITHDRAW_OTHER, Settlement.CONFIRM]
    return list(Settlement)


def doubt_of(photograph: Photograph) -> str:
    """Tells apart any two doubts that could be shown for a case."""
    twin = photograph.twin
    kind = photograph.hold.name if photograph.hold else "warning"
    return f"{kind} {photograph.case.patient} {twin.id if twin else 0} {twin.patient if twin else 0}"


def settle(
    acting: Acting, case_id: int, settlement: Settlement, *, seen: str, whole_visit: bool, reason: str
) -> Photograph:
    """`seen` is the `doubt_of` that was shown. Returns the photograph as it was.

    One that is no longer in doubt is left alone.
    """
    with acting.store.write() as db:
        _, photograph = changeable(db, case_id)
        if not photograph.flag:
            return photograph
        if doubt_of(photograph) != seen or settlement not in choices(photograph):
            raise RefusedError("The doubt has changed since you opened it. Look again, then settle it.")
        this, other = photograph.case, photograph.twin or photograph.case
        match settlement:
            case Settlement.MERGE_INTO_THIS:
                patients.merge_in(db, acting, absorbed=other.patient, survivor=this.patient)
            case Settlement.MERGE_INTO_OTHER:
                patients.merge_in(db, acting, absorbed=this.patient, survivor=other.patient)
            case Settlement.CONFIRM:
                corrections.confirm_in(db, acting, [case_id])
            case Settlement.WITHDRAW_THIS | Settlement.WITHDRAW_OTHER:
                misfiled = this if settlement is Settlement.WITHDRAW_THIS else other
                target = corrections.Target(case_id=misfiled.id, whole_visit=whole_visit)
                corrections.withdraw_in(db, acting, target, reason.strip() or USUAL_REASON)
    return photograph
