"""`retigon demo`: a camera, a node, a PACS and a health record, all on loopback."""

import io
import queue
import secrets
import socket
import socketserver
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from datetime import datetime, timedelta
from pathlib import Path

import hl7
from PIL import ImageFilter
from pydicom import Dataset, uid
from pydicom.encaps import get_frame
from pynetdicom import AllStoragePresentationContexts, build_context, evt

from retigon_node.accounts.users import add_user
from retigon_node.cli.output import console, print_table, say
from retigon_node.daemon.roles import Role
from retigon_node.daemon.supervisor import serve
from retigon_node.delivery.mllp import END, START
from retigon_node.dicom.network import NATIVE, application_entity, associate
from retigon_node.dicom.parse import parse
from retigon_node.errors import PeerError, RetigonError
from retigon_node.images import open_image
from retigon_node.log import configure_logging
from retigon_node.sample import as_camera_sends, sample_jpeg
from retigon_node.settings import Settings
from retigon_node.settings.destinations import DimseDestination
from retigon_node.store.database import open_store

LOOPBACK = "127.0.0.1"
PATIENCE_SECONDS = 600


def _free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])


def _days_ago(days: int) -> str:
    """A DICOM date that the programme page, which opens on the last 30 days, will count."""
    return f"{datetime.now().astimezone() - timedelta(days):%Y%m%d}"


def _blurred(jpeg: bytes) -> bytes:
    spoiled = io.BytesIO()
    open_image(jpeg).filter(ImageFilter.GaussianBlur(14)).save(spoiled, "JPEG", quality=90)
    return spoiled.getvalue()


def _lines(content: Dataset) -> Iterator[tuple[str, str]]:
    """The findings in a report's content tree. Its summary has the numbers."""
    for entry in content.get("ContentSequence", ()):
        name = entry.ConceptNameCodeSequence[0].CodeMeaning if "ConceptNameCodeSequence" in entry else ""
        if entry.ValueType == "CODE" and entry.RelationshipType == "CONTAINS" and name != "Finding":
            yield name, entry.ConceptCodeSequence[0].CodeMeaning
        elif entry.ValueType == "TEXT" and name in ("Algorithm Version", "Summary", "Notice"):
            yield name, entry.TextValue
        yield from _lines(entry)


def _health_record(stack: ExitStack, filed: queue.Queue[str]) -> int:
    """Starts an HL7 receiver that accepts every message, and returns its port."""

    class Receiver(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            frame = b""
            while END not in frame and (more := self.request.recv(2**16)):
                frame += more
            if END in frame:
                message = hl7.parse(frame.strip(START + END + b"\r"))
                self.request.sendall(START + str(message.create_ack()).encode() + END + b"\r")
                filed.put(str(message))

    server = stack.enter_context(socketserver.TCPServer((LOOPBACK, 0), Receiver))
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    stack.callback(server.shutdown)
    return server.server_address[1]


class Demo:
    """A running node with a PACS and a health record, until `stack` closes."""

    def __init__(self, stack: ExitStack) -> None:
        self.filed: queue.Queue[str] = queue.Queue()
        self.archived: queue.Queue[bytes] = queue.Queue()
        pacs = application_entity("PACS")
        for context in AllStoragePresentationContexts:
            pacs.add_supported_context(str(context.abstract_syntax), [uid.JPEGBaseline8Bit, *NATIVE])
        server = pacs.start_server(
            (LOOPBACK, 0), block=False, evt_handlers=[(evt.EVT_C_STORE, self._archive)]
        )
        assert server
        stack.callback(pacs.shutdown)
        self.settings = Settings.model_validate(
            {
                "data_dir": stack.enter_context(tempfile.TemporaryDirectory()),
                "reserve_mb": 0,
                "pdf_quiet_seconds": 0,
                "log_level": "error",
                "listener": {"port": _free_port()},
                "web": {"port": _free_port()},
                "model": {"workers": 1},
                "senders": [{"ae_title": "CAMERA", "host": LOOPBACK}],
                "destinations": [
                    {"name": "pacs", "ae_title": "PACS", "host": LOOPBACK, "port": server.server_address[1]},
                    {
                        "name": "ehr",
                        "protocol": "hl7",
                        "host": LOOPBACK,
                        "port": _health_record(stack, self.filed),
                    },
                ],
            }
        )
        self.stop = threading.Event()
        self.node: Future[None] = stack.enter_context(ThreadPoolExecutor(1)).submit(
            serve, self.settings, list(Role), self.stop
        )
        stack.callback(self.stop.set)

    def _archive(self, event: evt.Event) -> int:
        self.archived.put(event.encoded_dataset())
        return 0

    def _patiently(self) -> Iterator[None]:
        """A turn every tenth of a second. Raises if the node stops, or if patience runs out."""
        for _ in range(PATIENCE_SECONDS * 10):
            yield
            if self.stop.wait(0.1) or self.node.done():
                self.node.result()
                break
        raise RetigonError("The demo's node did not answer.")

    def await_pages(self) -> None:
        for _ in self._patiently():
            with suppress(OSError), socket.create_connection((LOOPBACK, self.settings.web.port)):
                return

    def message(self) -> str:
        """The first that reaches the health record."""
        for _ in self._patiently():
            if not self.filed.empty():
                break
        return self.filed.get()

    def photograph(self, dataset: Dataset) -> dict[str, bytes]:
        """Send it as a camera would, and return what reaches the PACS, by modality."""
        node = DimseDestination(
            name="node", ae_title="RETIGON", host=LOOPBACK, port=self.settings.listener.port
        )
        for _ in self._patiently():
            with suppress(PeerError):
                association = associate(
                    "CAMERA", node, [build_context(dataset.SOPClassUID, uid.JPEGBaseline8Bit)]
                )
                break
        status = association.send_c_store(dataset).get("Status")
        association.release()
        if status != 0:
            raise RetigonError("The demo's node did not store the photograph.")
        for _ in self._patiently():
            if self.archived.qsize() == 2:
                break
        return {parse(data).Modality: data for data in (self.archived.get(), self.archived.get())}


def run_demo(out: Path, *, stay: bool) -> None:
    """Leaves what came back in `out`. With `stay`, then offers the review page until Enter is pressed."""
    configure_logging("demo", "text", "error")
    out.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        demo = Demo(stack)
        say(
            "CAMERA sends a photograph of a healthy left eye by C-STORE "
            f"to RETIGON at {LOOPBACK}:{demo.settings.listener.port}."
        )
        with console(stderr=True).status("Starting the node, and grading."):
            source = as_camera_sends(sample_jpeg(), StudyDate=_days_ago(7))
            received = demo.photograph(source)
        report = parse(received["SR"])
        say(f"\nThe PACS received this Structured Report, in study {report.StudyInstanceUID}:\n", "bold")
        print_table((), _lines(report))
        message = demo.message()
        say("\nThe health record received this HL7 message:\n", "bold")
        for segment in message.splitlines():
            say(segment)
        (out / "message.hl7").write_bytes(message.encode())
        (out / "report.dcm").write_bytes(received["SR"])
        (out / "picture.dcm").write_bytes(received["OT"])
        (out / "picture.jpg").write_bytes(get_frame(parse(received["OT"]).PixelData, 0))
        say(f"\nReport:  {(out / 'report.dcm').resolve()}\nPicture: {(out / 'picture.jpg').resolve()}")
        say(f"Message: {(out / 'message.hl7').resolve()}")
        if stay:
            _offer_the_page(demo, source)


def _offer_the_page(demo: Demo, first: Dataset) -> None:
    demo.photograph(
        as_camera_sends(_blurred(sample_jpeg()), StudyDate=_days_ago(0), PatientID=first.PatientID)
    )
    password = secrets.token_urlsafe(12)
    with closing(open_store(demo.settings)) as store:
        add_user(store, "demo", "demo", "Demo, Reviewer", password, reviewer=True, administrator=True)
    demo.await_pages()
    say(f"\nA blurred photograph is waiting for review at {demo.settings.web.url}", "bold")
    say(f"Log in as demo with the password {password} (for this run only). Press Enter to stop.")
    with suppress(EOFError, KeyboardInterrupt):
        input()
