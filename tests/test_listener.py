"""Associations, as real equipment makes them."""

import re
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
import structlog
from pydicom import uid
from pynetdicom import build_context
from structlog.testing import capture_logs

from retigon_node.dicom.structure import without_meta
from retigon_node.dicom.wire import STATUS, read_command, store_request
from tests.rig.basics import LOOPBACK, certificate, free_port, run, tool, wait_for
from tests.rig.node import associate, store
from tests.rig.photographs import encoded, jpeg, photograph, retina, saved, uncompressed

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
    assert node.case(1).case.sender == "CAMERA@127.0.0.1"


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
    assert node.case(1).case.sender == "CAMERA@127.0.0.1"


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


def test_the_entry_that_names_a_sender_gives_its_character_set(new_node):
    senders = [
        {"ae_title": "*", "host": LOOPBACK},
        {"ae_title": "CAMERA", "host": LOOPBACK, "character_set": "GBK"},
    ]
    node = new_node(senders=senders).listen()
    for title in ("CAMERA", "OTHER"):
        source = photograph(
            SpecificCharacterSet="ISO_IR 100", PatientName="王".encode("gbk").decode("latin_1")
        )
        assert node.send(source, title=title) == [0]
    assert [node.case(number).case.header.patient_name for number in (1, 2)] == ["王", "Íõ"]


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
    assert node.case(1).case.header.columns == 8192


def test_an_endless_data_set_is_cut_off_at_the_limit(node, monkeypatch):
    monkeypatch.setattr("retigon_node.dicom.internals.MAX_OBJECT_BYTES", 2**20)
    assert node.listen().send(uncompressed(np.zeros((2000, 2000, 3), np.uint8))) == [None]
    assert "above the limit" in wait_for(lambda: refusals(node))
    assert node.send(photograph()) == [0]


def pdu(kind, body):
    return struct.pack(">BxI", kind, len(body)) + body


def fragment(control, data, context=1):
    return pdu(4, struct.pack(">IBB", len(data) + 2, context, control) + data)


def request(calling=b"CAMERA", version=1):
    def field(kind, value):
        return struct.pack(">BxH", kind, len(value)) + value

    context = field(0x20, b"\1\0\0\0" + field(0x30, OP.encode()) + field(0x40, uid.JPEGBaseline8Bit.encode()))
    user = field(0x50, field(0x51, struct.pack(">I", 16384)) + field(0x52, b"1.2"))
    titles = struct.pack(">H2x16s16s32x", version, b"RETIGON".ljust(16), calling.ljust(16))
    return pdu(1, titles + field(0x10, b"1.2.840.10008.3.1.1.1") + context + user)


def speak(node, first, then=b""):
    """Send an association request and, once it is answered, more. Then hang up; what came back last."""
    with socket.create_connection((LOOPBACK, node.port), 60) as connection, suppress(ConnectionError):
        connection.sendall(first)
        answer = connection.recv(2**16)
        if then:
            connection.sendall(then)
            connection.shutdown(socket.SHUT_WR)
            answer = connection.recv(2**16)
        return answer


STORE = fragment(3, store_request(1, OP, "1.2"))
FAULTS = {
    "calling AE title is empty": (request(b""),),
    "calling AE title is empty or not ASCII": (request("KAMERÄ".encode()),),
    "another version": (request(version=2),),
    "speaks TLS": (b"\x16\x03\x01\x02\x00\x01\x00",),
    "other than DICOM": (b"GET / HTTP/1.1\r\n\r\n",),
    "PDU of over 1 MiB": (b"\x01\x00\x7f\xff\xff\xff",),
    "out of turn": (request(), request()),
    "malformed P-DATA": (request(), pdu(4, b"\0\0\xff\xff\1\3")),
    "malformed message": (request(), fragment(3, b"junk")),
    "stopped in the middle of an object": (request(), STORE + fragment(0, b"half")),
    "ended in the middle of a message": (request(), STORE[:20]),
    "another message in the middle": (request(), STORE + STORE),
    "context that was not accepted": (request(), fragment(3, store_request(1, OP, "1.2"), context=9)),
}


def test_every_abort_names_its_peer_and_cause(node):
    node.listen()
    for cause, said in FAULTS.items():
        node.sql("DELETE FROM refusals")
        speak(node, *said)
        [(sender, reason)] = wait_for(lambda: node.sql("SELECT sender, reason FROM refusals"))
        assert cause in reason
        assert sender == ("CAMERA@127.0.0.1" if said[1:] else "?@127.0.0.1")
    assert node.send(photograph()) == [0]


def test_callers_that_speak_no_dicom_give_their_places_back_at_once(node, monkeypatch):
    monkeypatch.setattr("retigon_node.intake.listener.MAX_ASSOCIATIONS", 1)
    monkeypatch.setattr("retigon_node.dicom.network.CONNECT_SECONDS", 120)
    speak(node.listen(), b"GET / HTTP/1.1\r\n\r\n")
    wait_for(lambda: node.send(photograph(0)) == [0], 30)


def test_a_uid_of_seventy_characters_is_refused_with_its_cause(node):
    long = "1." * 34 + "12"
    data = bytes(without_meta(encoded(photograph(jpeg(retina(32)), SOPInstanceUID=long))))
    answer = speak(node.listen(), request(), fragment(3, store_request(1, OP, long)) + fragment(2, data))
    assert read_command(answer[12:])[STATUS] == b"\x00\xc0"
    assert "CAMERA@127.0.0.1" in refusals(node)
    assert "SOP Instance UID" in refusals(node)


def test_one_association_too_many_is_named(node, stack, monkeypatch):
    monkeypatch.setattr("retigon_node.intake.listener.MAX_ASSOCIATIONS", 1)
    stack.callback(associate(node.listen().port, [build_context(OP)]).release)
    assert node.send(photograph()) == [None]
    assert "associations are open" in wait_for(lambda: refusals(node))


@pytest.fixture
def lines(stack):
    """What is logged, at every level."""
    stack.callback(structlog.configure, **structlog.get_config())
    structlog.reset_defaults()
    return stack.enter_context(capture_logs())


def test_a_sender_that_aborts_or_hangs_up_between_objects_is_no_problem(node, lines):
    associate(node.listen().port, [build_context(OP)]).abort()
    speak(node, request())
    wait_for(lambda: [line["event"] for line in lines].count("association_ended") >= 2)
    assert node.sql("SELECT * FROM refusals") == []


def test_the_debug_log_tells_an_associations_story_and_holds_no_identifier(node, lines):
    source = photograph(AccessionNumber="ACC-77", PatientBirthDate="19600101")
    offers = [build_context(OP, uid.JPEGBaseline8Bit), build_context(uid.CTImageStorage)]
    association = associate(node.listen().port, offers)
    association.send_c_store(source)
    association.release()
    wait_for(lambda: "association_ended" in str(lines))
    for expected in (
        "CAMERA@127.0.0.1",
        "8 Bit Image Storage in JPEG Baseline",
        "CT Image Storage (abstract",
        "0000",
    ):
        assert expected in str(lines)
    assert not re.search(r"DEMO-1|Demo|ACC-77|19600101|2\.25\.", str(lines))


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
