"""Associations, as real equipment makes them."""

import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from pydicom import uid
from pynetdicom import build_context

from tests.rig.basics import LOOPBACK, certificate, free_port, run, tool, wait_for
from tests.rig.node import associate, store
from tests.rig.photographs import photograph, saved, uncompressed

OP = uid.OphthalmicPhotography8BitImageStorage


def refusals(node):
    return " ".join(problem for problem in node.status()["problems"] if problem.startswith("Refused"))


def dcmtk(program, node, *arguments, **options):
    return run(tool(program), "-aet", "CAMERA", "-aec", "RETIGON", LOOPBACK, node.port, *arguments, **options)


def relay(stack, port, change):
    """A one-connection proxy that passes on the caller's bytes as `change` cuts them."""
    server = stack.enter_context(socket.create_server((LOOPBACK, free_port())))

    def pump(source, target, pieces):
        with suppress(OSError):
            while data := source.recv(2**16):
                for piece in pieces(data):
                    target.sendall(piece)
            target.shutdown(socket.SHUT_WR)

    def serve():
        with server.accept()[0] as caller, socket.create_connection((LOOPBACK, port)) as callee:
            callee.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            back = threading.Thread(target=pump, args=(callee, caller, lambda data: [data]))
            back.start()
            pump(caller, callee, change)
            back.join()

    threading.Thread(target=serve, daemon=True).start()
    return server.getsockname()[1]


def test_dcmtk_can_echo_and_store(node, tmp_path):
    node.listen()
    dcmtk("echoscu", node)
    dcmtk("storescu", node, "-R", "-xy", saved(photograph(), tmp_path / "a.dcm"))
    assert node.case(1).sender == "CAMERA@127.0.0.1"


@pytest.mark.parametrize("order", [1, -1])
def test_the_callers_first_transfer_syntax_wins(node, order):
    offer = [uid.JPEGBaseline8Bit, uid.ImplicitVRLittleEndian][::order]
    association = associate(node.listen().port, [build_context(OP, offer)])
    [context] = association.accepted_contexts
    association.release()
    assert context.transfer_syntax == offer[:1]


def test_titles_padded_with_nuls_are_accepted(node, stack):
    def padded(data):
        for title in (b"CAMERA", b"RETIGON"):
            data = data.replace(title.ljust(16), title.ljust(16, b"\0"))
        return [data]

    assert store(relay(stack, node.listen().port, padded), photograph()) == [0]
    assert node.case(1).sender == "CAMERA@127.0.0.1"


def test_pdus_split_across_segments_are_accepted(node, stack):
    port = relay(stack, node.listen().port, lambda data: (data[at : at + 5] for at in range(0, len(data), 5)))
    assert store(port, photograph()) == [0]


def test_bare_and_half_silent_peers_block_nobody_and_their_slots_come_back(node, stack, monkeypatch):
    for module, name in (
        ("intake.server", "CONNECT"),
        ("dicom.network", "CONNECT"),
        ("dicom.internals", "SILENCE"),
    ):
        monkeypatch.setattr(f"retigon_node.{module}.{name}_SECONDS", 3)
    node.listen()
    idle = [stack.enter_context(socket.create_connection((LOOPBACK, node.port), 30)) for _ in range(90)]
    for connection in idle[:4]:
        connection.sendall(struct.pack(">BBI", 1, 0, 200) + b"half")
    assert node.send(photograph()) == [0]
    assert {connection.recv(100)[:1] for connection in idle} <= {b"", b"\x07"}


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"title": "STRANGER"}, 'add [[senders]] with ae_title = "STRANGER" and host = "127.0.0.1"'),
        ({"called": "WRONG"}, 'it called "WRONG", but listener.ae_title is "RETIGON"'),
    ],
)
def test_a_refused_caller_is_named_with_the_setting_that_admits_it(node, options, advice):
    assert node.listen().send(photograph(), **options) == [None]
    assert advice in node.cli("status", code=1).stdout
    assert node.sql("SELECT id FROM cases") == []


@pytest.mark.parametrize(("host", "status"), [("127.0.0.0/8", 0), ("localhost", 0), ("127.0.0.2", None)])
def test_a_sender_is_known_by_its_host_too(new_node, host, status):
    node = new_node(senders=[{"ae_title": "*", "host": host}]).listen()
    assert node.send(photograph(), title="ANY") == [status]


def test_an_unsupported_class_is_refused_and_named(node):
    assert node.listen().send(photograph(SOPClassUID=uid.CTImageStorage)) == [None]
    assert "CT Image Storage" in wait_for(lambda: refusals(node))


def test_an_object_that_cannot_be_filed_fails_alone(node):
    assert node.listen().send(photograph(StudyInstanceUID=""), photograph()) == [0xC000, 0]
    assert "Study Instance UID" in node.status()["refused"][0]["reason"]


def test_a_nearly_full_disk_answers_a700(new_node):
    node = new_node(reserve_mb=2**30).listen()
    assert node.send(photograph()) == [0xA700]
    assert "reserve_mb" in refusals(node)


def test_a_backlog_from_several_cameras_is_all_stored(node):
    node.listen()
    batches = [[photograph() for _ in range(30)], *([photograph()] for _ in range(20))]
    with ThreadPoolExecutor(8) as pool:
        assert {status for statuses in pool.map(lambda b: node.send(*b), batches) for status in statuses} == {
            0
        }
    assert node.status()["cases"]["queued"] == 50


def test_fifty_uncompressed_megapixels_pass(node, tmp_path):
    file = saved(uncompressed(np.zeros((6144, 8192, 3), np.uint8)), tmp_path / "large.dcm")
    dcmtk("storescu", node.listen(), "-R", file)
    assert node.case(1).header.columns == 8192


def test_an_endless_data_set_is_cut_off_at_the_limit(node, monkeypatch):
    monkeypatch.setattr("retigon_node.dicom.internals.MAX_OBJECT_BYTES", 2**20)
    assert node.listen().send(uncompressed(np.zeros((2000, 2000, 3), np.uint8))) == [None]
    assert "above the limit" in wait_for(lambda: refusals(node))
    assert node.send(photograph()) == [0]


def test_tls_admits_only_a_known_certificate_and_a_stalled_handshake_blocks_nobody(new_node, tmp_path, stack):
    own, camera, stranger = (certificate(tmp_path, name) for name in ("node", "camera", "stranger"))
    node = new_node(listener={"tls": own | {"client_ca": camera["certificate"]}}).listen()
    stack.enter_context(socket.create_connection((LOOPBACK, node.port))).sendall(b"\x16\x03\x01")
    file = saved(photograph(), tmp_path / "a.dcm")

    def send(files):
        tls = ("+tls", files["key"], files["certificate"], "+cf", own["certificate"]) if files else ()
        return dcmtk("storescu", node, *tls, "-R", "-xy", file, check=False).returncode == 0

    assert [send(files) for files in (None, stranger, camera)] == [False, False, True]
    assert any("TLS handshake failed" in refusal["reason"] for refusal in node.status()["refused"])
