"""The queue's promises, on SQLite and on PostgreSQL."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from retigon_node.errors import DeviceError, DiskFullError
from retigon_node.findings import Outcome
from retigon_node.store import health, history, leases, queue
from retigon_node.store.tables.chart import CaseState, Priority
from retigon_node.store.wake import Topic
from tests.rig.photographs import content, photograph, predecessor_of, read, transcoded


def claim(node, holder="one", limit=1):
    with node.store.write() as db:
        return queue.claim(db, holder, limit)


def test_a_case_goes_from_arrival_to_the_archive_with_a_history(either, pacs):
    either.work(photograph())
    either.deliver()
    assert either.case(1).result.outcome is Outcome.NO_GLAUCOMA
    assert [found.Modality for found in pacs.objects()] == ["SR", "OT"]
    with either.store.read() as db:
        actions = [event.action for event in history.of_case(db, 1)]
    assert actions == ["received", "claimed", "analysed", "reported", "delivered", "delivered"]


def test_live_photographs_go_before_a_backfill(either):
    either.receive(photograph(), photograph(), priority=Priority.BULK)
    either.receive(photograph())
    assert [job.case.id for job in claim(either, limit=3)] == [3, 1, 2]


def test_competing_workers_never_share_a_case(either):
    either.receive(*(photograph() for _ in range(40)))

    def drain(holder):
        return [job.case.id for jobs in iter(lambda: claim(either, holder, 3), []) for job in jobs]

    with ThreadPoolExecutor(4) as pool:
        claimed = [case for cases in pool.map(drain, "abcd") for case in cases]
    assert sorted(claimed) == list(range(1, 41))


def test_a_worker_that_lost_its_lease_writes_nothing(either, monkeypatch):
    either.receive(photograph())
    publish = either.worker.recorder.record

    def expire_first(work):
        either.sql("UPDATE cases SET lease_until = 0")
        with either.store.write() as db:
            leases.recover_expired(db, "test")
        assert claim(either, "other")
        publish(work)

    monkeypatch.setattr(either.worker.recorder, "record", expire_first)
    either.worker.step()
    assert either.sql("SELECT holder FROM cases") == [("other",)]
    assert either.sql("SELECT id FROM analyses UNION SELECT id FROM objects") == []
    assert len(list(either.store.files.listing())) == 1


def test_what_a_worker_holds_without_knowing_it_is_graded(either):
    either.receive(photograph())
    assert claim(either, "worker")
    either.work()
    assert either.case(1).result.outcome is Outcome.NO_GLAUCOMA


def test_a_renewed_lease_does_not_expire(either):
    either.receive(photograph())
    claim(either)
    either.sql("UPDATE cases SET lease_until = 0")
    with either.store.write() as db:
        leases.renew(db, "one")
        leases.recover_expired(db, "test")
    assert either.case(1).case.state is CaseState.WORKING


def test_only_a_crash_while_alone_counts_against_a_photograph(either):
    either.receive(photograph(), photograph())

    def crash():
        jobs = claim(either, limit=2)
        with either.store.write() as db:
            leases.give_back(db, "one", crashed=True)
        return [job.case.id for job in jobs]

    assert [crash() for _ in range(1 + leases.MAX_CRASHES)] == [[1, 2], [1], [1], [1]]
    either.work()
    assert "crash" in either.case(1).result.finding.reason
    assert [either.case(n).result.outcome for n in (1, 2)] == [Outcome.UNGRADABLE, Outcome.NO_GLAUCOMA]


def test_a_device_fault_is_retried_and_reported_and_is_never_an_outcome(either, monkeypatch):
    either.receive(photograph())

    def out_of_memory(*_):
        raise DeviceError("The GPU failed: out of memory")

    with monkeypatch.context() as patch:
        patch.setattr("retigon_node.worker.loop.grade", out_of_memory)
        for _ in range(leases.MAX_ATTEMPTS + 1):
            with pytest.raises(DeviceError):
                either.worker.step()
            either.sql("UPDATE cases SET not_before = 0")
    assert any("out of memory" in problem for problem in either.status()["problems"])
    either.work()
    assert either.case(1).result.outcome is Outcome.NO_GLAUCOMA


def test_a_damaged_file_fails_visibly_and_sending_it_again_revives_it(either):
    either.receive(source := photograph())
    (either.settings.data_dir / either.case(1).case.file.path).write_bytes(b"rot")
    for _ in range(leases.MAX_ATTEMPTS):
        either.sql("UPDATE cases SET not_before = 0")
        either.work()
    assert (either.case(1).case.state, either.case(1).result.outcome) == (CaseState.FAILED, None)
    either.work(source)
    assert either.case(1).result.outcome is Outcome.NO_GLAUCOMA


def test_the_same_photograph_again_or_transcoded_gets_no_second_report(either, pacs):
    source = photograph()
    either.work(source, source)
    either.work(transcoded(source))
    either.deliver()
    assert len(pacs.objects("SR")) == 1
    assert either.sql("SELECT state, flag FROM cases ORDER BY id") == [("done", None), ("duplicate", None)]


def test_a_silent_case_sends_nothing_until_it_arrives_live(either, pacs):
    source = photograph(StationName="UNSURE")
    either.work(source, silent=True)
    either.deliver()
    assert (either.case(1).result.outcome, pacs.stored, either.worklist()) == (Outcome.UNCERTAIN, [], [])
    either.work(source)
    either.deliver()
    assert (len(pacs.stored), either.worklist()) == (2, [(1, "uncertain")])


def test_reanalysis_names_its_predecessor_and_spares_a_decision(either, pacs):
    either.work(photograph(), photograph())
    either.sign(2, Outcome.GLAUCOMA_SUSPECTED)
    either.work()
    either.deliver()
    first = pacs.objects("SR")[0]
    assert [row["changed"] for row in either.json("requeue", "1", "--reanalyze", "--dry-run")] == [False]
    assert either.case(1).case.state is CaseState.DONE
    assert [row["changed"] for row in either.json("requeue", "--since", "1h", "--reanalyze")] == [True, False]
    either.work()
    either.deliver()
    again = read(pacs.stored[-2])
    assert predecessor_of(again) == first.SOPInstanceUID != again.SOPInstanceUID
    assert content(again)["122157"] == content(first)["122157"]
    assert either.case(2).result.outcome is Outcome.GLAUCOMA_SUSPECTED


def test_a_nearly_full_disk_takes_nothing(new_node, database_url):
    node = new_node(reserve_mb=2**30, database_url=database_url)
    with pytest.raises(DiskFullError):
        node.receive(photograph())
    assert (node.sql("SELECT id FROM cases"), list(node.store.files.listing())) == ([], [])


def test_new_work_wakes_a_waiting_worker(either):
    with closing(either.store.bell(Topic.CASES)) as bell:
        bell.wait(0)
        either.receive(photograph())
        deadline = time.monotonic() + 30
        bell.wait(30)
    assert time.monotonic() < deadline


def test_a_periodic_job_runs_once_for_all_nodes(either):
    def ask(_):
        with either.store.write() as db:
            return health.take_turn(db, "retention", 60)

    either.status()
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(ask, range(8))) == 1
