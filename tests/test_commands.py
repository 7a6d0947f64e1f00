"""The commands, as processes."""

import json
import os
import pty
import re
import select
import socket
import subprocess
import sys

import pytest
import requests

from tests.rig.basics import LOOPBACK, run, wait_for
from tests.rig.node import RETIGON
from tests.rig.photographs import blurred, photograph, retina, saved


def test_analyze_gives_one_line_for_each_file_even_when_some_fail(tmp_path):
    saved(photograph(), tmp_path / "a.dcm")
    retina().save(tmp_path / "b.PNG")
    (tmp_path / "c.jpg").write_bytes(blurred())
    (tmp_path / "d.jpg").write_text("no picture")
    (tmp_path / "loop").symlink_to(tmp_path)
    done = run(
        RETIGON, "analyze", "--format", "jsonl", tmp_path, tmp_path / "missing", check=False, cwd=tmp_path
    )
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert [line["outcome"] for line in lines] == [
        "no_glaucoma",
        "no_glaucoma",
        "ungradable",
        "error",
        "error",
    ]
    keys = ["file", "outcome", "probability", "uncertainty", "vcdr", "disc", "eye_seen", "reason", "model"]
    assert all(list(line) == keys for line in lines)
    assert [line["probability"] is None for line in lines] == [False, False, True, True, True]
    assert done.returncode == 1


def test_init_writes_a_file_that_works_and_keeps_an_existing_one(tmp_path):
    run(RETIGON, "init", "--shadow", cwd=tmp_path)
    assert "exists" in run(RETIGON, "init", cwd=tmp_path, check=False).stderr
    run(RETIGON, "import", saved(photograph(), tmp_path / "a.dcm"), cwd=tmp_path)
    status = run(RETIGON, "status", cwd=tmp_path, check=False)
    assert status.returncode == 1
    assert "the whole node: results are not sent" in status.stdout
    assert "The node is not running" in status.stdout


def test_a_camera_in_shadow_is_silent_until_released(node, pacs):
    node.configure(cameras=[{"station": "new", "shadow": True}])
    node.work(photograph(StationName="NEW"), photograph(1))
    node.deliver()
    assert (len(pacs.stored), node.status()["shadow_cameras"]) == (2, ["new"])
    assert "Say which cases" in node.cli("release", code=2).stderr
    node.cli("release", "--all")
    node.work()
    node.deliver()
    assert len(pacs.stored) == 4


def test_one_id_from_two_issuers_needs_the_issuer(node):
    node.work(photograph(IssuerOfPatientID="A"), photograph(IssuerOfPatientID="B"))
    assert "Add --issuer" in node.cli("requeue", "--patient", "DEMO-1", code=2).stderr
    assert [row["id"] for row in node.json("requeue", "--patient", "DEMO-1", "--issuer", "B")] == [2]
    assert "no case 7" in node.cli("requeue", "7", code=1).stderr
    node.cli("cases", "acknowledge", "2")
    assert node.json("cases", "list", "--flagged") == []


def in_a_terminal(node, *arguments, typed):
    """What the command shows while that is typed."""
    ours, theirs = pty.openpty()
    with open(ours, "r+b", buffering=0) as terminal, open(theirs, "wb") as screen:  # noqa: PTH123
        terminal.write(typed)
        node.cli(*arguments, code=None, capture_output=False, stdin=screen, stdout=screen, stderr=screen)
        said = b""
        while select.select([terminal], [], [], 0)[0]:
            said += terminal.read(2**16)
    return said.decode()


def test_releasing_a_hold_says_whom_it_concerns_and_asks_in_a_terminal(node):
    node.work(photograph(7, PatientID="A"), photograph(7, PatientID="B", PatientName="Other^One"))
    whom = "Case 2, left eye of Other, One, ID B"
    assert f"{whom}: the same picture" in in_a_terminal(node, "cases", "acknowledge", "2", typed=b"n\n")
    assert node.case(2).hold
    in_a_terminal(node, "cases", "acknowledge", "2", typed=b"y\n")
    assert not node.case(2).hold
    assert whom in node.cli("cases", "acknowledge", "2", "--undo").stdout


def test_a_withdrawal_never_says_to_remove_the_photograph(node):
    source = photograph()
    node.work(source)
    node.deliver()
    rows = [line.split(None, 2) for line in node.cli("cases", "withdraw", "1").stdout.splitlines()[-3:]]
    assert rows[0] == ["photograph", source.SOPInstanceUID, "file it rightly, and forward it"]
    assert [(kind, advice) for kind, _, advice in rows[1:]] == [("sr", "remove it"), ("image", "remove it")]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("patients", "correct", "DEMO-1", "--name", " "), "--name is blank"),
        (("patients", "correct", "DEMO-1", "--birth-date", "2960-04-12"), "in the future"),
        (("release", "--visited-since", "2027-02-01", "--visited-until", "2027-01-01"), "later than"),
        (("review", "sign", "1", "uncertain", "--user", "ann"), "VERDICT"),
    ],
)
def test_a_value_that_cannot_be_meant_is_refused(node, arguments, cause):
    node.receive(photograph())
    assert cause in node.cli(*arguments, code=2, input="").stderr


def test_a_name_that_the_locale_cannot_spell_is_escaped(node):
    node.work(photograph(PatientName="Иванова^Анна"))
    shown = node.cli("patients", "show", "DEMO-1", env=os.environ | {"PYTHONIOENCODING": "latin-1"}).stdout
    assert "\\u0418" in shown


def test_a_missing_bundle_stops_serve(new_node):
    assert "manifest.json cannot be read" in new_node(model={"bundle": "nowhere"}).cli("serve", code=1).stderr


def test_a_port_in_use_stops_serve(node):
    with socket.create_server((LOOPBACK, node.port)):
        assert f"Cannot listen on 127.0.0.1:{node.port}" in node.cli("serve", code=1).stderr


@pytest.mark.parametrize("command", ["status", "cases list", "review list", "requeue --failed", "users list"])
def test_admin_commands_import_nothing_heavy(node, command):
    node.receive(photograph())
    said = node.cli(*command.split(), code=None, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    imported = set(re.findall(r"\| +(\w+)$", said, re.MULTILINE))
    assert "sqlalchemy" in imported
    assert not imported & {"torch", "openvino", "numpy", "pydicom", "alembic"}


def test_no_process_of_a_running_node_holds_torch_and_its_files_are_private(node, pacs):
    node.start().send(photograph())
    wait_for(lambda: len(pacs.stored) == 2)
    libraries = [" ".join(part.path for part in child.memory_maps()) for child in node.children()]
    assert sum("libopenvino" in mapped for mapped in libraries) == 1
    assert not any("libtorch" in mapped for mapped in libraries)
    data = node.settings.data_dir
    assert [path for path in (data, *data.rglob("*")) if path.stat().st_mode & 0o077] == []


def test_in_a_terminal_the_demo_leaves_the_page_open(tmp_path):
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [RETIGON, "demo"], stdin=theirs, stdout=theirs, stderr=theirs, cwd=tmp_path
    ) as demo:
        said = bytearray()

        def offered():
            while select.select([ours], [], [], 0)[0]:
                said.extend(os.read(ours, 2**16))
            return re.search(
                r"review at (http://[\d.:]+).*password (\S+)", said.decode(errors="replace"), re.S
            )

        try:
            url, password = wait_for(offered, 180).groups()
            with requests.Session() as client:
                csrf = re.search(r'name="csrf" value="(\w+)"', client.get(url).text)[1]
                page = client.post(f"{url}/login", {"name": "demo", "password": password, "csrf": csrf})
            assert "1 waiting" in page.text
            os.write(ours, b"\n")
            assert demo.wait(60) == 0
        finally:
            demo.kill()
            os.close(ours)
            os.close(theirs)


def test_the_wheel_runs_the_demo_outside_the_checkout(tmp_path, pytestconfig):
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=pytestconfig.rootpath)
    site = tmp_path / "site"
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--target",
        site,
        *tmp_path.glob("*.whl"),
    )
    elsewhere = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}, "stdin": subprocess.DEVNULL}
    where = "from retigon_node.shipped import shipped; print(shipped('models'))"
    assert run(sys.executable, "-c", where, **elsewhere).stdout.startswith(str(site))
    assert "No signs of glaucoma in this photograph" in run(site / "bin/retigon", "demo", **elsewhere).stdout
    assert (tmp_path / "retigon-demo/picture.jpg").stat().st_size > 20_000
