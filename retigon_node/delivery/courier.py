"""Empties one destination's outbox. Each destination has its own courier, so none holds up another."""

import time
from contextlib import closing, suppress
from threading import Event

from retigon_node.delivery.transport import Answer, Fate
from retigon_node.delivery.transports import transport_for
from retigon_node.errors import PeerError, StoreError
from retigon_node.log import describe, log
from retigon_node.services.reconcile import changed
from retigon_node.settings import Settings
from retigon_node.settings.destinations import Destination, DimseDestination
from retigon_node.store import deliveries, health
from retigon_node.store.database import Db, Store
from retigon_node.store.deliveries import Parcel
from retigon_node.store.leases import SWEEP_SECONDS, Lease, backoff
from retigon_node.store.tables.chart import DeliveryState
from retigon_node.store.wake import Topic

BATCH = 16
BATCH_SECONDS = 2
GATHER_SECONDS = 0.15
"""The pause after a batch that was not full. In a burst, results then share their transactions."""
COMMITMENT_BATCH = 200
LINGER_SECONDS = 5
PROBE_SECONDS = 30
ROUND_SECONDS = 300
MAX_PAUSE_SECONDS = 2
MAX_RECONNECT_SECONDS = 15


class Courier:
    def __init__(self, store: Store, settings: Settings, destination: Destination, holder: str) -> None:
        self.store, self.settings, self.destination, self.holder = store, settings, destination, holder
        self.transport = transport_for(settings, destination)
        self.committing = (
            destination if isinstance(destination, DimseDestination) and destination.commitment else None
        )
        self.failures = 0
        self.trouble: str | None = None
        self.last_sent = self.last_asked = self.next_sweep = 0.0
        self.round_began = time.monotonic()
        self.next_probe = time.monotonic() + 1
        self.unrecorded: list[tuple[Parcel, Lease, Answer | None]] = []
        """The batch in hand, with its answers so far. It outlasts an outage of the database."""

    def run(self, stop: Event) -> None:
        with closing(self.store.bell(Topic.OUTBOX)) as bell, closing(self.transport):
            while not stop.is_set():
                self.round_began = time.monotonic()
                try:
                    sent = self.send_due()
                    self.ask_commitment(busy=sent > 0)
                    if not sent and time.monotonic() > self.next_probe:
                        self.probe()
                except Exception as error:  # The loop's boundary: the destination, the database or the disk.
                    self._note_trouble(error)
                    stop.wait(min(backoff(self.failures), MAX_RECONNECT_SECONDS))
                    continue
                if sent and self.failures > 1:
                    stop.wait(min(backoff(self.failures - 2), MAX_PAUSE_SECONDS))
                elif 0 < sent < BATCH:
                    stop.wait(GATHER_SECONDS)
                elif not sent:
                    if time.monotonic() - self.last_sent > LINGER_SECONDS:
                        self.transport.close()
                    bell.wait(1)

    @property
    def is_stuck(self) -> bool:
        """A batch in hand has its lease's time limit instead."""
        return (
            not self.unrecorded and time.monotonic() - max(self.round_began, self.last_sent) > ROUND_SECONDS
        )

    def probe(self) -> None:
        """So that a destination that is down shows before anything waits for it."""
        try:
            self.transport.probe()
        except Exception as error:  # Whatever the destination made of it, it is no reason to stop sending.
            self._note_trouble(error)
            self.failures = 0  # Nothing waited, so the next object need not.
        else:
            self.trouble = None
            with self.store.write(durable=False) as db:
                health.note_contact(db, self.destination.name, None)
        self.next_probe = time.monotonic() + (LINGER_SECONDS if self.trouble else PROBE_SECONDS)

    def _note_trouble(self, error: Exception) -> None:
        self.failures += 1
        if (cause := describe(error)) != self.trouble:
            log.warning("delivery_waits", destination=self.destination.name, cause=cause)
            self.trouble = cause
        if not isinstance(error, StoreError):
            with suppress(StoreError), self.store.write(durable=False) as db:
                health.note_contact(db, self.destination.name, cause)

    def _send(self, parcel: Parcel) -> Answer:
        """Raises `PeerError` if the destination cannot be reached. Any other failure is this object's."""
        try:
            data = self.store.files.read(parcel.file)
        except OSError as error:
            return Answer(Fate.BUSY, f"its file cannot be read: {error.strerror}")
        except Exception as error:
            return Answer(Fate.REFUSED, describe(error))
        try:
            return self.transport.send(parcel, data)
        except PeerError:
            raise
        except OSError as error:
            return Answer(Fate.UNKNOWN, describe(error))
        except Exception as error:  # It cannot be encoded.
            return Answer(Fate.REFUSED, describe(error))

    def send_due(self) -> int:
        """Send a batch, up to its first failure. Returns how many objects were due, at most `BATCH`."""
        self._record()
        if time.monotonic() > self.next_sweep:
            with self.store.write(durable=False) as db:
                deliveries.give_back_all(db, self.holder, self.destination.name)
            self.next_sweep = time.monotonic() + SWEEP_SECONDS
        with self.store.read() as db:
            due = deliveries.due(db, self.destination.name, DeliveryState.WAITING, BATCH)
        if not due:
            return 0
        # Connecting can take seconds, in which a clinician may make these stale, so claim them afterwards.
        self.transport.open(due)
        with self.store.write() as db:
            claimed = deliveries.claim(db, self.holder, self.destination.name, due)
        self.unrecorded = [(parcel, lease, None) for parcel, lease in claimed]
        deadline = time.monotonic() + BATCH_SECONDS
        try:
            for place, (parcel, lease) in enumerate(claimed):
                self.unrecorded[place] = parcel, lease, (answer := self._send(parcel))
                if answer.fate is not Fate.STORED or time.monotonic() > deadline:
                    break
        finally:
            self.last_sent = time.monotonic()
            self.next_probe = self.last_sent + PROBE_SECONDS
            self._record()
        return len(due)

    def _write_answers(self, db: Db) -> None:
        overtaken = deliveries.cancelled(db, [parcel.id for parcel, _, _ in self.unrecorded])
        stored = [parcel for parcel, _, answer in self.unrecorded if answer and answer.fate is Fate.STORED]
        deliveries.mark_sent(db, stored, needs_commitment=bool(self.committing))
        for parcel, lease, answer in self.unrecorded:
            if not answer:
                deliveries.give_back(db, parcel, lease)
            elif answer.fate is Fate.REFUSED:
                deliveries.mark_refused(db, parcel, lease, answer.cause)
                health.note_refusal(db, self.destination.name, answer.cause)
            elif answer.fate is not Fate.STORED:
                deliveries.mark_unsure(db, parcel, lease, answer.cause, busy=answer.fate is Fate.BUSY)
        # What replaces an object that went stale on the wire must name it only if it may have arrived.
        visits = [parcel.visit_id for parcel, _, _ in self.unrecorded if parcel.id in overtaken]
        changed(db, self.settings, visits, self.holder)

    def _record(self) -> None:
        if not self.unrecorded:
            return
        # If this is lost with the power, the objects are sent again, which is harmless.
        with self.store.write(durable=False) as db:
            self._write_answers(db)
        answered, self.unrecorded = self.unrecorded, []
        for parcel, _, answer in answered:
            about = {"case": parcel.case_id, "kind": parcel.kind.value, "destination": self.destination.name}
            if answer and answer.fate is Fate.STORED:
                self.failures, self.trouble = 0, None
                log.info("sent", **about)
            elif answer:
                if answer.fate is not Fate.REFUSED:
                    self.failures += 1
                log.warning("not_sent", **about, cause=answer.cause)

    def ask_commitment(self, *, busy: bool) -> None:
        """Between bursts of sending, or every few seconds during one."""
        name = self.destination.name
        if not self.committing:
            if not self.last_asked:
                with self.store.write() as db:
                    deliveries.waive_commitment(db, name)
                self.last_asked = time.monotonic()
            return
        if busy and time.monotonic() - self.last_asked < LINGER_SECONDS:
            return
        self.last_asked = time.monotonic()
        with self.store.read() as db:
            due = deliveries.due(db, name, DeliveryState.UNCOMMITTED, COMMITMENT_BATCH)
        if due:
            from retigon_node.delivery import commitment

            with self.store.write() as db:
                deliveries.postpone(db, due, self.settings.commitment_wait_seconds)
            self.transport.close()  # Some archives serve one association at a time.
            commitment.ask(self.store, self.settings, self.committing, due)
