"""What the node assumes of pynetdicom's insides, and the C-STORE that it sends past them."""

import ast
import hashlib
import inspect
import textwrap
import threading
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from pynetdicom import Association, build_context, dimse, dul, fsm
from pynetdicom.sop_class import Verification

import retigon_node
from retigon_node.delivery.dimse import CStore
from retigon_node.delivery.transport import Fate
from retigon_node.dicom.header import read_header
from retigon_node.dicom.structure import without_meta
from retigon_node.errors import PeerError
from retigon_node.records import Kind, envelope_of
from tests.rig.basics import LOOPBACK, free_port
from tests.rig.links import Link
from tests.rig.node import associate
from tests.rig.pacs import Pacs
from tests.rig.photographs import encoded, photograph, uncompressed

PROVIDER, MESSAGES = dul.DULServiceProvider, dimse.DIMSEServiceProvider
RELIED_ON = {
    PROVIDER.__init__: "6ba6c0a8",
    PROVIDER.run_reactor: "780cd7ed",
    PROVIDER._is_transport_event: "6868c3ee",
    PROVIDER._process_recv_primitive: "be1c4202",
    PROVIDER._read_pdu_data: "4679cb00",
    PROVIDER._decode_pdu: "1c1f2415",
    PROVIDER._send: "f68e64b3",
    PROVIDER.send_pdu: "e95bd9b4",
    MESSAGES.get_msg: "c6102c95",
    MESSAGES.receive_primitive: "4307baf8",
    Association._run_reactor: "cbf8d3c3",
    Association.release: "a5978d85",
    Association.kill: "531f3ec8",
    fsm.StateMachine.do_action: "4afe2ea8",
    fsm.DT_2: "9ec54339",
}


def fingerprint(function):
    return hashlib.sha256(textwrap.dedent(inspect.getsource(function)).encode()).hexdigest()[:8]


@pytest.mark.parametrize("function", RELIED_ON, ids=lambda function: function.__qualname__)
def test_what_is_overridden_or_relied_on_has_not_changed(function):
    assert fingerprint(function) == RELIED_ON[function], "Check dicom/internals.py against the new version."


def test_no_other_module_reaches_into_pynetdicom():
    package = Path(retigon_node.__file__).parent
    for path in package.rglob("*.py"):
        if "pynetdicom" in (source := path.read_text()) and path != package / "dicom/internals.py":
            for node in ast.walk(ast.parse(source)):
                if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "os"):
                    assert node.attr != "dul", path
                    assert not node.attr.startswith("_") or node.attr.endswith("__"), path
                assert not isinstance(node, ast.alias) or node.name != "_config", path


def parcel(dataset, syntax=None):
    envelope = envelope_of(read_header(dataset).reference, syntax or dataset.file_meta.TransferSyntaxUID)
    return SimpleNamespace(uid=dataset.SOPInstanceUID, envelope=envelope, kind=Kind.ORIGINAL)


def transport(port):
    return closing(
        CStore("RETIGON", SimpleNamespace(name="pacs", ae_title="PACS", host=LOOPBACK, port=port, tls=None))
    )


def send(port, *datasets):
    with transport(port) as sender:
        sender.open([parcel(dataset) for dataset in datasets])
        return [sender.send(parcel(dataset), encoded(dataset)).fate for dataset in datasets]


@pytest.mark.parametrize("max_pdu", [0, 101, 16384])
def test_an_object_arrives_byte_for_byte_whatever_the_peers_pdu_size(running, max_pdu):
    pacs = Pacs()
    pacs.entity.maximum_pdu_size = max_pdu
    assert send(running(pacs).port, source := photograph()) == [Fate.STORED]
    assert without_meta(pacs.stored[0]) == without_meta(encoded(source))


def test_quick_requests_never_lose_their_answers(pacs):
    small = uncompressed(np.zeros((2, 2, 3), np.uint8))
    assert set(send(pacs.port, *[small] * 150)) == {Fate.STORED}


@pytest.mark.parametrize("syntax", ["1." * 32 + "1", "JPEG", "1.02"])
def test_an_object_that_cannot_be_offered_fails_alone(pacs, syntax):
    good = photograph()
    parcels = [parcel(good, syntax), parcel(good)]
    with transport(pacs.port) as sender:
        sender.open(parcels[:1])
        assert sender.send(parcels[0], encoded(good)).fate is Fate.REFUSED
        sender.open(parcels)
        assert [sender.send(one, encoded(good)).fate for one in parcels] == [Fate.REFUSED, Fate.STORED]


def test_an_upload_may_take_longer_than_the_wait_for_an_answer(pacs, running, monkeypatch):
    monkeypatch.setattr("retigon_node.dicom.network.ANSWER_SECONDS", 1.5)
    port, started = running(Link(pacs.port, 1_000_000)).port, time.monotonic()
    assert send(port, uncompressed(np.zeros((1000, 1000, 3), np.uint8))) == [Fate.STORED]
    assert time.monotonic() - started > 2


def test_a_peer_that_never_answers_or_stops_reading_is_given_up(pacs, stack, running, monkeypatch):
    monkeypatch.setattr("retigon_node.dicom.network.ANSWER_SECONDS", 0.3)
    monkeypatch.setattr("retigon_node.dicom.internals.SILENCE_SECONDS", 0.5)
    stack.callback((over := threading.Event()).set)
    pacs.answer = lambda _: over.wait(60) and 0
    assert send(pacs.port, photograph(), photograph()) == [Fate.UNKNOWN, Fate.BUSY]
    stalled = running(Link(pacs.port, stall_after=10_000)).port
    assert send(stalled, uncompressed(np.zeros((1000, 1000, 3), np.uint8))) == [Fate.UNKNOWN]


def test_a_probe_is_an_echo(pacs, running):
    for port in (pacs.port, running(Pacs(without=[Verification])).port):
        with transport(port) as sender:
            sender.probe()
    with transport(free_port()) as sender, pytest.raises(PeerError, match="cannot be reached"):
        sender.probe()


def test_an_idle_association_does_not_poll_and_outlives_a_step_of_the_clock(node, monkeypatch):
    association, looks = associate(node.listen().port, [build_context(Verification)]), []
    look = PROVIDER._process_recv_primitive
    monkeypatch.setattr(
        PROVIDER, "_process_recv_primitive", lambda self: looks.append(time.monotonic()) or look(self)
    )
    monkeypatch.setattr("pynetdicom.timer.time", SimpleNamespace(time=lambda: time.time() + 7200))
    started = time.monotonic()
    threading.Event().wait(0.6)
    assert len(looks) < 20 + 40 * (time.monotonic() - started)
    assert association.send_c_echo().Status == 0
    association.release()
