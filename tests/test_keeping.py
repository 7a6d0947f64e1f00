"""Migrations, retention, backup and restore."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from retigon_node.errors import StoreError
from retigon_node.findings import Outcome
from retigon_node.services.forgetting import apply_retention
from retigon_node.store.database import open_store
from retigon_node.store.tables import REVISION
from retigon_node.store.tables.columns import metadata
from tests.rig.basics import wait_for
from tests.rig.photographs import photograph, transcoded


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


def test_the_first_formats_database_opens_whole(node):
    node.settings.data_dir.mkdir()
    with closing(sqlite3.connect(node.settings.data_dir / "retigon.db")) as db:
        db.executescript((Path(__file__).parent / "formats/0001.sql").read_text())
    outcomes = [node.case(number).result.outcome for number in range(1, 6)]
    assert outcomes == ["no_glaucoma", "glaucoma_suspected", "ungradable", None, None]
    assert node.case(2).result.decision.comment == "Notch below."
    assert len(node.case(1).result.finding.disc.outline) == 40
    assert (node.worklist(), node.status()["cases"]["queued"]) == ([(3, "ungradable")], 1)


def age(node, days):
    node.sql("UPDATE instances SET received_at = received_at - :s", s=days * 86_400)
    node.sql("UPDATE cases SET queued_at = queued_at - :s", s=days * 86_400)
    apply_retention(node.store, node.settings)
    return [number for (number,) in node.sql("SELECT id FROM instances WHERE path IS NULL")]


def test_retention_removes_only_what_is_old_and_settled(either, pacs):
    either.work(first := photograph(), photograph(StationName="UNSURE"), photograph(StationName="SUSPECTS"))
    either.work(photograph(), silent=True)
    either.deliver()
    either.work(photograph())
    assert age(either, 100) == []
    either.configure(retention_days=120)
    assert age(either, 10) == []
    assert age(either, 20) == [1]
    assert len(list(either.store.files.listing())) == 10
    either.cli("verify")
    either.work(first, transcoded(first))
    either.deliver()
    assert len(pacs.objects("SR")) == 4


@pytest.mark.parametrize("onto_postgres", [False, True])
def test_a_running_node_is_backed_up_and_restored_with_delivery_paused(
    either, new_node, pacs, tmp_path, request, onto_postgres
):
    pacs.answer = lambda _: 0xA700
    either.work(photograph(), photograph(1, StationName="UNSURE"))
    either.sign(2, Outcome.NO_GLAUCOMA)
    either.work()
    either.start("listener", "delivery").cli("backup", backup := tmp_path / "backup")
    either.stop()
    pacs.answer = lambda _: 0
    url = request.getfixturevalue("postgres").new_database() if onto_postgres else None
    restored = new_node(destinations=[pacs.destination()], database_url=url)
    restored.cli("restore", backup)
    assert restored.case(2) == either.case(2)
    restored.cli("restore", backup, code=1)
    restored.work(photograph())
    restored.deliver()
    assert not pacs.stored
    assert "retigon resume" in restored.cli("status", code=1).stdout
    restored.cli("resume")
    wait_for(lambda: restored.deliver() or len(pacs.stored) == 6)


def test_verify_names_a_changed_file(node):
    node.work(photograph())
    (node.settings.data_dir / (path := node.case(1).case.file.path)).write_bytes(b"rot")
    assert f"{path} has changed" in node.cli("verify", code=1).stdout
