"""Backup and restore."""

import pytest

from retigon_node.findings import Outcome
from tests.rig.basics import wait_for
from tests.rig.photographs import photograph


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
