"""What a viewer can do with a step of the worklist, by the rules of PS3.4 annex CC. It signs nothing."""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import Any

from pydicom import Dataset

from retigon_node.chart.facts import Case
from retigon_node.chart.standing import Standing
from retigon_node.dicom.matching import answer, matches, text_matches
from retigon_node.dicom.values import text
from retigon_node.review import steps
from retigon_node.review.steps import CANCELED, COMPLETED, IN_PROGRESS, SCHEDULED, state_of
from retigon_node.services.acting import Acting
from retigon_node.services.reconcile import changed
from retigon_node.services.review import take
from retigon_node.store import facts, history, outbox, results, reviews
from retigon_node.store.database import Db
from retigon_node.store.reviews import Item
from retigon_node.store.steps import open_items

PAGE = 100
SETTABLE = {"UnifiedProcedureStepPerformedProcedureSequence", "ProcedureStepProgressInformationSequence"}
FIXED = {
    "ProcedureStepState",
    "PatientID",
    "PatientName",
    "PatientBirthDate",
    "SOPInstanceUID",
    "SOPClassUID",
}


class Status(IntEnum):
    SUCCESS = 0x0000
    INVALID_ATTRIBUTE = 0x0106
    INVALID_ARGUMENT = 0x0115
    ALREADY_CANCELED = 0xB304
    ALREADY_COMPLETED = 0xB306
    NO_LONGER = 0xC300
    WRONG_TRANSACTION = 0xC301
    ALREADY_IN_PROGRESS = 0xC302
    ONLY_BY_CREATE = 0xC303
    NOT_FINAL = 0xC304
    NO_SUCH_STEP = 0xC307
    NOT_IN_PROGRESS = 0xC310


def _shown(standing: Standing, item: Item) -> Sequence[Case]:
    photograph = standing.photograph(item.case_id)
    return [one.case for one in standing.eye_of(photograph.case).photographs or (photograph,)]


def find(acting: Acting, query: Dataset) -> Iterator[Dataset]:
    """The answers to a C-FIND, the most urgent first. Raises `ValueError` on a malformed date and time."""
    wanted, name = steps.wanted_by(query), text(query, "PatientName")
    acting.audit("queried the worklist")
    with acting.store.read() as db:
        found = open_items(db, wanted)
    if name and "\\" not in name:  # The databases fold letter case differently, so SQL is not asked.
        found = [
            item for item in found if text_matches(name.casefold(), item.identity.patient_name.casefold())
        ]
    for start in range(0, len(found), PAGE):
        page = found[start : start + PAGE]
        with acting.store.read() as db:
            standings = facts.standings(db, [item.visit_id for item in page])
        for item in page:
            cases = _shown(standings[item.visit_id], item)
            if matches(query, step := steps.step_of(item, cases, acting.settings)):
                yield answer(query, steps.as_written(step, item, cases))


def view(acting: Acting, uid: str) -> Dataset | None:
    with acting.store.write() as db:
        if not (item := reviews.item_by_uid(db, uid)):
            return None
        history.audit(db, acting.actor, "viewed", case_ids=[item.case_id])
        cases = _shown(facts.standing_of(db, item.visit_id), item)
    return steps.as_written(steps.step_of(item, cases, acting.settings), item, cases)


def _claim_of(item: Item, request: Dataset) -> dict[str, Any] | None:
    """If the request has its transaction UID."""
    return item.step if item.step and item.step["transaction"] == text(request, "TransactionUID") else None


def update(acting: Acting, uid: str, changes: Dataset) -> Status:
    """N-SET, which also renews the claim."""
    changes.decode()
    with acting.store.write() as db:
        if not (item := reviews.item_by_uid(db, uid)):
            return Status.NO_SUCH_STEP
        if (state := state_of(item)) != IN_PROGRESS:
            return Status.NOT_IN_PROGRESS if state == SCHEDULED else Status.NO_LONGER
        if not (claim := _claim_of(item, changes)):
            return Status.WRONG_TRANSACTION
        if FIXED & set(changes.dir()):
            return Status.INVALID_ATTRIBUTE
        performed = Dataset({e.tag: e for e in changes if e.keyword in SETTABLE}).to_json_dict()
        claimant = Acting(acting.store, acting.settings, item.claimant or acting.actor)
        take(db, claimant, item, claim | {"attributes": claim["attributes"] | performed})
    return Status.SUCCESS


def _start(db: Db, acting: Acting, item: Item, transaction: str) -> Status:
    if state_of(item) == IN_PROGRESS:
        return Status.ALREADY_IN_PROGRESS
    if not transaction:
        return Status.WRONG_TRANSACTION
    standing, photograph = facts.standing_of_case(db, item.case_id)
    seen = [one.case.id for one in standing.eye_of(photograph.case).photographs]
    take(db, acting, item, {"transaction": transaction, "attributes": {}, "seen": seen})
    return Status.SUCCESS


def _end(db: Db, acting: Acting, item: Item, ending: str, request: Dataset) -> Status:
    if state_of(item) == SCHEDULED:
        return Status.NOT_IN_PROGRESS
    if not (claim := _claim_of(item, request)):
        return Status.WRONG_TRANSACTION
    performed = Dataset.from_json(claim["attributes"])
    if ending == COMPLETED and not steps.is_final(performed):
        return Status.NOT_FINAL
    # A finished step cannot be scheduled again, so an eye that is still unread gets a new one.
    reviews.close_item(db, item.id, ending)
    if ending == COMPLETED and (
        report := steps.own_report(performed, outbox.uids_of_visit(db, item.visit_id))
    ):
        results.mark_reviewed_elsewhere(db, claim["seen"])
        history.audit(db, acting.actor, "reviewed elsewhere", report, claim["seen"])
    else:
        detail = f"step {ending.lower()} without a reviewer's report"
        history.audit(db, acting.actor, "review returned", detail, [item.case_id])
    changed(db, acting.settings, [item.visit_id], acting.actor)
    if successor := reviews.eye_item(db, item.visit_id, item.eye_key):
        reviews.change_item(db, successor.id, opened_at=item.opened_at)
    return Status.SUCCESS


def change_state(acting: Acting, uid: str, request: Dataset) -> Status:
    """Table CC.1.1-2."""
    wanted = text(request, "ProcedureStepState")
    with acting.store.write() as db:
        if not (item := reviews.item_by_uid(db, uid)):
            return Status.NO_SUCH_STEP
        if wanted not in (IN_PROGRESS, COMPLETED, CANCELED):
            return Status.ONLY_BY_CREATE if wanted == SCHEDULED else Status.INVALID_ARGUMENT
        if (state := state_of(item)) in (COMPLETED, CANCELED):
            again = Status.ALREADY_COMPLETED if state == COMPLETED else Status.ALREADY_CANCELED
            return again if wanted == state else Status.NO_LONGER
        if wanted == IN_PROGRESS:
            return _start(db, acting, item, text(request, "TransactionUID"))
        return _end(db, acting, item, wanted, request)
