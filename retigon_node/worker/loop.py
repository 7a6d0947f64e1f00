"""A worker: claims cases, grades them and publishes the results, with the models loaded once."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from threading import Event

from retigon_node.errors import DamagedFileError, DeviceError, StoreError
from retigon_node.findings import Finding, Outcome
from retigon_node.grading import Subject, dicom_subjects, grade
from retigon_node.log import describe, log
from retigon_node.model.bundle import load_bundle
from retigon_node.model.pipeline import Model
from retigon_node.model.runtime import Runtime
from retigon_node.records import Kind, Result
from retigon_node.reports.document import Site
from retigon_node.settings import Settings
from retigon_node.store import health, outbox, queue, results
from retigon_node.store.database import Store
from retigon_node.store.queue import MAX_CRASHES, Job
from retigon_node.store.wake import Topic
from retigon_node.worker.publish import Publisher, Work

CRASHED = "the pixels crash the decoder"
LOOK_SECONDS = 1


class Worker:
    def __init__(self, store: Store, settings: Settings, name: str, runtime: Runtime) -> None:
        self.store, self.settings, self.name, self.runtime = store, settings, name, runtime
        self.models = {folder: Model(load_bundle(folder), runtime) for folder in settings.bundles}
        with store.read() as db:
            self.site = Site(health.identity(db).device_uid, settings.institution)
        self.publisher = Publisher(store, settings, self.site)
        self.decoders = ThreadPoolExecutor(max(1, runtime.threads))
        self.next_summary = 0.0

    def run(self, stop: Event) -> None:
        """Raises `DeviceError`, after giving its cases back: only a new process gets a clean device."""
        failures = 0
        with closing(self.store.bell(Topic.CASES)) as bell:
            while not stop.is_set():
                try:
                    if failures:
                        with self.store.write() as db:
                            queue.give_back(db, self.name, crashed=False)
                    busy, failures = self.step(), 0
                except (StoreError, OSError) as error:
                    failures += 1
                    log.warning("worker_waits", cause=describe(error))
                    stop.wait(min(queue.backoff(failures), 5))
                    continue
                if not self._summarise(busy=busy) and not busy:
                    bell.wait(LOOK_SECONDS)

    def _summarise(self, *, busy: bool) -> bool:
        """Reports never wait for summaries, beyond one every few seconds."""
        if not self.settings.routes(Kind.PDF) or (busy and time.monotonic() < self.next_summary):
            return False
        from retigon_node.worker.summaries import summarise_next

        self.next_summary = time.monotonic() + 5
        try:
            return summarise_next(self.store, self.settings, self.site)
        except Exception as error:  # The loop's boundary.
            log.error("summary_failed", cause=describe(error))
            return False

    def step(self) -> bool:
        """Do one batch. False if nothing was waiting."""
        with self.store.write() as db:
            jobs = queue.claim(db, self.name, self.runtime.batch)
        started = time.monotonic()
        by_model: dict[Model, list[tuple[Job, Subject]]] = defaultdict(list)
        for job, subject in zip(
            jobs, (self.decoders.map if len(jobs) > 1 else map)(self._open, jobs), strict=True
        ):
            if subject and job.needs_analysis:
                by_model[self.models[self.settings.bundle_for(job.header)]].append((job, subject))
            elif subject:
                self._publish(job, subject, None, 0)
        for model, batch in by_model.items():
            findings: list[Finding] = []
            with self._guard([job for job, _ in batch]):
                findings = grade(model, [subject for _, subject in batch])
            seconds = time.monotonic() - started
            for (job, subject), finding in zip(batch, findings, strict=False):
                self._publish(job, subject, finding, seconds)
        return bool(jobs)

    @contextmanager
    def _guard(self, jobs: Sequence[Job]) -> Iterator[None]:
        """An error is never an outcome: the cases go back to the queue, to run alone."""
        try:
            yield
        except Exception as error:  # The loop's boundary.
            cause, for_ever = (
                describe(error),
                isinstance(error, StoreError | OSError | MemoryError | DeviceError),
            )
            with self.store.write() as db:
                for job in jobs:
                    log.warning("attempt_failed", case=job.case_id, cause=cause)
                    queue.retry(db, job, cause, for_ever=for_ever)
            if isinstance(error, DeviceError):
                raise

    def _open(self, job: Job) -> Subject | None:
        if job.crashes >= MAX_CRASHES or not job.file or not (job.needs_analysis or job.has_pixels):
            return Subject(None, job.header, CRASHED)
        with self._guard([job]):
            try:
                return next(dicom_subjects(self.store.files.read(job.file), [job.frame]))
            except DamagedFileError:
                if job.needs_analysis:
                    raise
                return Subject(None, job.header)  # A decision must reach the chart, picture or not.
        return None

    def _publish(self, job: Job, subject: Subject, finding: Finding | None, seconds: float) -> None:
        with self._guard([job]):
            work = Work(job, Result(finding), subject.photo, seconds)
            if not job.is_first_analysis:
                with self.store.read() as db:
                    stored = results.get_case(db, job.case_id).result
                    earlier = outbox.latest(db, job.visit_id, job.case_id)
                if finding and finding.outcome is Outcome.DECLINED and stored.outcome is not Outcome.DECLINED:
                    finding = replace(
                        finding, outcome=Outcome.UNGRADABLE
                    )  # Silence would leave the old one standing.
                work = replace(
                    work, result=replace(stored, finding=finding or stored.finding), earlier=earlier
                )
            self.publisher.publish(work)
