"""Settling a doubt about whose eye a photograph shows."""

from enum import StrEnum

from retigon_node.chart.standing import Photograph
from retigon_node.errors import RefusedError
from retigon_node.services import corrections, patients
from retigon_node.services.acting import Acting, changeable


class Settlement(StrEnum):
    """THIS is the photograph in doubt, and OTHER the one that it repeats."""

    MERGE_INTO_THIS = "merge_into_this"
    MERGE_INTO_OTHER = "merge_into_other"
    WITHDRAW_THIS = "withdraw_this"
    WITHDRAW_OTHER = "withdraw_other"
    CONFIRM = "confirm"


def choices(photograph: Photograph) -> list[Settlement]:
    if not photograph.flag:
        return []
    if not (twin := photograph.twin):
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
    with acting.store.read() as db:
        _, photograph = changeable(db, case_id)
    if not photograph.flag:
        return photograph
    if doubt_of(photograph) != seen or settlement not in choices(photograph):
        raise RefusedError("The doubt has changed since you opened it. Look again, then settle it.")
    other_id = photograph.twin.id if photograph.twin else 0
    this, other = patients.Naming(case_id=case_id), patients.Naming(case_id=other_id)
    match settlement:
        case Settlement.MERGE_INTO_THIS:
            patients.merge(acting, other, this)
        case Settlement.MERGE_INTO_OTHER:
            patients.merge(acting, this, other)
        case Settlement.CONFIRM:
            corrections.confirm(acting, [case_id])
        case _:
            misfiled = case_id if settlement is Settlement.WITHDRAW_THIS else other_id
            target = corrections.Target(case_id=misfiled, whole_visit=whole_visit)
            corrections.withdraw(acting, target, reason.strip() or "Filed under the wrong patient or eye.")
    return photograph
