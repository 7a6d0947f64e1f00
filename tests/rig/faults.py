"""A seeded run of faults against a real node, and the audit of what is left afterwards."""

import random
import re
import resource
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import requests
from pydicom.uid import VLPhotographicImageStorage
from sqlalchemy import text

from retigon_node.errors import StoreError
from tests.rig.basics import wait_for
from tests.rig.links import Link
from tests.rig.pacs import Pacs
from tests.rig.photographs import blurred, content, jpeg, photograph, picture, read, shot, source_of
from tests.rig.servers import Replicated
from tests.rig.surroundings import Clock, Disk

CAMERAS = 3
POISONS = {1: "reading", 2: "building", 3: "negotiating", 4: "sending"}
"""By the photograph's number. It is also its patient's ID."""
PRELUDE = """
import os
import PIL.JpegImagePlugin as plugin
from retigon_node.worker import builders

draft, picture = plugin.JpegImageFile.draft, builders.picture
plugin.JpegImageFile.draft = lambda image, *size: (
    os.kill(os.getpid(), 9) if image.info.get("comment") == b"poison" else draft(image, *size)
)
builders.picture = lambda content, *rest: (
    1 / 0 if content.header.identity.patient_id == "building" else picture(content, *rest)
)
"""
HURRY = """
from retigon_node.daemon import supervisor
from retigon_node.model import device
from retigon_node.operations import problems
from retigon_node.store import leases

problems.STALLED_SECONDS, supervisor.BEAT_SECONDS, leases.LEASE_SECONDS = {minute} - 1, 1, {minute}
leases.MAX_RETRY_SECONDS = 1
device.MAX_THREADS = 1  # A worker then comes back without loading the networks again.
"""
PENDING = """
SELECT 'case', id FROM cases WHERE state IN ('queued', 'working')
UNION SELECT 'change', id FROM changes WHERE state IN ('queued', 'working')
UNION SELECT 'delivery', id FROM deliveries WHERE state = 'waiting'
"""
ADMITS_A_STALL = re.compile(r"no progress|waiting for \w+, for|not running|read-only|cannot be used")


def select(node, query):
    with node.store.read() as db:
        return db.execute(text(query)).all()


class Watch(threading.Thread):
    """Whenever waiting work has made no progress for a `minute`, asks `status` and the metrics about it."""

    def __init__(self, node, minute):
        super().__init__(daemon=True)
        self.node, self.minute, self.over = node, minute, threading.Event()
        self.stalls, self.unreported = 0, []

    def pending(self):
        """None while the database is down, which is itself a stall."""
        with suppress(StoreError):
            return set(select(self.node, PENDING))

    def _metrics_admit_it(self):
        try:
            gauges = self.node.metrics().items()
        except requests.RequestException:
            return True
        return any(
            (name == "retigon_stalled_seconds" and value >= self.minute - 1)
            or (name == "retigon_role_up" and not value)
            for (name, *_), value in gauges
        )

    def run(self):
        waiting, since = set(), time.monotonic()
        while not self.over.wait(self.minute / 20):
            if (pending := self.pending()) is not None:
                if not waiting or not waiting <= pending:
                    since = time.monotonic()
                waiting = pending
            if time.monotonic() - since > self.minute:
                admitted, said = self._metrics_admit_it(), self.node.cli("status", code=None)
                admitted &= said.returncode == 1 and bool(ADMITS_A_STALL.search(said.stdout + said.stderr))
                if waiting <= (pending if (pending := self.pending()) is not None else waiting):
                    self.stalls += 1
                    self.unreported += [] if admitted else [said.stdout]
                since = time.monotonic()


class FaultRun:
    def __init__(self, running, new_node, database, seed, *, minute=60, sabotage=""):
        """A shorter `minute` shortens the node's waits too. `sabotage` is code that the node runs first."""
        self.random, self.clock, self.disk = random.Random(seed), running(Clock()), running(Disk())
        self.pacs, self.archive = running(Pacs()), running(Pacs(without=[VLPhotographicImageStorage]))
        self.pacs.answer, self.link = self._usual_answer, running(Link(self.pacs.port))
        self.postgres = running(Replicated(self.clock.environment)) if database == "postgresql" else None
        self.node = new_node(
            data_dir=self.disk.folder / "data",
            database_url=self.postgres and self.postgres.new_database(),
            destinations=[
                self.pacs.destination(port=self.link.port),
                self.archive.destination(name="archive", send=["original"]),
            ],
        ).prelude((HURRY.format(minute=minute) if minute < 60 else "") + PRELUDE + sabotage)
        self.node.environment |= self.clock.environment
        self.watch, self.poisons, self.is_abandoned = Watch(self.node, minute), POISONS, False
        self.acknowledged, self.done, self.permits = {}, Counter(), threading.Semaphore(0)
        self.kills = [self.kill_node, self.kill_process, self.kill_process, self.kill_process]
        self.others = [self.stop_pacs, self.busy_pacs, self.hang_pacs, self.slow_link, self.step_clock]
        self.others += [self.fail_writes, *([self.fill_disk] if self.disk.is_mounted else [])]
        self.others += [self.restart_postgres, self.fail_over] if self.postgres else []
        self.stalls = [self.freeze_workers]

    def pause(self):
        time.sleep(self.random.uniform(0.3, 1.2))

    def kill_node(self):
        self.node.kill()
        self.node.start()

    def kill_process(self):
        with suppress(psutil.Error):
            self.random.choice(wait_for(self.node.children)).kill()
        self.pause()

    def _freeze(self, worker):
        """Not while it has the database, or is in line for it: that would be an outage, which others test."""
        with suppress(psutil.Error, StoreError), self.node.store.write() as db:
            worker.suspend()
            if self.postgres and db.scalar(text("SELECT count(*) FROM pg_locks WHERE NOT granted")):
                worker.resume()

    def freeze_workers(self):
        """Until the watch has seen a stall."""
        seen, waits = self.watch.stalls, []

        def is_seen():
            with suppress(psutil.Error):
                workers = self.node.children("worker")
                awake = [worker for worker in workers if worker.status() != psutil.STATUS_STOPPED]
                for worker in awake:
                    self._freeze(worker)
                if not awake and not (waits and self.watch.pending()):
                    source = photograph(10**6 + 1000 * seen + len(waits), PatientID=f"waits {len(waits)}")
                    waits.extend(status for status in self.node.send(source) if status == 0)
            return self.watch.stalls > seen

        wait_for(is_seen, 120 + 3 * self.watch.minute, 0.2)
        for worker in self.node.children("worker"):
            with suppress(psutil.Error):
                worker.resume()

    def stop_pacs(self):
        self.pacs.stop()
        self.pause()
        self.pacs.start()

    @staticmethod
    def _usual_answer(event):
        if event.dataset.PatientID == "sending" and event.dataset.Modality == "SR":
            event.assoc.abort()
            return 0xC000
        return 0

    def _await_traffic(self):
        offered, deadline = len(self.pacs.offered), time.monotonic() + 10
        wait_for(lambda: len(self.pacs.offered) > offered or time.monotonic() > deadline)
        self.pause()

    def _answering(self, answer):
        self.pacs.answer = lambda event: self._usual_answer(event) or answer(event)
        self._await_traffic()
        self.pacs.answer = self._usual_answer

    def busy_pacs(self):
        self._answering(lambda _: 0xA700)

    def hang_pacs(self):
        """It stores the object, but its answer never arrives."""
        self._answering(lambda event: time.sleep(2) or event.assoc.abort() or 0)

    def slow_link(self):
        self.link.bytes_a_second = 30_000
        self._await_traffic()
        self.link.bytes_a_second = float("inf")

    def step_clock(self):
        """Two hours back and, the next time, forward again."""
        self.clock.step(-self.clock.offset or -7200)
        self.pause()

    def fill_disk(self):
        self.disk.fill()
        self.pause()
        self.pause()
        self.disk.free()

    def fail_writes(self):
        """A full disk without needing root: the kernel refuses every write past a file's first kilobyte."""
        processes = [psutil.Process(self.node.process.pid), *self.node.children()]
        for limit in (1024, resource.RLIM_INFINITY):
            for process in (*processes, *self.node.children()):
                with suppress(psutil.Error):
                    process.rlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
            self.pause()

    def restart_postgres(self):
        self.postgres.primary.crash()
        self.pause()
        self.postgres.primary.start()

    def fail_over(self):
        self.postgres.fail_over(self.pause)

    def _camera(self, numbers):
        """Like a real one, it sends each photograph until it is acknowledged."""
        for number in numbers:
            self.permits.acquire()
            poison, is_blurred = self.poisons.get(number), number % 9 == 0
            stream = blurred(number) if is_blurred else shot(number)
            stream = jpeg(picture(number), comment=b"poison") if poison == "reading" else stream
            source = photograph(stream, PatientID=poison or str(number))
            if poison == "negotiating":
                source.SOPClassUID = source.file_meta.MediaStorageSOPClassUID = VLPhotographicImageStorage
            wait_for(lambda source=source: self.is_abandoned or self.node.send(source) == [0], 600, 0.2)
            self.acknowledged[source.SOPInstanceUID] = (poison, is_blurred or poison == "reading")

    def run(self, photographs, kills):
        faults = [self.kills[n % len(self.kills)] for n in range(kills)]
        faults += [self.others[n % len(self.others)] for n in range(max(len(self.others), kills // 2))]
        faults += self.stalls
        self.random.shuffle(faults)
        self.node.start()
        self.watch.start()
        try:
            self._send_through(faults, photographs)
            self.drain()
        finally:
            self.watch.over.set()
            self.watch.join()

    def _send_through(self, faults, photographs):
        with ThreadPoolExecutor(CAMERAS) as pool:
            cameras = [pool.submit(self._camera, range(n, photographs, CAMERAS)) for n in range(CAMERAS)]
            try:
                for number, fault in enumerate(faults):
                    due, next_due = (n * photographs // (len(faults) + 1) for n in (number, number + 1))
                    for _ in range(due, next_due):
                        self.permits.release()
                    time.sleep(self.random.uniform(0, 0.3))
                    fault()
                    self.done[fault.__name__] += 1
                    wait_for(lambda due=due: len(self.acknowledged) >= due, 300)
            except BaseException:
                self.is_abandoned = True
                raise
            finally:
                self.permits.release(photographs)
            for camera in cameras:
                camera.result()

    def drain(self):
        try:
            wait_for(
                lambda: self.watch.pending() == set(),
                2 * self.watch.minute + 60 + len(self.acknowledged) / 5,
                0.3,
            )
        except AssertionError as error:
            said = self.node.cli("status", code=None).stdout
            error.add_note(f"Left: {self.watch.pending()}\n{said}\n{self.node.log[-3000:]}")
            raise

    def audit(self):
        """How often each promise was broken."""
        reports, pictures = defaultdict(dict), defaultdict(set)
        for found in map(read, self.pacs.stored):
            if found.Modality == "SR":
                reports[source_of(found)][found.SOPInstanceUID] = content(found)["outcome"]
            else:
                pictures[found.SourceImageSequence[0].ReferencedSOPInstanceUID].add(found.SOPInstanceUID)
        originals = {read(data).SOPInstanceUID for data in self.archive.stored}
        joined = "analyses JOIN cases ON case_id = cases.id JOIN instances ON instance_id = instances.id"
        analyses = Counter(name for (name,) in select(self.node, f"SELECT sop_instance_uid FROM {joined}"))
        wrong = Counter({"stall not reported": len(self.watch.unreported)})
        for name, (poison, is_ungradable) in self.acknowledged.items():
            counts = {
                "reading": analyses[name],
                "building": len(pictures[name]),
                "negotiating": name in originals,
                "sending": len(reports[name]),
            }
            wrong["lost"] += any(not count for step, count in counts.items() if step != poison)
            wrong["doubled"] += max(counts.values()) > 1
            allowed = {"ungradable"} if is_ungradable else {"no_glaucoma", "uncertain"}
            wrong["misgraded"] += bool(set(reports[name].values()) - allowed)
        failed = self.node.json("status")["failed_cases"]
        wrong["failures not as poisoned"] = abs(failed - len(set(self.poisons.values()) - {"reading"}))
        return dict(+wrong)
