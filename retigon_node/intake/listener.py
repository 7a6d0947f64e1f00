"""The DICOM listener: who gets in, and C-STORE."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakSet

from pydicom import Dataset
from pydicom.uid import UID
from pynetdicom import Association, build_context, evt
from pynetdicom.presentation import PresentationContext
from pynetdicom.sop_class import Verification

from retigon_node.dicom.build import item
from retigon_node.dicom.header import RESULT_CLASSES, STORAGE_CLASSES
from retigon_node.dicom.network import HARDEN, TRANSFER_SYNTAXES, application_entity, caller_of, unpadded
from retigon_node.errors import ConfigError
from retigon_node.headers import TOO_LARGE
from retigon_node.intake.accept import Origin, Receipt, receive
from retigon_node.intake.senders import host_matches, refuse
from retigon_node.intake.server import MAX_ASSOCIATIONS, Server
from retigon_node.settings import Settings
from retigon_node.store.database import Store
from retigon_node.tls import tls_context

UNKNOWN_CALLER, UNKNOWN_CALLED = (1, 1, 3), (1, 1, 7)
DRAIN_SECONDS = 5


@dataclass(frozen=True)
class Service:
    """What one kind of caller may use. Handlers are bound per association, so no other can reach them."""

    callers: Sequence[tuple[str, str]]
    """AE title and host."""
    contexts: Sequence[PresentationContext]
    handlers: Sequence[tuple[Any, Callable[..., Any]]]


def store_status(store: Store, settings: Settings, event: evt.Event, origin: Origin) -> Dataset:
    """Accept a C-STORE, and answer it."""
    answer = receive(store, settings, event.encoded_dataset(), origin)
    return (
        item(Status=0)
        if isinstance(answer, Receipt)
        else item(Status=answer.status, ErrorComment=answer.comment)
    )


def _as_offered(context: PresentationContext, offers: Sequence[PresentationContext]) -> PresentationContext:
    """In the caller's own order of preference, so that it need neither decompress nor compress."""
    offered = [
        s
        for offer in offers
        if offer.abstract_syntax == context.abstract_syntax
        for s in offer.transfer_syntax
    ]
    assert context.abstract_syntax
    usable = [syntax for syntax in offered if syntax in context.transfer_syntax] or context.transfer_syntax
    ordered = build_context(context.abstract_syntax, [*usable])
    ordered.scu_role, ordered.scp_role = context.scu_role, context.scp_role
    return ordered


class Listener:
    def __init__(
        self, store: Store, settings: Settings, services: Sequence[Service] = (), origin: Origin | None = None
    ) -> None:
        self.store, self.settings, self.origin = store, settings, origin or Origin("")
        storage = Service(
            [(sender.ae_title, sender.host) for sender in settings.senders],
            [
                build_context(sop_class, list(TRANSFER_SYNTAXES))
                for sop_class in (*STORAGE_CLASSES, *RESULT_CLASSES)
            ],
            [(evt.EVT_C_STORE, self._store)],
        )
        self.services = [storage, *services]
        self._used: WeakSet[Association] = WeakSet()
        listener = settings.listener
        entity = application_entity(listener.ae_title)
        entity.maximum_associations = MAX_ASSOCIATIONS
        events = {
            evt.EVT_REQUESTED: self._admit,
            evt.EVT_DIMSE_RECV: self._note_use,
            evt.EVT_CONN_CLOSE: self._closed,
        }
        try:
            self.server = entity.make_server(
                (listener.host, listener.port),
                contexts=[build_context(Verification)],
                ssl_context=tls_context(listener.tls) if listener.tls else None,
                evt_handlers=[HARDEN, *events.items()],
                server_class=Server,
                handshake_failed=lambda address, cause: refuse(
                    store, f"?@{address}", f"the TLS handshake failed ({cause}): see listener.tls"
                ),
            )
        except OSError as error:
            raise ConfigError.cannot_listen("listener", listener.host, listener.port, error) from error
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def _admit(self, event: evt.Event) -> None:
        association = event.assoc
        request, address = association.requestor.primitive, association.requestor.address
        assert request
        # pynetdicom swallows this handler's errors and goes on, so the services are bound last.
        calling, called, own = (
            unpadded(request.calling_ae_title),
            unpadded(request.called_ae_title),
            self.settings.listener.ae_title,
        )
        allowed = [
            service
            for service in self.services
            if any(title in ("*", calling) and host_matches(host, address) for title, host in service.callers)
        ]
        if not allowed:
            admit = f'add [[senders]] with ae_title = "{calling}" and host = "{address}"'
            self._reject(association, UNKNOWN_CALLER, f"not a listed sender: {admit}")
        elif called != own:
            self._reject(
                association, UNKNOWN_CALLED, f'it called "{called}", but listener.ae_title is "{own}"'
            )
        else:
            offers = request.presentation_context_definition_list
            contexts = [_as_offered(context, offers) for service in allowed for context in service.contexts]
            association.acceptor.supported_contexts = [build_context(Verification), *contexts]
            for service in allowed:
                for kind, handler in service.handlers:
                    association.bind(kind, handler)

    def _reject(self, association: Association, code: tuple[int, int, int], reason: str) -> None:
        refuse(self.store, caller_of(association), reason)
        association.acse.send_reject(*code)
        association.kill()

    def _store(self, event: evt.Event) -> Dataset:
        return store_status(
            self.store, self.settings, event, replace(self.origin, sender=caller_of(event.assoc))
        )

    def _note_use(self, event: evt.Event) -> None:
        self._used.add(event.assoc)

    def _closed(self, event: evt.Event) -> None:
        association = event.assoc
        if getattr(association.dul.socket, "overflowed", False):
            refuse(self.store, caller_of(association), TOO_LARGE)
        elif association.rejected_contexts and association not in self._used:
            # Senders offer many classes that they never use, so only one that then sent nothing was refused.
            names = list(
                dict.fromkeys(
                    UID(context.abstract_syntax or "").name for context in association.rejected_contexts
                )
            )
            advice = (
                "the worklist needs worklist = true"
                if "Procedure Step" in names[0]
                else "send photographs in a class and syntax of the conformance statement"
            )
            refuse(
                self.store,
                caller_of(association),
                f"it offered {', '.join(names[:3])}, which was not accepted: {advice}",
            )

    def close(self) -> None:
        """Associations get a moment to finish. What was not acknowledged is still the sender's."""
        self.server.shutdown()
        deadline = time.monotonic() + DRAIN_SECONDS
        for association in self.server.active_associations:
            association.join(max(0, deadline - time.monotonic()))
            if association.is_established:
                association.abort()
