import pytest

from tests.rig.basics import wait_for
from tests.rig.faults import HURRY, FaultRun
from tests.rig.photographs import photograph

BUSY_IS_STORED_AND_STALLS_ARE_HIDDEN = """
import retigon_node.delivery.transport as transport
from retigon_node.store import workload
transport.answer_to = lambda status: transport.Answer(transport.Fate.STORED)
workload.to_grade = lambda db: workload.Waiting(None, None, None)
"""


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_nothing_is_lost_doubled_or_hidden_under_faults(running, new_node, database):
    faults = FaultRun(running, new_node, database, seed=1, minute=5)
    faults.run(photographs=30, kills=2)
    assert (len(faults.acknowledged), faults.audit()) == (30, {}), faults.watch.unreported
    assert faults.watch.stalls
    faults.node.cli("verify")


def test_the_fault_run_notices_broken_promises(running, new_node):
    faults = FaultRun(running, new_node, "sqlite", 1, minute=3, sabotage=BUSY_IS_STORED_AND_STALLS_ARE_HIDDEN)
    faults.others, faults.poisons = [faults.busy_pacs], {}
    faults.run(photographs=6, kills=0)
    assert set(faults.audit()) == {"lost", "stall not reported"}


def test_a_second_node_finishes_the_work_of_one_that_dies(new_node, pacs, postgres, tmp_path):
    shared = {"data_dir": tmp_path / "volume", "database_url": postgres.new_database()}
    first, second = (new_node(destinations=[pacs.destination()], **shared) for _ in range(2))
    second.receive(*(photograph() for _ in range(10)))
    first.prelude(HURRY.format(minute=4))
    [worker] = first.start("worker").children("worker")

    def stopped_in_mid_case():
        worker.resume()
        wait_for(lambda: second.status()["cases"]["working"], every=0)
        worker.suspend()
        return second.status()["cases"]["working"]

    wait_for(stopped_in_mid_case)
    first.kill()
    assert second.prelude(HURRY.format(minute=4)).start("listener", "worker", "delivery").send(
        photograph()
    ) == [0]
    wait_for(lambda: len(pacs.stored) == 22)
    assert len(second.sql("SELECT id FROM analyses")) == 11
