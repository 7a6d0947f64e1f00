"""A worker: grades cases and builds what changed visits lack, with the models loaded once."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from threading import Event

from retigon_node.errors import DeviceError, StoreError
from retigon_node.findings import Finding
from retigon_node.grading import Subject, grade
from retigon_node.log import describe, log
from retigon_node.model.bundle import load_bundle
from retigon_node.model.pipeline import Model
from retigon_node.model.runtime import Runtime
from retigon_node.reports.document import Site
from retigon_node.settings import Settings
from retigon_node.store import health, leases, queue
from retigon_node.store.database import Store
from retigon_node.store.leases import BUILDING, GRADING, MAX_CRASHES, Lease, Queue
from retigon_node.store.queue import Building, Grading
from retigon_node.store.wake import Topic
from retigon_node.worker.building import Workshop
from retigon_node.worker.pixels import Pixels
from retigon_node.worker.recognising import recognise
from retigon_node.worker.recording import Graded, Recorder

CRASHED = "the pixels crash the decoder"
LOOK_SECONDS = 1
PASSING = (StoreError, OSError, MemoryError, DeviceError)
"""Faults of the machine, which say nothing of the job."""


class Worker:
    def __init__(self, store: Store, settings: Settings, name: str, runtime: Runtime) -> None:
        self.store, self.settings, self.name, self.runtime = store, settings, name, runtime
        self.models = {
            folder: Model(load_bundle(folder), runtime, settings.model.operating_point)
            for folder in settings.bundles
        }
        with store.read() as db:
            site = Site(health.identity(db).device_uid, settings.institution)
        self.pixels = Pixels(store.files)
        self.workshop = Workshop(store, settings, site, self.pixels)
        self.recorder = Recorder(self.workshop)
        self.next_sweep = 0.0
        self.decoders = ThreadPoolExecutor(max(1, runtime.threads))

    def run(self, stop: Event, pulse: Callable[[], None] = lambda: None) -> None:
        """Raises `DeviceError`, after giving its cases back: only a new process gets a clean device."""
        failures = 0
        with closing(self.store.bell(Topic.CASES)) as bell:
            while not stop.is_set():
                pulse()
                try:
                    busy, failures = self.step(), 0
                except (StoreError, OSError) as error:
                    failures += 1
                    log.warning("worker_waits", cause=describe(error))
                    stop.wait(min(leases.backoff(failures), 5))
                    continue
                if not busy:
                    self.pixels.close()
                    bell.wait(LOOK_SECONDS)

    def step(self) -> bool:
        """Do one job, or one batch of cases. False if nothing was waiting."""
        with self.store.write(durable=False) as db:
            if time.monotonic() > self.next_sweep:
                leases.give_back(db, self.name, crashed=False)
                self.next_sweep = time.monotonic() + leases.SWEEP_SECONDS
            work = queue.claim(db, self.name, self.runtime.batch)
        if isinstance(work, Building):
            with self._guard(BUILDING, [work.lease]):
                self.workshop.run(work)
        else:
            self._grade(work)
        return bool(work)

    def _grade(self, jobs: Sequence[Grading]) -> None:
        started = time.monotonic()
        by_model: dict[Model, list[tuple[Grading, Subject]]] = defaultdict(list)
        subjects = (self.decoders.map if len(jobs) > 1 else map)(self._open, jobs)
        for job, subject in zip(jobs, subjects, strict=True):
            if subject:
                by_model[self.models[self.settings.bundle_for(job.case.header)]].append((job, subject))
        for model, batch in by_model.items():
            findings: list[Finding] = []
            with self._guard(GRADING, [job.lease for job, _ in batch]):
                findings = grade(model, [subject for _, subject in batch])
            seconds = time.monotonic() - started
            for (job, subject), finding in zip(batch, findings, strict=False):
                with self._guard(GRADING, [job.lease]):
                    self.recorder.record(Graded(job, finding, subject.photo, seconds))

    @contextmanager
    def _guard(self, jobs: Queue, held: Sequence[Lease]) -> Iterator[None]:
        """An error is never an outcome: the jobs go back to their queue, to run alone."""
        try:
            yield
        except Exception as error:  # The loop's boundary.
            cause = describe(error)
            with self.store.write() as db:
                for lease in held:
                    log.warning("attempt_failed", queue=jobs.table.name, job=lease.id, cause=cause)
                    queue.retry(db, jobs, lease, cause, for_ever=isinstance(error, PASSING))
            if isinstance(error, DeviceError):
                raise

    def _open(self, job: Grading) -> Subject | None:
        """None if there is nothing to grade: it has failed, or is a duplicate."""
        if job.lease.crashes >= MAX_CRASHES:
            return Subject(None, job.case.header, CRASHED)
        with self._guard(GRADING, [job.lease]):
            subject = self.pixels.subject(job.case)
            if (
                job.case.has_pixels
                or not subject.photo
                or recognise(self.store, self.settings, job, subject.photo)
            ):
                return subject
        return None
