"""What is on the disk, and not merely in the kernel's cache, when a camera hears success."""

import re
import signal
import subprocess

from tests.rig.basics import tool, wait_for
from tests.rig.photographs import photograph

C_STORE_SUCCESS = r"\x00\x00\x00\x09\x02\x00\x00\x00\x00\x00"
"""The Status element of a command set, as strace spells it."""


def test_the_file_its_directory_and_the_row_are_synced_before_success(node, tmp_path):
    [listener] = node.start("listener").children("listener")
    assert node.send(photograph()) == [0]
    trace, calls = tmp_path / "trace", "trace=fsync,fdatasync,sendto,sendmsg,write"
    command = [
        tool("strace", "strace"),
        "-f",
        "-y",
        "-x",
        "-s400",
        "-e",
        calls,
        "-o",
        trace,
        "-p",
        str(listener.pid),
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as strace:
        assert "attached" in strace.stderr.readline()
        assert node.send(photograph()) == [0]
        wait_for(lambda: C_STORE_SUCCESS in trace.read_text())
        strace.send_signal(signal.SIGINT)
    before_answer = trace.read_text().partition(C_STORE_SUCCESS)[0]
    synced = re.findall(r"f(?:data)?sync\(\d+<([^>]+)>", before_answer)
    file = node.settings.data_dir / node.case(2).case.file.path
    wanted = [str(path) for path in (file, file.parent, node.settings.data_dir / "retigon.db-wal")]
    assert [path for path in dict.fromkeys(synced) if path in wanted] == wanted


def test_on_postgresql_the_row_is_committed_synchronously(new_node, postgres):
    node = new_node(database_url=postgres.new_database())
    node.sql("ALTER TABLE cases ADD COLUMN synced text DEFAULT current_setting('synchronous_commit')")
    node.receive(photograph())
    assert node.sql("SELECT synced FROM cases") == [("on",)]
