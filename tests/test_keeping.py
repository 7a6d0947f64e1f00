"""Backup and restore."""

import shutil
from pathlib import Path

from retigon_node.findings import Outcome
from retigon_node.operations.backup import back_up, restore
from retigon_node.services.forgetting import erase
from retigon_node.services.patients import Naming
from retigon_node.store import health, keeping
from tests.rig.basics import run, wait_for
from tests.rig.photographs import photograph
from tests.rig.surroundings import Disk


def test_a_running_node_is_backed_up_and_restored_onto_the_other_database_with_delivery_paused(
    either, new_node, pacs, tmp_path, request
):
    pacs.answer = lambda _: 0xA700
    either.work(photograph(), photograph(1, StationName="UNSURE"))
    either.sign(2, Outcome.NO_GLAUCOMA)
    either.work()
    either.start("listener", "delivery").cli("backup", backup := tmp_path / "backup")
    either.stop()
    pacs.answer = lambda _: 0
    url = request.getfixturevalue("postgres").new_database() if either.store.is_sqlite else None
    restored = new_node(destinations=[pacs.destination()], database_url=url)
    restored.cli("restore", backup)
    assert restored.case(2) == either.case(2)
    assert restored.status()["outcomes"] == either.status()["outcomes"] == {"no_glaucoma": 2}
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


def fingerprint(folder):
    return {
        path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")
    }


def untracked(files, _):
    return files


def test_a_backup_of_the_first_release_restores_from_read_only_media_unchanged(either, running):
    disk = running(Disk())
    shutil.unpack_archive(Path(__file__).parent / "formats/0001.zip", backup := disk.folder / "backup")
    if disk.is_mounted:
        run("mount", "-o", "remount,ro", disk.folder)
    before = fingerprint(disk.folder)
    found = restore(either.store, backup, "test", untracked)
    assert (found.files, found.damaged) == (len(list(backup.glob("*/*/*.dcm"))), {})
    assert fingerprint(disk.folder) == before
    assert sum(either.status()["cases"].values()) == len(either.sql("SELECT id FROM cases")) > 0
    assert not list(either.settings.data_dir.glob("run/restoring"))


def test_a_backup_neither_holds_retention_off_nor_keeps_what_is_erased_meanwhile(node, tmp_path, monkeypatch):
    node.work(photograph(PatientID="EARLY"), photograph(PatientID="STAYS"))
    copy_rows, snapshots = keeping.copy_rows, []

    def erasing(files, _):
        yield from files
        erase(node.acting(), Naming("EARLY"), "asked for")
        node.work(photograph(PatientID="LATE"))

    def erasing_after_the_snapshot(source, target):
        copy_rows(source, target)
        if not snapshots:
            erase(node.acting(), Naming("LATE"), "asked for")
        snapshots.append(True)

    monkeypatch.setattr(node.store, "scrub", lambda: None)  # It would wait for this thread's own snapshot.
    monkeypatch.setattr(keeping, "copy_rows", erasing_after_the_snapshot)
    found = back_up(node.store, backup := tmp_path / "backup", "test", erasing)
    assert (found.files, found.damaged, len(snapshots)) == (3, {}, 2)
    assert len(list(backup.glob("*/*/*.dcm"))) == 3
    with node.store.write() as db:
        assert health.take_turn(db, "retention", 3600)
