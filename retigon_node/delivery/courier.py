"""Empties one destination's outbox. Each destination has its own courier, so none holds up another."""

import time
from contextlib import closing, suppress
from threading import Event

from retigon_node.delivery import commitment
from retigon_node.delivery.dimse import CStore
from retigon_node.delivery.transport import Answer, Fate, Transport
from retigon_node.errors import PeerError, StoreError
from retigon_node.log import describe, log
from retigon_node.settings import Settings
from retigon_node.settings.destinations import Destination
from retigon_node.store import outbox
from retigon_node.store.database import Store
from retigon_node.store.outbox import Parcel
from retigon_node.store.queue import backoff
from retigon_node.store.tables.chart import DeliveryState
from retigon_node.store.wake import Topic

BATCH = 16
BATCH_SECONDS = 2
COMMITMENT_BATCH = 200
LINGER_SECONDS = 5
MAX_PAUSE_SECONDS = 2
MAX_RECONNECT_SECONDS = 15


def transport_for(settings: Settings, destination: Destination) -> Transport:
    if destination.url:
        from retigon_node.delivery.stow import Stow

        return Stow(destination)
    return CStore(settings.listener.ae_title, destination, settings.data_dir)


class Courier:
    def __init__(self, store: Store, settings: Settings, destination: Destination) -> None:
        self.store, self.settings, self.destination = store, settings, destination
        self.transport = transport_for(settings, destination)
        self.failures = 0
        self.trouble: str | None = None
        self.last_sent = self.last_asked = 0.0

    def run(self, stop: Event) -> None:
        with closing(self.store.bell(Topic.OUTBOX)) as bell, closing(self.transport):
            while not stop.is_set():
                try:
                    sent = self.send_due()
                    self.ask_commitment(busy=sent)
                except Exception as error:  # The loop's boundary: the destination, the database or the disk.
                    self._note_trouble(error)
                    stop.wait(min(backoff(self.failures), MAX_RECONNECT_SECONDS))
                    continue
                if sent and self.failures > 1:
                    stop.wait(min(backoff(self.failures - 2), MAX_PAUSE_SECONDS))
                elif not sent:
                    if time.monotonic() - self.last_sent > LINGER_SECONDS:
                        self.transport.close()
                    bell.wait(1)

    def _note_trouble(self, error: Exception) -> None:
        self.failures += 1
        if (cause := describe(error)) != self.trouble:
            log.warning("delivery_waits", destination=self.destination.name, cause=cause)
            self.trouble = cause
        with suppress(StoreError), self.store.write() as db:
            outbox.set_trouble(db, self.destination.name, cause)

    def _send(self, parcel: Parcel) -> Answer:
        try:
            return self.transport.send(parcel, self.store.files.read(parcel.file))
        except (PeerError, OSError):
            raise
        except Exception as error:  # Damaged or unencodable: this object fails alone.
            return Answer(Fate.REFUSED, describe(error))

    def send_due(self) -> bool:
        """Send a batch, up to its first failure. False if nothing was due."""
        with self.store.read() as db:
            due = outbox.due(db, self.destination.name, DeliveryState.WAITING, BATCH)
        if not due:
            return False
        # Connecting can take seconds, in which a clinician may cancel these, so claim them afterwards.
        self.transport.open(due)
        with self.store.write() as db:
            pending = outbox.claim(db, due, DeliveryState.WAITING)
        stored, failed, deadline = [], None, time.monotonic() + BATCH_SECONDS
        try:
            while pending and not failed and time.monotonic() < deadline:
                answer, parcel = self._send(pending[0]), pending.pop(0)
                if answer.fate is Fate.STORED:
                    stored.append(parcel)
                else:
                    failed = parcel, answer
        finally:
            self._record(stored, failed, pending)
        return True

    def _record(
        self, stored: list[Parcel], failed: tuple[Parcel, Answer] | None, untried: list[Parcel]
    ) -> None:
        self.last_sent, name = time.monotonic(), self.destination.name
        with self.store.write() as db:
            outbox.mark_sent(db, stored, needs_commitment=self.destination.commitment)
            outbox.give_back(db, untried)
            if failed and failed[1].fate is Fate.REFUSED:
                outbox.mark_refused(db, failed[0], failed[1].cause)
            elif failed:
                outbox.mark_unsure(
                    db, failed[0], failed[1].cause, out_of_resources=failed[1].fate is Fate.BUSY
                )
        for parcel in stored:
            self.failures, self.trouble = 0, None
            log.info("sent", case=parcel.case_id, kind=parcel.kind.value, destination=name)
        if failed:
            self.failures += failed[1].fate is not Fate.REFUSED
            log.warning(
                "not_sent",
                case=failed[0].case_id,
                kind=failed[0].kind.value,
                destination=name,
                cause=failed[1].cause,
            )

    def ask_commitment(self, *, busy: bool) -> None:
        """Between bursts of sending, or every few seconds during one."""
        name, state = self.destination.name, DeliveryState.UNCOMMITTED
        if not self.destination.commitment:
            if not self.last_asked:
                with self.store.write() as db:
                    outbox.waive_commitment(db, name)
                self.last_asked = time.monotonic()
            return
        if busy and time.monotonic() - self.last_asked < LINGER_SECONDS:
            return
        self.last_asked = time.monotonic()
        with self.store.read() as db:
            due = outbox.due(db, name, state, COMMITMENT_BATCH)
        if due:
            with self.store.write() as db:
                claimed = outbox.claim(db, due, state, self.settings.commitment_wait_seconds)
            self.transport.close()  # Some archives serve one association at a time.
            if claimed:
                commitment.ask(self.store, self.settings.listener.ae_title, self.destination, claimed)
