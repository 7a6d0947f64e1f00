"""What each answer of a health record means, over real sockets."""

import base64
import threading
from contextlib import closing
from dataclasses import replace
from functools import partial

import pytest

from retigon_node.delivery import mllp
from retigon_node.delivery.fhir import Fhir
from retigon_node.delivery.mllp import Mllp
from retigon_node.delivery.transport import Fate
from retigon_node.ehr.fhir import transaction
from retigon_node.ehr.oru import oru
from retigon_node.errors import PeerError
from retigon_node.findings import Eye, Outcome
from retigon_node.settings.advice import Advice
from retigon_node.settings.destinations import FhirDestination, Hl7Destination
from tests.rig.basics import certificate, free_port
from tests.rig.records import FhirServer, Receiver, ack, stored
from tests.rig.visits import HEADER, case, visit

VISIT = visit(case(1, Eye.LEFT, Outcome.NO_GLAUCOMA))
SEARCHED = {"resourceType": "Bundle", "type": "searchset"}
NAMING = {"resourceType": "OperationOutcome", "issue": [{"code": "invalid", "diagnostics": "Example, Anna"}]}


def connect(server, **keys):
    if isinstance(server, Receiver):
        return Mllp(Hl7Destination(**server.destination(**keys)))
    return Fhir(FhirDestination(**server.destination(**keys)))


def send(transport, content=VISIT, pdf=None):
    build = partial(oru, control_id="1f") if isinstance(transport, Mllp) else transaction
    with closing(transport):
        transport.open([])
        return transport.send(None, build(content, Advice(), transport.destination, pdf=pdf))


@pytest.mark.parametrize(
    ("answer", "fate"),
    [
        (lambda m: [ack(m)], Fate.STORED),
        (lambda m: [ack(m, "CA")], Fate.STORED),
        (lambda m: [bytes([byte]) for byte in ack(m)], Fate.STORED),
        (lambda m: [ack(m, error="NTE|1||Müller").replace(b"\r", b"\r\n")], Fate.STORED),
        (lambda m: [ack(m, "AE", "another") + ack(m)], Fate.STORED),
        (lambda m: [ack(m, "AA", "another")], Fate.UNKNOWN),
        (lambda m: [ack(m, "OK")], Fate.UNKNOWN),
        (lambda m: [ack(m)[:-9]], Fate.UNKNOWN),
        (lambda m: [b"\x0b" + m + b"\x1c\r"], Fate.UNKNOWN),
        (lambda m: [b"\x0bMSH\x1c\r\x0bMSH||||||\rMSA\x1c\rHTTP/1.1 400 Bad Request"], Fate.UNKNOWN),
        (lambda m: [], Fate.UNKNOWN),
        (lambda m: [ack(m, "AR")], Fate.BUSY),
        (lambda m: [ack(m, "CE")], Fate.BUSY),
        (lambda m: [ack(m, "AR", error="ERR|||203^Unsupported version id^HL70357|E")], Fate.REFUSED),
        (lambda m: [ack(m, "AE", error="ERR|||Example^Anna|E||||Example is unknown")], Fate.REFUSED),
        (lambda m: [ack(m, "CR")], Fate.REFUSED),
    ],
)
def test_only_an_accepting_ack_for_that_message_is_delivery(running, answer, fate):
    said = send(connect(running(Receiver(answer))))
    assert said.fate is fate
    assert "Example" not in said.cause


def test_a_receiver_that_never_answers_is_left(running, monkeypatch):
    monkeypatch.setattr(mllp, "ANSWER_SECONDS", 0.2)
    over = threading.Event()
    said = send(connect(running(Receiver(lambda message: over.wait(60) and []))))
    over.set()
    assert said.fate is Fate.UNKNOWN


@pytest.mark.parametrize(
    ("status", "body", "fate"),
    [
        (200, {"type": "transaction-response", "entry": [{"response": {"status": "201"}}]}, Fate.UNKNOWN),
        (200, {"type": "transaction-response", "entry": [{"response": {"status": "400"}}] * 3}, Fate.UNKNOWN),
        (200, b"<title>Log in", Fate.UNKNOWN),
        (None, b"", Fate.UNKNOWN),
        (502, b"Bad gateway", Fate.UNKNOWN),
        (503, b"", Fate.BUSY),
        (429, b"[]", Fate.BUSY),
        (403, NAMING, Fate.BUSY),
        (400, NAMING, Fate.REFUSED),
        (412, NAMING, Fate.REFUSED),
    ],
)
def test_what_a_fhir_server_answers(running, status, body, fate):
    said = send(connect(running(FhirServer(lambda request: (status, body)))))
    assert said.fate is fate
    assert "Example" not in said.cause


@pytest.mark.parametrize("answer", [(307, b""), (401, NAMING), (404, b"")])
def test_what_is_no_fhir_server_is_never_delivery(running, answer):
    server = running(FhirServer(lambda request: answer))
    for attempt in (send, Fhir.probe):
        with pytest.raises(PeerError, match="check url"), closing(connect(server)) as transport:
            attempt(transport)
    assert all(request.path.startswith("/fhir") for request in server.received)


def test_an_unknown_patient_fails_alone(running):
    server = running(FhirServer(lambda request: (404, NAMING) if request.body else (200, SEARCHED)))
    assert send(connect(server)).fate is Fate.REFUSED


def test_a_token_is_kept_until_the_server_drops_it(running):
    tokens = []

    def answer(request):
        if request.path == "/token":
            if request.headers["Authorization"] != f"Basic {base64.b64encode(b'node:s%3A%2B').decode()}":
                return 401, {"error": "invalid_client"}
            assert request.body == b"grant_type=client_credentials&scope=system%2F%2A.write"
            tokens.append(f"t{len(server.received)}")
            return 200, {"access_token": tokens[-1], "token_type": "bearer", "expires_in": "3600"}
        valid = request.headers["Authorization"].removeprefix("Bearer ") in tokens
        return (200, stored(request.body)) if valid else (401, b"")

    server = running(FhirServer(answer))
    client = {"token_url": f"{server.url}/token", "client_id": "node", "scope": "system/*.write"}
    transport = connect(server, oauth=client | {"client_secret": "s:+"})
    assert [send(transport).fate, send(transport).fate, len(tokens)] == [Fate.STORED, Fate.STORED, 1]
    tokens.clear()
    assert send(transport).fate is Fate.STORED
    with pytest.raises(PeerError, match=r"gave no token \(HTTP 401\)"):
        send(connect(server, oauth=client | {"client_secret": "wrong"}))


@pytest.mark.parametrize("kind", [Receiver, FhirServer])
def test_tls_checks_the_server_and_carries_a_large_message(running, tmp_path, kind):
    files = certificate(tmp_path, "ehr")
    server = running(kind(tls=files))
    with pytest.raises(PeerError):
        send(connect(server, tls={}))
    assert not server.received
    assert send(connect(server, tls={"ca": files["certificate"]}), pdf=bytes(2**21)).fate is Fate.STORED


@pytest.mark.parametrize("kind", [Receiver, FhirServer])
def test_a_patient_without_an_id_is_not_sent(running, kind):
    server = running(kind())
    said = send(
        connect(server), visit(case(1, Eye.LEFT, Outcome.NO_GLAUCOMA, replace(HEADER, patient_id="")))
    )
    assert (said.fate, server.received) == (Fate.REFUSED, [])
    assert "patients correct" in said.cause


def test_a_probe_notices_a_receiver_that_turns_the_node_away(running, monkeypatch):
    monkeypatch.setattr(mllp, "REFUSAL_SECONDS", 60)
    receiver = running(Receiver())
    receiver.server.verify_request = lambda *_: False
    with pytest.raises(PeerError, match="hangs up"):
        connect(receiver).probe()


def test_a_probe_files_nothing(running):
    receiver, server = running(Receiver()), running(FhirServer(lambda request: (200, SEARCHED)))
    connect(receiver).probe()
    with closing(connect(server, authorization="Bearer t")) as transport:
        transport.probe()
    assert receiver.received == []
    assert [(one.command, one.headers["Authorization"]) for one in server.received] == [("GET", "Bearer t")]
    with pytest.raises(PeerError, match="cannot be reached"):
        connect(receiver, port=free_port()).probe()
