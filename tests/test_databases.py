"""PostgreSQL as hospitals run it, SQLite's checkpoints, and a clock that steps."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from retigon_node.daemon.keeper import Keeper
from retigon_node.daemon.roles import Member, Ready, Roll
from retigon_node.services.running import Running
from retigon_node.store import health, queue
from retigon_node.store.database import WRITES_PER_CHECKPOINT
from retigon_node.store.wake import Topic
from tests.rig.basics import wait_for
from tests.rig.photographs import photograph
from tests.rig.servers import PgBouncer, Postgres
from tests.rig.surroundings import Clock

HOURS = 3600


def test_a_standby_gets_a700_and_the_truth_until_it_is_promoted(running, stack, new_node, pacs):
    primary, standby = running(Postgres()), Postgres(empty=True)
    stack.callback(standby.stop)
    url = primary.new_database()
    new_node(database_url=url).status()
    standby.follow(primary)
    node = new_node(database_url=url.replace(primary.url, standby.url), destinations=[pacs.destination()])
    assert "read-only" in node.cli("check", code=1).stdout
    children = node.start().children()
    assert node.send(photograph()) == [0xA700]
    assert node.get("/readyz").status_code == 503
    assert node.metrics()["retigon_role_up", "listener"] == 0
    assert node.status()["problems"][0].startswith("The database is read-only")
    primary.crash()
    standby.promote()
    assert node.send(photograph()) == [0]
    wait_for(lambda: len(pacs.stored) == 2 and node.get("/readyz").ok)
    assert node.children() == children


def test_everything_works_behind_pgbouncer_in_transaction_mode(running, postgres, new_node, pacs):
    direct = postgres.new_database()
    node = new_node(
        database_url=running(PgBouncer(postgres)).before(direct), destinations=[pacs.destination()]
    )
    node.listen()
    with ThreadPoolExecutor(4) as pool:
        sent = pool.map(lambda _: node.send(*(photograph() for _ in range(4))), range(4))
        assert list(sent) == [[0] * 4] * 4
    node.settle()
    assert len(pacs.stored) == 32
    for store, is_pooled in ((node.store, True), (new_node(database_url=direct).store, False)):
        with closing(store.bell(Topic.CASES)) as bell:
            bell.wait(0)
            assert (bell.is_pooled, bell.connection is None) == (is_pooled, is_pooled)


@pytest.mark.parametrize("has_tables", [False, True])
def test_a_database_that_the_user_does_not_own_gives_the_cause_and_the_fix(postgres, new_node, has_tables):
    url = postgres.new_database()
    user = f"guest_{url.rpartition('/')[2]}"
    postgres.sql(f"CREATE USER {user}")
    if has_tables:
        new_node(database_url=url).status()
    said = (node := new_node(database_url=url.replace("postgres@", f"{user}@"))).cli("serve", code=1).stderr
    assert "permission denied for" in said
    assert "Traceback" not in said
    if not has_tables:
        postgres.sql(said.split("run: ")[1].partition(";")[0])
        assert node.status()["cases"]["done"] == 0


def test_sqlite_is_checkpointed_only_under_the_write_lock(node):
    """A checkpoint that races with a commit is what the WAL-reset bug needs."""
    file, locked = node.settings.data_dir / "retigon.db", []

    def on_statement(statement):
        if "wal_checkpoint" in statement:
            with closing(sqlite3.connect(file, timeout=0)) as rival:
                try:
                    rival.execute("BEGIN IMMEDIATE")
                except sqlite3.OperationalError:
                    locked.append(True)

    with node.store.read() as one, node.store.read() as other:
        assert one.exec_driver_sql("PRAGMA wal_autocheckpoint").scalar() == 0
        for db in (one, other):
            db.connection.set_trace_callback(on_statement)
    sizes = []
    for _ in range(3):
        for number in range(WRITES_PER_CHECKPOINT):
            node.sql("UPDATE node SET clock = :number", number=number)
        sizes.append(file.with_name("retigon.db-wal").stat().st_size)
    assert locked == [True] * 3
    assert sizes[2] == sizes[1]


def test_retries_heartbeats_and_turns_go_on_when_the_clock_steps_back(running, node, pacs):
    node.environment |= (clock := running(Clock())).environment
    pacs.answer = lambda _: 0xA700
    node.start().send(photograph())
    wait_for(lambda: len(pacs.offered) > 2)
    clock.step(-2 * HOURS)
    pacs.answer = lambda _: 0
    wait_for(lambda: len(pacs.stored) == 2 and node.get("/readyz").ok)
    wait_for(lambda: "clock_stepped" in node.log)
    now = node.json("status")["at"]
    assert node.sql("SELECT max(due) FROM turns")[0][0] < now + HOURS


def test_a_clock_that_leaps_ahead_ends_no_job(either):
    either.receive(photograph())
    keeper = Keeper(either.store, "node", Running.of(either.settings))
    roll = Roll([Member(name="worker", role="worker", holder="one", error=None, ready=Ready())], {})
    keeper.record(roll)
    with either.store.write() as db:
        queue.claim(db, "one", 1)
    back = f"claimed_at = claimed_at - {HOURS}, lease_until = lease_until - {HOURS}"
    either.sql(f"UPDATE cases SET {back}")
    keeper.offset -= HOURS
    assert keeper.record(roll).overdue == ()
    either.sql(f"UPDATE cases SET {back}")
    assert keeper.record(roll).overdue == ("one",)


def test_a_dead_process_is_not_alive_again_after_the_clock_steps_back(either):
    with either.store.write() as db:
        health.beat(db, "worker", "worker", None)
    either.sql(f"UPDATE processes SET seen_at = seen_at + {2 * HOURS}")
    assert not either.status()["running"]
