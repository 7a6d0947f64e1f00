"""The worklist as a Unified Procedure Step provider (PS3.4 annex CC). It signs nothing."""

from collections.abc import Callable, Iterator
from typing import Any, cast

from pydicom import Dataset
from pynetdicom import build_context, evt
from pynetdicom.dimse_primitives import N_GET
from pynetdicom.presentation import PresentationContext
from pynetdicom.sop_class import UnifiedProcedureStepPull, UnifiedProcedureStepQuery

from retigon_node.dicom.header import text
from retigon_node.dicom.matching import answer, matches
from retigon_node.dicom.network import caller_of
from retigon_node.review.steps import (
    CANCELED,
    COMPLETED,
    IN_PROGRESS,
    SCHEDULED,
    is_final,
    own_report,
    state_of,
    step_of,
)
from retigon_node.services.acting import Acting
from retigon_node.services.reconcile import changed
from retigon_node.services.review import take
from retigon_node.settings import Settings
from retigon_node.store import facts, history, outbox, results, reviews
from retigon_node.store.database import Db, Store
from retigon_node.store.reviews import Item

SUCCESS, PENDING, CANCEL = 0x0000, 0xFF00, 0xFE00
INVALID_ATTRIBUTE, INVALID_ARGUMENT, NO_SUCH_ACTION = 0x0106, 0x0115, 0x0123
ALREADY_CANCELED, ALREADY_COMPLETED = 0xB304, 0xB306
NO_LONGER, WRONG_TRANSACTION, ALREADY_IN_PROGRESS, ONLY_BY_CREATE = 0xC300, 0xC301, 0xC302, 0xC303
NOT_FINAL, NO_SUCH_STEP, NOT_IN_PROGRESS = 0xC304, 0xC307, 0xC310
CHANGE_STATE = 1
SETTABLE = {"UnifiedProcedureStepPerformedProcedureSequence", "ProcedureStepProgressInformationSequence"}
FIXED = {
    "ProcedureStepState",
    "PatientID",
    "PatientName",
    "PatientBirthDate",
    "SOPInstanceUID",
    "SOPClassUID",
}


def contexts() -> list[PresentationContext]:
    return [build_context(UnifiedProcedureStepPull), build_context(UnifiedProcedureStepQuery)]


class Provider:
    def __init__(self, store: Store, settings: Settings) -> None:
        self.store, self.settings = store, settings

    def handlers(self) -> list[tuple[Any, Callable[..., Any]]]:
        return [
            (evt.EVT_C_FIND, self.find),
            (evt.EVT_N_GET, self.get),
            (evt.EVT_N_SET, self.set),
            (evt.EVT_N_ACTION, self.act),
        ]

    def _step(self, db: Db, item: Item) -> Dataset:
        standing, photograph = facts.standing_of_case(db, item.case_id)
        shown = standing.eye_of(photograph.case).photographs or (photograph,)
        return step_of(item, [one.case for one in shown], self.settings)

    def find(self, event: evt.Event) -> Iterator[tuple[int, Dataset | None]]:
        query = event.identifier
        with self.store.write() as db:
            history.audit(db, f"ups:{caller_of(event.assoc)}", "queried the worklist")
        with self.store.read() as db:
            items = reviews.worklist(db, limit=None)
        for item in items:
            if event.is_cancelled:
                yield CANCEL, None
                return
            if text(query, "SOPInstanceUID") and item.uid not in text(query, "SOPInstanceUID").split("\\"):
                continue
            with self.store.read() as db:
                step = self._step(db, item)
            if matches(query, step):
                yield PENDING, answer(query, step)

    def _locked(self, db: Db, event: evt.Event) -> Any:
        return reviews.item_by_uid(db, str(cast(N_GET, event.request).RequestedSOPInstanceUID))

    def get(self, event: evt.Event) -> tuple[int, Dataset | None]:
        with self.store.write() as db:
            if not (item := self._locked(db, event)):
                return NO_SUCH_STEP, None
            history.audit(db, f"ups:{caller_of(event.assoc)}", "viewed", case_ids=[item.case_id])
            step = self._step(db, item)
        wanted = {*event.attribute_identifiers, 0x00080005}
        return SUCCESS, Dataset(
            {e.tag: e for e in step if e.tag in wanted}
        ) if event.attribute_identifiers else step

    def set(self, event: evt.Event) -> tuple[int, None]:
        changes = event.modification_list
        changes.decode()
        with self.store.write() as db:
            if not (item := self._locked(db, event)):
                return NO_SUCH_STEP, None
            if (state := state_of(item)) != IN_PROGRESS:
                return NOT_IN_PROGRESS if state == SCHEDULED else NO_LONGER, None
            if not self._holds(item, changes):
                return WRONG_TRANSACTION, None
            if FIXED & set(changes.dir()):
                return INVALID_ATTRIBUTE, None
            performed = Dataset({e.tag: e for e in changes if e.keyword in SETTABLE}).to_json_dict()
            step = item.step | {"attributes": item.step["attributes"] | performed}
            take(db, Acting(self.store, self.settings, item.claimant), item, step)
        return SUCCESS, None

    @staticmethod
    def _holds(item: Any, request: Dataset) -> bool:
        return bool(item.step) and item.step["transaction"] == text(request, "TransactionUID")

    def act(self, event: evt.Event) -> tuple[int, None]:
        if event.action_type != CHANGE_STATE:
            return NO_SUCH_ACTION, None
        with self.store.write() as db:
            item, actor = self._locked(db, event), f"ups:{caller_of(event.assoc)}"
            return self._change_state(
                db, item, event.action_information, actor
            ) if item else NO_SUCH_STEP, None

    def _change_state(self, db: Db, item: Any, request: Dataset, actor: str) -> int:
        """Table CC.1.1-2."""
        wanted, state, transaction = (
            text(request, "ProcedureStepState"),
            state_of(item),
            text(request, "TransactionUID"),
        )
        if wanted not in (IN_PROGRESS, COMPLETED, CANCELED):
            return ONLY_BY_CREATE if wanted == SCHEDULED else INVALID_ARGUMENT
        if state in (COMPLETED, CANCELED):
            return (
                NO_LONGER
                if wanted != state
                else ALREADY_COMPLETED
                if state == COMPLETED
                else ALREADY_CANCELED
            )
        if wanted == IN_PROGRESS:
            if state == IN_PROGRESS or not transaction:
                return ALREADY_IN_PROGRESS if state == IN_PROGRESS else WRONG_TRANSACTION
            standing, photograph = facts.standing_of_case(db, item.case_id)
            seen = [one.case.id for one in standing.eye_of(photograph.case).photographs]
            step = {"transaction": transaction, "attributes": {}, "seen": seen}
            take(db, Acting(self.store, self.settings, actor), item, step)
            return SUCCESS
        if state == SCHEDULED or not self._holds(item, request):
            return NOT_IN_PROGRESS if state == SCHEDULED else WRONG_TRANSACTION
        performed = Dataset.from_json(item.step["attributes"])
        if wanted == COMPLETED and not is_final(performed):
            return NOT_FINAL
        # A finished step cannot be scheduled again, so an eye that is still unread gets a new one.
        reviews.close_item(db, item.id, wanted)
        if wanted == COMPLETED and (report := own_report(performed, outbox.uids_of_visit(db, item.visit_id))):
            results.mark_reviewed_elsewhere(db, item.step["seen"])
            history.audit(db, actor, "reviewed elsewhere", report, item.step["seen"])
        else:
            history.audit(
                db,
                actor,
                "review returned",
                f"step {wanted.lower()} without a reviewer's report",
                [item.case_id],
            )
        changed(db, self.settings, [item.visit_id], actor)
        if successor := reviews.eye_item(db, item.visit_id, item.eye_key):
            reviews.change_item(db, successor.id, opened_at=item.opened_at)
        return SUCCESS
