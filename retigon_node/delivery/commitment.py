"""Storage commitment: asks an archive to vouch for what it was sent, and hears its answer."""

import threading
from collections.abc import Callable, Sequence

from pynetdicom import build_context, evt
from pynetdicom.presentation import PresentationContext
from pynetdicom.sop_class import StorageCommitmentPushModel, StorageCommitmentPushModelInstance

from retigon_node.dicom.build import item, new_uid, pointer
from retigon_node.dicom.header import text
from retigon_node.dicom.network import associate
from retigon_node.errors import PeerError
from retigon_node.services.reconcile import changed
from retigon_node.settings import Settings
from retigon_node.settings.destinations import DimseDestination
from retigon_node.store import deliveries
from retigon_node.store.database import Store

REQUEST_COMMITMENT = 1
SAME_ASSOCIATION_SECONDS = 1


def answer_context() -> PresentationContext:
    """For an archive that calls back: it opens the association, but is the provider."""
    context = build_context(StorageCommitmentPushModel)
    context.scu_role, context.scp_role = False, True
    return context


def answer_handler(store: Store, settings: Settings) -> Callable[[evt.Event], tuple[int, None]]:
    def settle(event: evt.Event) -> tuple[int, None]:
        report = event.event_information
        committed, lost = (
            {text(entry, "ReferencedSOPInstanceUID") for entry in report.get(keyword, ())}
            for keyword in ("ReferencedSOPSequence", "FailedSOPSequence")
        )
        with store.write() as db:
            lacking = deliveries.settle_commitment(db, text(report, "TransactionUID"), committed, lost)
            changed(db, settings, lacking, "commitment")  # What it lacks may be stale by now.
        return 0x0000, None

    return settle


def ask(
    store: Store, settings: Settings, destination: DimseDestination, parcels: Sequence[deliveries.Parcel]
) -> None:
    title = settings.listener.ae_title
    answered, transaction = threading.Event(), new_uid()

    def note_reply(event: evt.Event) -> None:
        if type(event.message).__name__ == "N_EVENT_REPORT_RSP":
            answered.set()

    handlers = [(evt.EVT_N_EVENT_REPORT, answer_handler(store, settings)), (evt.EVT_DIMSE_SENT, note_reply)]
    association = associate(title, destination, [build_context(StorageCommitmentPushModel)], handlers)
    try:
        if not association.is_established:
            raise PeerError(
                f"{destination.ae_title} does not offer storage commitment: set commitment = false"
            )
        with store.write() as db:
            deliveries.ask_commitment(db, parcels, transaction)
        asked = [pointer(parcel.envelope["sop_class_uid"], parcel.uid) for parcel in parcels]
        status, _ = association.send_n_action(
            item(TransactionUID=transaction, ReferencedSOPSequence=asked),
            REQUEST_COMMITMENT,
            StorageCommitmentPushModel,
            StorageCommitmentPushModelInstance,
        )
        if status.get("Status") != 0:
            raise PeerError(
                f"{destination.ae_title} did not take the commitment request: check that it knows {title}"
            )
        answered.wait(SAME_ASSOCIATION_SECONDS)
    finally:
        association.release()
