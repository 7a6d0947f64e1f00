"""STOW-RS, in and out."""

import json
import threading
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
import requests
import uvicorn
from dicomweb_client import DICOMwebClient
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import Dataset

from retigon_node.delivery.stow import Stow
from retigon_node.delivery.transport import Fate
from retigon_node.dicom.receipt import JSON, XML, Entry, read_receipt, write_receipt
from retigon_node.errors import PeerError, UnreadableError
from retigon_node.intake.multipart import Parts
from retigon_node.web.app import create_app
from tests.rig.basics import LOOPBACK, free_port, wait_for
from tests.rig.links import Link
from tests.rig.photographs import encoded, photograph, read, shot, uncompressed
from tests.rig.raw import written

TOKEN = "a token of sixteen or more"
KIND = 'multipart/related; type="application/dicom"; boundary=Cut'


def multipart(parts, end=b"--Cut--\r\n"):
    return (
        b"".join(b"--Cut\r\nContent-Type: application/dicom\r\n\r\n" + part + b"\r\n" for part in parts) + end
    )


@pytest.fixture
def web(new_node, stack):
    node = new_node(
        senders=[{"ae_title": "PACS", "host": LOOPBACK, "token": TOKEN, "character_set": "cp1251"}]
    )
    app = create_app(node.store, node.settings)
    server = uvicorn.Server(uvicorn.Config(app, LOOPBACK, node.web_port, log_config=None, ws="none"))
    (thread := threading.Thread(target=server.run)).start()
    stack.callback(thread.join)
    stack.callback(setattr, server, "should_exit", True)
    wait_for(lambda: server.started)
    return node


def post(node, body, path="", **headers):
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": KIND} | headers
    return requests.post(f"{node.url}/dicomweb/studies{path}", body, headers=headers, timeout=60)


def test_the_receipt_names_each_part_that_was_refused(web):
    good, unfiled = photograph(), photograph(StudyInstanceUID="")
    answer = post(web, multipart([encoded(good), encoded(unfiled), b"no DICOM"]))
    assert (answer.status_code, answer.headers["Content-Type"]) == (202, JSON)
    receipt = Dataset.from_json(answer.json())
    [stored], [failed] = receipt.ReferencedSOPSequence, receipt.FailedSOPSequence
    assert stored.ReferencedSOPInstanceUID == good.SOPInstanceUID
    assert (failed.ReferencedSOPInstanceUID, failed.FailureReason) == (unfiled.SOPInstanceUID, 0xC000)
    assert [other.FailureReason for other in receipt.OtherFailuresSequence] == [0xC000]
    assert web.status()["cases"]["queued"] == 1


def test_a_request_for_one_study_takes_only_that_study(web):
    ours, other = photograph(), photograph(shot(1))
    assert post(web, multipart([encoded(other)]), f"/{ours.StudyInstanceUID}").status_code == 409
    client = DICOMwebClient(
        f"{web.url}/dicomweb", headers={"Authorization": f"Bearer {TOKEN}", "Accept": XML}
    )
    with closing(client._session):
        receipt = client.store_instances([read(encoded(ours))], ours.StudyInstanceUID)
    assert receipt.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == ours.SOPInstanceUID
    assert web.status()["cases"]["queued"] == 1


def test_media_types_are_in_any_letter_case_and_every_refusal_is_recorded(web):
    body = multipart([encoded(photograph())])
    for kind in (
        'Multipart/Related; TYPE="Application/DICOM"; Boundary="Cut"',
        "multipart/related;boundary=Cut",
    ):
        assert post(web, b"A preamble.\r\n" + body, **{"Content-Type": kind}).status_code == 200
    assert post(web, body, **{"Content-Type": KIND.replace("dicom", "dicom+json")}).status_code == 415
    assert post(web, body, Authorization="Bearer wrong").status_code == 401
    assert post(web, body[:5000]).status_code == 400
    assert post(web, multipart([])).status_code == 400
    assert len(web.sql("SELECT reason FROM refusals")) == 4


def test_a_senders_character_set_is_used(web):
    source = written(photograph(), PatientName=("PN", "Иванов".encode("cp1251")))
    assert post(web, multipart([encoded(source)])).status_code == 200
    assert web.case(1).case.header.patient_name == "Иванов"


PARTS = st.lists(
    st.lists(st.sampled_from([b"\r", b"\n", b"-", b"\r\n--Cu", b"Cut", b"\0"])).map(b"".join), max_size=3
)


def split(body, size):
    parts = Parts("Cut")
    found = [part for at in range(0, len(body), size) for part in parts.feed(body[at : at + size])]
    parts.finish()
    return found


@settings(max_examples=300)
@given(PARTS.filter(lambda parts: not any(b"--Cut" in part for part in parts)), st.integers(1, 80))
def test_parts_come_out_as_they_went_in_however_the_body_is_cut(parts, size):
    assert split(multipart(parts), size) == parts


@settings(max_examples=300)
@given(PARTS, st.integers(0, 150), st.integers(0, 9), st.binary(max_size=6), st.integers(1, 80))
def test_a_damaged_body_gives_parts_or_a_cause(parts, at, length, junk, size):
    body = bytearray(multipart(parts))
    body[at : at + length] = junk
    with suppress(UnreadableError):
        assert sum(map(len, split(bytes(body), size))) <= len(body)


JUNK = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner) | st.dictionaries(st.sampled_from(["00081198", "00081197", "Value"]), inner)
    ),
)


@given(JUNK)
def test_no_answer_is_taken_for_a_receipt_by_accident(junk):
    assert all(entry.failure is not None for entry in read_receipt(json.dumps(junk).encode(), JSON))


class Archive(BaseHTTPRequestHandler):
    """Answers as the server's `answer` says, and keeps what it was sent."""

    def reply(self, status, body=b"", kind=JSON):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.reply(self.server.search)

    def do_POST(self):
        self.server.bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
        answer = self.server.answer
        if answer := answer(self.server.bodies[-1]) if callable(answer) else answer:
            self.reply(*answer)

    def log_message(self, *_):
        pass


@pytest.fixture
def archive(stack):
    server = stack.enter_context(ThreadingHTTPServer((LOOPBACK, free_port()), Archive))
    server.bodies, server.search = [], 204
    threading.Thread(target=server.serve_forever, args=[0.02]).start()
    stack.callback(server.shutdown)
    return server


SOURCE = photograph()
PARCEL = SimpleNamespace(uid=SOURCE.SOPInstanceUID)


def transport(port):
    return closing(Stow(SimpleNamespace(url=f"http://{LOOPBACK}:{port}/", tls=None, authorization=None)))


def receipt(failure=None, kind=JSON, instance=SOURCE.SOPInstanceUID):
    return write_receipt([Entry(SOURCE.SOPClassUID, instance, failure)], kind)


ANSWERS = {
    "a receipt with a charset": ((200, receipt(), f"{JSON}; charset=utf-8"), Fate.STORED),
    "a receipt in XML": ((200, receipt(kind=XML), XML), Fate.STORED),
    "a warning": ((202, receipt()), Fate.STORED),
    "already stored": ((409, receipt(0xB00E)), Fate.STORED),
    "Azure's B00F": ((409, receipt(0xB00F)), Fate.REFUSED),
    "out of resources": ((409, receipt(0xA700)), Fate.BUSY),
    "out of resources, unnamed": ((409, receipt(0xA700, XML, ""), XML), Fate.BUSY),
    "not understood": ((409, receipt(0xC000)), Fate.REFUSED),
    "too large": ((413,), Fate.REFUSED),
    "forbidden, though the token is good": ((403,), Fate.REFUSED),
    "too many requests": ((429,), Fate.BUSY),
    "a bad gateway": ((502,), Fate.UNKNOWN),
    "a reset": (None, Fate.UNKNOWN),
    "another object's receipt": ((200, receipt(instance="1.2")), Fate.UNKNOWN),
}


@pytest.mark.parametrize("name", ANSWERS)
def test_each_answer_about_one_object_is_its_own_fate(archive, name):
    archive.answer, fate = ANSWERS[name]
    with transport(archive.server_port) as stow:
        assert stow.send(PARCEL, encoded(SOURCE)).fate is fate
        stow.open([PARCEL])
    assert encoded(SOURCE) in archive.bodies[0]


@pytest.mark.parametrize("answer", [(401,), (404,), (302,), (200, b"<p>Log in", "text/html")], ids=str)
def test_a_wrong_address_or_token_is_the_destinations_trouble(archive, answer):
    archive.answer = answer
    with transport(archive.server_port) as stow, pytest.raises(PeerError, match="check url"):
        stow.send(PARCEL, b"")


@pytest.mark.parametrize("poisoned", [(502,), None], ids=["502", "reset"])
def test_an_object_that_the_archive_chokes_on_fails_alone(new_node, archive, poisoned):
    def answer(body):
        uid = read(body.partition(b"\r\n\r\n")[2].rpartition(b"\r\n--")[0]).SOPInstanceUID
        return poisoned if uid == SOURCE.SOPInstanceUID else (200, receipt(instance=uid))

    archive.answer = answer
    node = new_node(
        destinations=[
            {"name": "web", "url": f"http://{LOOPBACK}:{archive.server_port}", "send": ["original"]}
        ]
    )
    node.receive(SOURCE, photograph(), photograph())
    wait_for(lambda: node.deliver() or not node.sql("SELECT id FROM deliveries WHERE state = 'waiting'"))
    assert node.sql("SELECT state FROM deliveries ORDER BY id") == [
        ("failed",),
        ("delivered",),
        ("delivered",),
    ]


def test_an_outage_is_not_counted_against_one_object_after_another(archive):
    archive.answer, archive.search = (502,), 502
    with transport(archive.server_port) as stow:
        assert stow.send(PARCEL, b"").fate is Fate.UNKNOWN
        for attempt in (lambda: stow.open([PARCEL]), stow.probe):
            with pytest.raises(PeerError, match="HTTP 502"):
                attempt()
    with transport(free_port()) as stow, pytest.raises(PeerError, match="Connection refused"):
        stow.send(PARCEL, b"")


def test_an_upload_may_take_longer_than_the_wait_for_an_answer(archive, running, monkeypatch):
    monkeypatch.setattr("retigon_node.delivery.http.SILENCE_SECONDS", 1.5)
    archive.answer, started = (200, receipt()), time.monotonic()
    with transport(running(Link(archive.server_port, 1_000_000)).port) as stow:
        assert (
            stow.send(PARCEL, encoded(uncompressed(np.zeros((1000, 1000, 3), np.uint8)))).fate is Fate.STORED
        )
    assert time.monotonic() - started > 2
