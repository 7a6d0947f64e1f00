"""`retigon check`: tries each thing that a node depends on."""

import shutil
import socket
import subprocess
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from pydicom import uid
from pynetdicom import build_context
from pynetdicom.sop_class import StorageCommitmentPushModel, Verification

from retigon_node.delivery.dimse import offers
from retigon_node.delivery.transports import transport_for
from retigon_node.dicom.network import associate
from retigon_node.errors import ConfigError, DeviceError, PeerError, RetigonError
from retigon_node.log import describe
from retigon_node.model.device import idle_gpu
from retigon_node.records import Kind
from retigon_node.services.running import processes
from retigon_node.settings import Settings
from retigon_node.settings.destinations import Destination, DimseDestination, Hl7Destination, Record
from retigon_node.settings.intake import Listener
from retigon_node.settings.web import Oidc, Web
from retigon_node.store import health
from retigon_node.store.database import open_store
from retigon_node.store.files import Files
from retigon_node.tls import tls_context

OBJECTS = {
    Kind.SR: (uid.ComprehensiveSRStorage, uid.ExplicitVRLittleEndian),
    Kind.ENHANCED_SR: (uid.EnhancedSRStorage, uid.ExplicitVRLittleEndian),
    Kind.SR_3D: (uid.Comprehensive3DSRStorage, uid.ExplicitVRLittleEndian),
    Kind.IMAGE: (uid.SecondaryCaptureImageStorage, uid.JPEGBaseline8Bit),
    Kind.PDF: (uid.EncapsulatedPDFStorage, uid.ExplicitVRLittleEndian),
    Kind.REJECTION: (uid.KeyObjectSelectionDocumentStorage, uid.ExplicitVRLittleEndian),
    Kind.ORIGINAL: (uid.OphthalmicPhotography8BitImageStorage, uid.JPEGBaseline8Bit),
}
SCRIPTS = {"en": "Latin", "ru": "Cyrillic", "ar": "Arabic", "he": "Hebrew", "hi": "Devanagari", "th": "Thai"}
SCRIPTS |= {"zh-cn": "Chinese", "ja": "Japanese", "ko": "Korean"}


Probe = Callable[[], str]
"""Says what it found, or raises the cause."""


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str


def _disk(settings: Settings) -> str:
    files = Files(settings.data_dir, reserve=settings.reserve_mb * 2**20)
    files.prepare()
    files.require_room(0)
    files.remove(files.put("results", b"").path)
    return f"{settings.data_dir}: writable, {files.free() >> 20} MB free"


def _database(settings: Settings) -> str:
    with closing(open_store(settings, create=True)) as store, store.write() as db:
        health.pause_delivery(db, paused=health.identity(db).delivery_paused)  # A standby refuses this.
        return f"{store.url.get_backend_name()}, format {store.revision()}"


def _model(settings: Settings) -> str:
    from retigon_node.model.bundle import load_bundle
    from retigon_node.model.pipeline import Model
    from retigon_node.model.runtime import open_runtime
    from retigon_node.sample import sample_photo

    runtime, said = open_runtime(settings.model.device, settings.bundles, float32=settings.model.float32), []
    for folder in settings.bundles:
        [finding] = Model(load_bundle(folder), runtime).examine([sample_photo()])
        if finding.probability is None:
            raise RetigonError(f"{finding.model} could not grade the sample photograph: {finding.reason}")
        said.append(finding.model)
    graded = f"{', '.join(said)} graded the sample photograph on {runtime.device}"
    if concerns := list(filter(None, (*runtime.concerns, idle_gpu(settings.model.device)))):
        raise DeviceError(f"{graded}. {' '.join(concerns)}")
    return graded


def _port(settings: Settings, role: str, section: Listener | Web) -> str:
    if section.tls:
        tls_context(section.tls)
    try:
        socket.create_server(
            (section.host, section.port), family=socket.getaddrinfo(section.host, None)[0][0]
        ).close()
    except OSError as error:
        with closing(open_store(settings)) as store, store.read() as db:
            if not any(process.role == role for process in processes(db)):
                raise ConfigError.cannot_listen(role, section.host, section.port, error) from error
        return f"{section.host}:{section.port} is in use, and this node is running"
    return f"{section.host}:{section.port} is free"


def _login_provider(oidc: Oidc) -> str:
    from retigon_node.accounts.oidc import Provider

    Provider(oidc, redirect_uri="").probe()
    return f"{oidc.issuer} answers with its keys; only a login tries client_id and client_secret"


def _senders(settings: Settings) -> str:
    if not settings.senders:
        raise ConfigError("none is listed, so every camera would be refused: add a [[senders]] block")
    for host in {sender.host for sender in settings.senders if "/" not in sender.host}:
        try:
            socket.getaddrinfo(host, None)
        except OSError as error:
            raise ConfigError(f"{host} cannot be looked up ({error.strerror})") from error
    return f"{len(settings.senders)} listed"


def _peer(settings: Settings, destination: Destination) -> str:
    if isinstance(destination, DimseDestination):
        return _negotiate(settings, destination)
    with closing(transport_for(settings, destination)) as transport:
        transport.probe()
    if isinstance(destination, Hl7Destination):
        return f"{destination.host}:{destination.port} accepts a connection; no message was sent"
    return f"{destination.url} answers"


def _negotiate(settings: Settings, destination: DimseDestination) -> str:
    """More than a courier's probe: an association also tells which objects the archive would take."""
    wanted = {kind.value: OBJECTS[kind] for kind in sorted(destination.kinds)}
    if destination.commitment:
        wanted["commitment"] = (StorageCommitmentPushModel, uid.ImplicitVRLittleEndian)
    contexts = [build_context(*pair) for stored in wanted.values() for pair in offers(*stored)]
    association = associate(settings.listener.ae_title, destination, [build_context(Verification), *contexts])
    try:
        accepted = {context.abstract_syntax for context in association.accepted_contexts}
        echoed = Verification in accepted and association.send_c_echo().get("Status") == 0
    finally:
        association.release()
    if refused := [
        f"{name} ({sop_class.name})" for name, (sop_class, _) in wanted.items() if sop_class not in accepted
    ]:
        raise PeerError(
            f"it does not accept {', '.join(refused)}: enable that there, or change send or sr_class"
        )
    return f"{'answers' if echoed else 'does not answer'} C-ECHO; accepts {', '.join(wanted)}"


def _pdf() -> str:
    from retigon_node.reports.summary import render_pdf

    try:
        render_pdf("<p>test")
    except OSError as error:
        raise ConfigError(
            "Pango is missing. On Debian: apt install libpangoft2-1.0-0 libharfbuzz-subset0"
        ) from error
    if not shutil.which("fc-list"):
        raise ConfigError("fontconfig is missing. On Debian: apt install fontconfig")
    has_font = {name: subprocess.check_output(["fc-list", f":lang={code}"]) for code, name in SCRIPTS.items()}
    if missing := [name for name, fonts in has_font.items() if not fonts]:
        raise ConfigError(
            f"no font for {', '.join(missing)} names. On Debian: apt install fonts-noto-core fonts-noto-cjk"
        )
    return f"fonts for {', '.join(SCRIPTS.values())}"


def probes(settings: Settings) -> dict[str, Probe]:
    """For each thing that this node depends on, by name."""
    attaches_pdf = any(isinstance(to, Record) and to.pdf for to in settings.destinations)
    return {
        "disk": partial(_disk, settings),
        "database": partial(_database, settings),
        "model": partial(_model, settings),
        "listener": partial(_port, settings, "listener", settings.listener),
        "web": partial(_port, settings, "web", settings.web),
        **({"login provider": partial(_login_provider, settings.web.oidc)} if settings.web.oidc else {}),
        "senders": partial(_senders, settings),
        **{f"destination {to.name}": partial(_peer, settings, to) for to in settings.destinations},
        **({"pdf": _pdf} if attaches_pdf or settings.routes(Kind.PDF) else {}),
    }


def attempt(name: str, probe: Probe) -> Check:
    try:
        return Check(name, True, probe())
    except (RetigonError, OSError) as error:
        return Check(name, False, describe(error))


def run_checks(settings: Settings) -> Iterator[Check]:
    """Each is tried whatever became of the others. Nothing is filed at any destination."""
    return (attempt(name, probe) for name, probe in probes(settings).items())
