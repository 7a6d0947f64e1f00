"""Health records that answer as a test tells them to."""

import json
import socketserver
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.rig.basics import LOOPBACK


def ack(message, code="AA", control_id=None, error=""):
    control_id = control_id or message.split(b"|", 10)[9].decode()
    text = f"MSH|^~\\&|EHR||||20270102||ACK^R01^ACK|1|P|2.5.1\rMSA|{code}|{control_id}\r{error}"
    return b"\x0b" + text.encode("latin-1") + b"\x1c\r"


def stored(bundle):
    entries = [{"response": {"status": "200 OK"}} for _ in json.loads(bundle)["entry"]]
    return {"resourceType": "Bundle", "type": "transaction-response", "entry": entries}


class _Scripted:
    def __init__(self, server, answer, tls):
        self.server, self.answer, self.received = server, answer, []
        server.record, self.port = self, server.server_address[1]
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(tls["certificate"], tls["key"])
            server.socket = context.wrap_socket(server.socket, server_side=True)

    def start(self):
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def stop(self):
        self.server.shutdown()
        self.server.server_close()


class _Frames(socketserver.BaseRequestHandler):
    def handle(self):
        data = b""
        while not data.endswith(b"\x1c\r"):
            if not (more := self.request.recv(2**16)):
                return
            data += more
        self.server.record.received.append(data[1:-2])
        for piece in self.server.record.answer(data[1:-2]):
            self.request.sendall(piece)


class Receiver(_Scripted):
    """`answer` gives the pieces to send for a message, after which it hangs up."""

    def __init__(self, answer=lambda message: [ack(message)], tls=None):
        super().__init__(socketserver.ThreadingTCPServer((LOOPBACK, 0), _Frames), answer, tls)

    def destination(self, **keys):
        return {"name": "ehr", "protocol": "hl7", "host": LOOPBACK, "port": self.port} | keys


class _Requests(BaseHTTPRequestHandler):
    def do_POST(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.record.received.append(self)
        status, answer = self.server.record.answer(self)
        if status:
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(answer if isinstance(answer, bytes) else json.dumps(answer).encode())

    do_GET = do_POST

    def log_message(self, *arguments):
        pass


class FhirServer(_Scripted):
    """`answer` gives a status and a body for a request. With no status, it hangs up."""

    def __init__(self, answer=lambda request: (200, stored(request.body)), tls=None):
        super().__init__(ThreadingHTTPServer((LOOPBACK, 0), _Requests), answer, tls)
        self.url = f"{'https' if tls else 'http'}://{LOOPBACK}:{self.port}"

    def destination(self, **keys):
        return {"name": "fhir", "protocol": "fhir", "url": f"{self.url}/fhir"} | keys
