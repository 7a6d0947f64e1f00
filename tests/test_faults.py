from tests.rig.basics import wait_for
from tests.rig.faults import FaultRun
from tests.rig.photographs import photograph

BUSY_COUNTS_AS_STORED = """
import retigon_node.delivery.transport as transport
transport.answer_to = lambda status: transport.Answer(transport.Fate.STORED)
"""


def test_nothing_is_lost_or_doubled_under_faults(new_node, pacs, database_url, request):
    node = new_node(destinations=[pacs.destination()], database_url=database_url)
    faults = FaultRun(node, pacs, database_url and request.getfixturevalue("postgres"), seed=1)
    faults.run(photographs=90, kills=4)
    assert (len(faults.acknowledged), faults.audit()) == (90, {})
    node.cli("verify")


def test_the_fault_run_notices_a_broken_promise(new_node, pacs):
    faults = FaultRun(new_node(destinations=[pacs.destination()]), pacs, None, 1, BUSY_COUNTS_AS_STORED)
    faults.others = [faults.busy_pacs]
    faults.run(photographs=6, kills=0)
    assert faults.audit()["lost"] > 0


def test_a_second_node_finishes_the_work_of_one_that_dies(new_node, pacs, postgres, tmp_path):
    shared = {"data_dir": tmp_path / "volume", "database_url": postgres.new_database()}
    first, second = (new_node(destinations=[pacs.destination()], **shared) for _ in range(2))
    second.receive(*(photograph() for _ in range(60)))
    [worker] = first.start("worker").children("worker")

    def stopped_in_mid_case():
        worker.resume()
        wait_for(lambda: second.status()["cases"]["working"], every=0)
        worker.suspend()
        return second.status()["cases"]["working"]

    wait_for(stopped_in_mid_case)
    first.kill()
    assert second.start().send(photograph()) == [0]
    wait_for(lambda: len(pacs.stored) == 122, 60)
    assert len(second.sql("SELECT id FROM analyses")) == 61
