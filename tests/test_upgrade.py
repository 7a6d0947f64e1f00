"""What release 0.1.0 stored. formats/write_0001.py says what is in it."""

import json
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import MetaData, create_engine, func, insert, select

from retigon_node.accounts import sessions
from retigon_node.errors import StoreError
from retigon_node.findings import Outcome
from retigon_node.services import corrections
from retigon_node.services.reconcile import changed
from retigon_node.store import health
from retigon_node.store.database import Store, database_url, make_engine, open_store
from retigon_node.store.migrate import alembic_config
from retigon_node.store.sql import NOW, upsert
from retigon_node.store.tables import REVISION, metadata
from retigon_node.store.tables.operations import processes
from tests.rig.basics import wait_for
from tests.rig.node import PASSWORD
from tests.rig.photographs import content, predecessor_of, read

FIRST_FORMAT = Path(__file__).parent / "formats/0001.zip"


@pytest.fixture
def backup(tmp_path):
    shutil.unpack_archive(FIRST_FORMAT, folder := tmp_path / "backup")
    return folder


def copy_to_postgresql(file, url):
    source, target, tables = create_engine(f"sqlite:///{file}"), make_engine(url), MetaData()
    with source.connect() as rows, target.begin() as db:
        command.upgrade(alembic_config(db), "0001")
        tables.reflect(rows, only=lambda name, _: name != "alembic_version")
        for table in tables.sorted_tables:
            for row in rows.execute(select(table)).mappings():
                db.execute(insert(table), {name: value for name, value in row.items() if value is not None})
            sequence = func.pg_get_serial_sequence(table.name, "id")
            db.execute(select(func.setval(sequence, func.coalesce(func.max(table.c.id), 0) + 1, False)))
    source.dispose()
    target.dispose()


def install(backup, node):
    shutil.copytree(backup, node.settings.data_dir)
    if node.settings.database_url:
        copy_to_postgresql(backup / "retigon.db", database_url(node.settings))


@pytest.fixture
def upgraded(either, pacs, backup, monkeypatch):
    monkeypatch.setattr("retigon_node.reports.summary.render_pdf", str.encode)
    either.configure(destinations=[pacs.destination(send=["sr", "pdf"])])
    install(backup, either)
    with either.store.write() as db:
        health.pause_delivery(db, paused=False)
    return either


def test_nodes_that_start_together_migrate_once_to_exactly_the_models(either):
    with ThreadPoolExecutor(3) as pool:
        for store in pool.map(lambda _: open_store(either.settings, create=True), range(3)):
            store.close()
    with either.store.read() as db:
        assert compare_metadata(MigrationContext.configure(db), metadata) == []
    assert (either.store.revision(), len(either.sql("SELECT id FROM node"))) == (REVISION, 1)


def test_a_database_from_a_later_release_is_refused(either):
    either.sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(StoreError, match="later release"):
        open_store(either.settings, create=True)


def test_it_is_not_migrated_under_a_node_that_still_runs_but_is_once_that_is_killed(
    either, backup, monkeypatch
):
    monkeypatch.setattr("retigon_node.store.migrate.SILENCE_SECONDS", 2)
    install(backup, either)
    with closing(Store(either.settings)) as old, ThreadPoolExecutor(1) as pool:

        def beat():
            with old.write() as db:
                upsert(db, processes, {"name": "old/worker"}, {"role": "worker", "seen_at": NOW})

        beat()
        opening = pool.submit(open_store, either.settings, create=True)
        wait_for(lambda: beat() or opening.done())
        with pytest.raises(StoreError, match="An earlier release is running"):
            opening.result()
        assert old.revision() == "0001"
        open_store(either.settings, create=True).close()
        assert old.revision() == REVISION


def assert_whole(node, backup):
    before = json.loads((backup / "seen.json").read_text())["cases"]
    for then, now in zip(before, node.json("cases", "list"), strict=True):
        # A case no longer goes back to the queue to be reported, and times are shown in this machine's zone.
        same = set(then) - {"state", "decision", "received"}
        assert {key: now[key] for key in same} == {key: then[key] for key in same}
        for key in ("verdict", "signer", "comment") if then["decision"] else ():
            assert now["decision"][key] == then["decision"][key]
    assert node.worklist() == [(5, "ungradable")]
    # Case 6 was signed after its note, which used to hide it.
    assert sorted(node.referrals()) == [1, 3, 6, 7]
    assert {"Rang twice.", "Booked for Tuesday."} == {
        n for (n,) in node.sql("SELECT note FROM referral_steps")
    }
    assert sessions.log_in(node.store, "ann", PASSWORD, "test")


def test_it_opens_whole_and_nothing_delivered_is_made_again(upgraded, pacs, backup):
    assert_whole(upgraded, backup)
    with closing(sqlite3.connect(backup / "retigon.db")) as old:
        query = "SELECT sop_instance_uid FROM objects o, deliveries WHERE o.id=object_id AND state='waiting'"
        waiting = [uid for (uid,) in old.execute(query)]
    with upgraded.store.write() as db:
        changed(
            db, upgraded.settings, [visit for (visit,) in db.exec_driver_sql("SELECT id FROM visits")], "test"
        )
    upgraded.settle()
    sent = pacs.objects()
    assert waiting and set(waiting) <= {one.SOPInstanceUID for one in sent}
    # Signed but not yet reported; waiting, with its summary not yet due; and not yet graded.
    expected = [(patient, modality) for patient in ("P1", "P10", "P11") for modality in ("DOC", "SR")]
    assert sorted((one.PatientID, one.Modality) for one in sent) == expected
    assert sorted(upgraded.referrals())[:4] == [1, 3, 6, 7]


def test_later_corrections_build_on_what_it_sent(upgraded, pacs, backup):
    archive = json.loads((backup / "seen.json").read_text())["archive"]
    upgraded.settle()
    pacs.stored.clear()
    upgraded.sign(3, Outcome.NO_GLAUCOMA)
    corrections.restore(upgraded.acting(), corrections.Target(case_id=4))
    upgraded.settle()
    assert [(one.PatientID, content(one)["outcome"], one.VerificationFlag) for one in pacs.objects("SR")] == [
        ("P3", "no_glaucoma", "VERIFIED"),
        ("P4", "suspected", "VERIFIED"),
    ]
    assert all(predecessor_of(one) in archive for one in pacs.objects())

    silent, misfiled = (read(upgraded.store.files.read(upgraded.case(n).case.file)) for n in (9, 2))
    misfiled.decompress(decoding_plugin="pillow")
    misfiled.PatientID = "OTHER"
    upgraded.work(silent, misfiled)
    assert (upgraded.case(8).place, upgraded.case(12).twin.id) == ("chart", 2)


def test_a_pair_that_it_stored_under_two_patients_can_be_merged(upgraded):
    upgraded.sign(3, Outcome.NO_GLAUCOMA)
    upgraded.cli("patients", "merge", "P3", "P7")
    merged = upgraded.case(7)
    assert (merged.result.outcome, merged.flag, sorted(upgraded.referrals())) == (
        Outcome.NO_GLAUCOMA,
        None,
        [1, 6],
    )


def test_its_backup_restores(either, backup):
    either.cli("restore", backup)
    assert_whole(either, backup)
    either.cli("verify")
