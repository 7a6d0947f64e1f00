"""The supervisor's care of its children, in real processes."""

import os
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest
import requests

from retigon_node.daemon.periodic import Job
from tests.rig.basics import wait_for
from tests.rig.node import RETIGON
from tests.rig.photographs import photograph

IMPATIENT = """
from retigon_node.daemon import process, supervisor
process.SILENT_SECONDS, supervisor.BEAT_SECONDS = 3, 0.5
supervisor.PATIENCE_SECONDS = supervisor.WORKER_PATIENCE_SECONDS = supervisor.KEEPER_PATIENCE_SECONDS = 10
"""
HANGING_BUILDER = """
import pathlib, time
from retigon_node.daemon import supervisor
from retigon_node.store import leases
from retigon_node.worker import builders
supervisor.BEAT_SECONDS, leases.MAX_CRASHES = 0.3, 1
object.__setattr__(leases.BUILDING, "time_limit", 3)
def summary(content, *_):
    time.sleep(600 if content.header.identity.patient_id == "HANGS" else 0)
    raise ValueError
builders.summary = summary
"""
IDLE_GPU = """
from retigon_node.model import device
device._driver, device.has_torch = lambda: True, lambda: False
"""
ONE_THREAD_EACH = {"workers": max(2, os.process_cpu_count())}


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_a_frozen_process_is_named_then_replaced_even_the_keeper(node, pacs):
    node.prelude(IMPATIENT).start()
    [listener], [worker] = node.children("listener"), node.children("worker")
    with node.store.write():  # So that neither is frozen while it has the database.
        listener.suspend()
        worker.suspend()
    wait_for(lambda: sum("it has made no progress" in said for said in node.status()["problems"]) == 2)
    assert node.get("/readyz").status_code == 503
    [keeper] = node.children("keeper")
    keeper.suspend()
    wait_for(lambda: all(map(is_gone, (listener, worker, keeper))))
    wait_for(lambda: node.send(photograph()) == [0], every=0.5)
    wait_for(lambda: len(pacs.stored) == 2 and not node.status()["problems"])


def test_a_job_that_hangs_every_worker_fails_alone(node, pacs):
    node.configure(destinations=[pacs.destination(send=["sr", "pdf"])], pdf_quiet_seconds=0)
    node.receive(photograph(PatientID="HANGS"))
    node.prelude(HANGING_BUILDER).start("worker", "delivery")
    wait_for(lambda: "beyond the time limit" in node.log)
    node.receive(photograph())
    wait_for(lambda: len(pacs.stored) == 2)
    wait_for(lambda: any("crashes or hangs" in said for said in node.status()["problems"]))


def test_a_log_that_cannot_be_written_ends_nothing(node, pacs, stack):
    full = stack.enter_context(open("/dev/full", "w"))  # noqa: PTH123, SIM115
    serving = stack.enter_context(subprocess.Popen([RETIGON, "serve", "-c", node.config], stderr=full))
    stack.callback(serving.kill)

    def is_ready():
        with suppress(requests.ConnectionError):
            return node.get("/readyz").ok

    wait_for(is_ready, 180, 0.3)
    for child in psutil.Process(serving.pid).children():
        child.kill()
    wait_for(lambda: node.send(photograph()) == [0], every=0.5)
    wait_for(lambda: len(pacs.stored) == 2)
    serving.terminate()
    assert serving.wait(60) == 0


@pytest.mark.skipif(ONE_THREAD_EACH["workers"] > 8, reason="would start a worker for each of many cores")
def test_workers_share_the_networks_and_all_end_with_a_killed_supervisor(node, pacs):
    node.configure(model=ONE_THREAD_EACH)
    node.start().send(*(photograph() for _ in range(6)))
    wait_for(lambda: len(pacs.stored) == 12)
    for worker in node.children("worker"):
        memory = worker.memory_full_info()
        assert memory.rss - memory.uss > 150e6
    children = node.children()
    os.kill(node.process.pid, signal.SIGKILL)
    wait_for(lambda: all(map(is_gone, children)))
    node.stop()
    assert not node.status()["running"]


def test_sigterm_leaves_no_work_half_done(node):
    node.receive(*(photograph() for _ in range(60)))
    node.start("worker")
    wait_for(lambda: node.status()["cases"]["done"])
    assert node.stop() == 0
    states = node.sql("SELECT DISTINCT state, crashes FROM cases ORDER BY state")
    assert states == [("done", 0), ("queued", 0)]
    assert node.status()["problems"][0] == "The node is not running. Start it: retigon serve"


def test_a_periodic_job_that_fails_is_raised_and_retried_out_of_turn(node):
    outcomes = [None, OSError(5, "Input/output error")]

    def work():
        if error := outcomes.pop():
            raise error

    job = Job(node.store, "retention", 3600, work)
    job.run_once()
    assert job.concern.endswith("Input/output error")
    job.run_once()
    job.run_once()  # Its next turn is an hour away.
    assert (job.concern, outcomes) == (None, [])


def test_a_gpu_without_the_extra_is_named_by_check_and_status(node):
    node.prelude(IDLE_GPU).start("worker")
    assert any("the cuda extra is not installed. Run: " in said for said in node.status()["problems"])
    [model] = [check for check in node.json("check", code=1) if not check["ok"]]
    assert "graded the sample photograph on cpu. This machine has an NVIDIA GPU" in model["detail"]
