"""A seeded run of faults against a real node, and the audit of what is left afterwards."""

import random
import resource
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil

from retigon_node.errors import StoreError
from tests.rig.basics import wait_for
from tests.rig.photographs import blurred, content, jpeg, photograph, read, retina, shot, source_of

CAMERAS = 3
POISON = b"crash the decoder"
CRASHING_DECODER = f"""
import os
import PIL.JpegImagePlugin as plugin

draft = plugin.JpegImageFile.draft
plugin.JpegImageFile.draft = lambda image, *size: (
    os.kill(os.getpid(), 9) if image.info.get("comment") == {POISON!r} else draft(image, *size)
)
"""


class FaultRun:
    def __init__(self, node, pacs, postgres, seed, sabotage=""):
        """`sabotage` is code that each of the node's processes runs first."""
        self.node, self.pacs, self.postgres, self.random = node, pacs, postgres, random.Random(seed)
        (node.config.parent / "sitecustomize.py").write_text(CRASHING_DECODER + sabotage)
        self.environment = {"PYTHONPATH": str(node.config.parent)}
        self.acknowledged, self.done, self.permits = {}, Counter(), threading.Semaphore(0)
        self.kills = [self.kill_node, self.kill_process, self.kill_process, self.kill_process]
        self.others = [self.stop_pacs, self.busy_pacs, self.hang_pacs, self.fail_writes]
        self.others += [self.restart_postgres] if postgres else []

    def pause(self):
        time.sleep(self.random.uniform(0.3, 1.2))

    def kill_node(self):
        self.node.kill()
        self.node.start(**self.environment)

    def kill_process(self):
        with suppress(psutil.Error):
            self.random.choice(wait_for(self.node.children)).kill()
        self.pause()

    def stop_pacs(self):
        self.pacs.stop()
        self.pause()
        self.pacs.start()

    def _answering(self, answer):
        self.pacs.answer = answer
        offered, deadline = len(self.pacs.offered), time.monotonic() + 10
        wait_for(lambda: len(self.pacs.offered) > offered or time.monotonic() > deadline)
        self.pause()
        self.pacs.answer = lambda _: 0

    def busy_pacs(self):
        self._answering(lambda _: 0xA700)

    def hang_pacs(self):
        """It stores the object, but its answer never arrives."""
        self._answering(lambda event: time.sleep(2) or event.assoc.abort() or 0)

    def fail_writes(self):
        """A full disk without needing root: the kernel refuses every write past a file's first kilobyte."""
        processes = [psutil.Process(self.node.process.pid), *self.node.children()]
        for limit in (1024, resource.RLIM_INFINITY):
            for process in processes:
                with suppress(psutil.Error):
                    process.rlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
            self.pause()

    def restart_postgres(self):
        self.postgres.crash()
        self.pause()
        self.postgres.start()

    def _camera(self, numbers):
        """Like a real one, it sends each photograph until it is acknowledged."""
        for number in numbers:
            assert self.permits.acquire(timeout=300)
            stream = (
                jpeg(retina(700), comment=POISON) if number == 1 else blurred() if number % 9 == 0 else shot()
            )
            source = photograph(stream)
            wait_for(lambda source=source: self.node.send(source) == [0], 300, 0.2)
            self.acknowledged[source.SOPInstanceUID] = "no_glaucoma" if stream == shot() else "ungradable"

    def run(self, photographs, kills):
        faults = [self.kills[n % len(self.kills)] for n in range(kills)]
        faults += [self.others[n % len(self.others)] for n in range(max(len(self.others), kills // 2))]
        self.random.shuffle(faults)
        self.node.start(**self.environment)
        with ThreadPoolExecutor(CAMERAS) as pool:
            cameras = [pool.submit(self._camera, range(n, photographs, CAMERAS)) for n in range(CAMERAS)]
            for number, fault in enumerate(faults):
                self.permits.release(photographs // len(faults) + 1)
                time.sleep(self.random.uniform(0, 0.3))
                fault()
                self.done[fault.__name__] += 1
                due = number * photographs // len(faults)
                wait_for(lambda due=due: len(self.acknowledged) >= due, 300)
            for camera in cameras:
                camera.result()
        self.drain()

    def drain(self):
        wait_for(self._is_drained, 120 + len(self.acknowledged) / 5, 0.3)

    def _is_drained(self):
        busy = "SELECT id FROM cases WHERE state IN ('queued', 'working')"
        with suppress(StoreError):
            return not self.node.sql(f"{busy} UNION SELECT id FROM deliveries WHERE state = 'waiting'")

    def audit(self):
        """How many acknowledged photographs ended wrongly, in each way."""
        reports, pictures = defaultdict(dict), defaultdict(set)
        for found in map(read, self.pacs.stored):
            if found.Modality == "SR":
                reports[source_of(found)][found.SOPInstanceUID] = content(found)["outcome"]
            else:
                pictures[found.SourceImageSequence[0].ReferencedSOPInstanceUID].add(found.SOPInstanceUID)
        joined = "analyses JOIN cases ON case_id = cases.id JOIN instances ON instance_id = instances.id"
        analyses = Counter(name for (name,) in self.node.sql(f"SELECT sop_instance_uid FROM {joined}"))
        wrong = Counter()
        for name, expected in self.acknowledged.items():
            counts = (analyses[name], len(reports[name]), len(pictures[name]))
            wrong["lost"] += min(counts) < 1
            wrong["doubled"] += max(counts) > 1
            wrong["misgraded"] += bool(set(reports[name].values()) - {expected})
        return dict(+wrong)
