"""Associations, with a time limit on every wait and errors that name their cause."""

import socket
from collections.abc import Iterable, Sequence
from typing import Any

from pydicom import uid
from pydicom.config import IGNORE
from pynetdicom import AE, Association
from pynetdicom.presentation import PresentationContext

from retigon_node.dicom.internals import HARDEN as HARDEN
from retigon_node.dicom.internals import configure
from retigon_node.errors import PeerError
from retigon_node.log import log
from retigon_node.settings.destinations import DimseDestination
from retigon_node.text import one_line
from retigon_node.tls import tls_context

PDU_BYTES = 2**18
CONNECT_SECONDS = 10
ANSWER_SECONDS = 20
IDLE_SECONDS = 300

NATIVE = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)
TRANSFER_SYNTAXES = (
    uid.JPEGBaseline8Bit,
    uid.JPEGExtended12Bit,
    uid.JPEGLossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLSLossless,
    uid.JPEGLSNearLossless,
    uid.JPEG2000Lossless,
    uid.JPEG2000,
    uid.RLELossless,
    *NATIVE,
    uid.ExplicitVRBigEndian,
    uid.DeflatedExplicitVRLittleEndian,
)


def application_entity(title: str) -> AE:
    configure()
    entity = AE(title)
    entity.maximum_pdu_size = PDU_BYTES
    entity.connection_timeout = entity.acse_timeout = CONNECT_SECONDS
    entity.dimse_timeout = ANSWER_SECONDS
    entity.network_timeout = IDLE_SECONDS
    return entity


def _why_unreachable(destination: DimseDestination) -> str:
    """pynetdicom only logs the socket's error, so find it again."""
    try:
        with socket.create_connection((destination.host, destination.port), 2) as connection:
            if destination.tls:
                tls_context(destination.tls).wrap_socket(connection, server_hostname=destination.host).close()
    except OSError as error:
        return f"cannot be reached ({error.strerror or error})"
    return (
        "closed the connection or did not answer: check the port, and whether it expects TLS or a certificate"
    )


def associate(
    title: str,
    destination: DimseDestination,
    contexts: Iterable[PresentationContext],
    handlers: Sequence[Any] = (),
    roles: Sequence[Any] = (),
) -> Association:
    """The result is not established if the peer accepted none of the contexts."""
    peer = f"{destination.ae_title} at {destination.host}:{destination.port}"
    try:
        association = application_entity(title).associate(
            destination.host,
            destination.port,
            list(contexts),
            destination.ae_title,
            max_pdu=PDU_BYTES,
            ext_neg=list(roles),
            tls_args=(tls_context(destination.tls), destination.host) if destination.tls else None,
            evt_handlers=[HARDEN, *handlers],
        )
    except OSError as error:
        raise PeerError(f"{peer} cannot be reached ({error.strerror})") from error
    if association.is_rejected:
        reason = association.acceptor.primitive.reason_str if association.acceptor.primitive else "no reason"
        raise PeerError(f"{peer} rejected the association ({reason}): check that it knows {title}")
    if not association.is_established and not association.rejected_contexts:
        raise PeerError(f"{peer} {_why_unreachable(destination)}")
    return association


def name_of(identifier: str | None) -> str:
    """Only the standard's names are logged: any other UID is the peer's own text."""
    return name if (name := uid.UID(identifier or "", IGNORE).name) != identifier else "an unknown UID"


def log_contexts(association: Association, peer: str) -> None:
    accepted = (
        f"{name_of(c.abstract_syntax)} in {name_of(c.transfer_syntax[0])}"
        for c in association.accepted_contexts
    )
    rejected = (f"{name_of(c.abstract_syntax)} ({c.status.lower()})" for c in association.rejected_contexts)
    log.debug(
        "associated",
        peer=peer,
        max_pdu=association.dimse.maximum_pdu_size,
        accepted="; ".join(dict.fromkeys(accepted)),
        rejected="; ".join(dict.fromkeys(rejected)),
    )


def unpadded(title: str) -> str:
    return title.strip("\0 ")


def caller_of(association: Association) -> str:
    request = association.requestor.primitive
    title = one_line(unpadded(request.calling_ae_title)) if request else "?"
    return f"{title}@{association.requestor.address}"
