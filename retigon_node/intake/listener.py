"""The DICOM listener: who gets in, and C-STORE."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakSet

from pynetdicom import Association, build_context, evt
from pynetdicom.presentation import PresentationContext
from pynetdicom.sop_class import Verification

from retigon_node.dicom.header import RESULT_CLASSES, STORAGE_CLASSES
from retigon_node.dicom.internals import HARDEN, StoreHandler, abort, fault_of, take_objects
from retigon_node.dicom.network import (
    TRANSFER_SYNTAXES,
    application_entity,
    caller_of,
    log_contexts,
    name_of,
    unpadded,
)
from retigon_node.errors import ConfigError
from retigon_node.intake.accept import Origin, Refusal, receive
from retigon_node.intake.senders import entry_for, host_matches, refuse
from retigon_node.intake.server import MAX_ASSOCIATIONS, Server
from retigon_node.log import log
from retigon_node.settings import Settings
from retigon_node.settings.intake import Sender
from retigon_node.store.database import Store
from retigon_node.text import one_line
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


def storing(store: Store, settings: Settings, origin: Origin) -> StoreHandler:
    """Accepts each C-STORE, and says how to answer it."""

    def handle(data: bytes) -> tuple[int, str]:
        answer = receive(store, settings, data, origin)
        status, comment = (answer.status, answer.comment) if isinstance(answer, Refusal) else (0, "")
        log.debug("answered", peer=origin.sender, bytes=len(data), status=f"{status:04X}")
        return status, comment

    return handle


def _storage_contexts(offers: Sequence[PresentationContext]) -> list[PresentationContext]:
    """In the caller's own order of preference, so that it need neither decompress nor compress."""
    usable: dict[str, list[str]] = {}
    for offer in offers:
        if offer.abstract_syntax in (*STORAGE_CLASSES, *RESULT_CLASSES):
            syntaxes = usable.setdefault(str(offer.abstract_syntax), [])
            syntaxes += [syntax for syntax in offer.transfer_syntax if syntax in TRANSFER_SYNTAXES]
    return [build_context(sop_class, syntaxes or None) for sop_class, syntaxes in usable.items()]


class Listener:
    def __init__(
        self,
        store: Store,
        settings: Settings,
        services: Sequence[Service] = (),
        handler: StoreHandler | None = None,
    ) -> None:
        """Listen at once. `handler` takes the objects, if they are not live photographs."""
        self.store, self.settings, self.services, self.handler = store, settings, services, handler
        self._used: WeakSet[Association] = WeakSet()
        listener = settings.listener
        entity = application_entity(listener.ae_title)
        entity.maximum_associations = MAX_ASSOCIATIONS
        events = {
            evt.EVT_REQUESTED: self._admit,
            evt.EVT_ACCEPTED: lambda event: log_contexts(event.assoc, caller_of(event.assoc)),
            evt.EVT_REJECTED: self._crowded,
            evt.EVT_DIMSE_RECV: lambda event: self._used.add(event.assoc),
            evt.EVT_CONN_CLOSE: self._closed,
        }
        try:
            self.server = entity.make_server(
                (listener.host, listener.port),
                contexts=[build_context(Verification)],
                ssl_context=tls_context(listener.tls) if listener.tls else None,
                evt_handlers=[HARDEN, *events.items()],
                server_class=Server,
                refused=lambda address, cause: refuse(store, f"?@{address}", cause),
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
        log.debug("association_requested", peer=caller_of(association), called=one_line(called))
        sender = entry_for(self.settings.senders, calling, address)
        allowed = [
            service
            for service in self.services
            if any(title in ("*", calling) and host_matches(host, address) for title, host in service.callers)
        ]
        if not sender and not allowed:
            admit = f'add [[senders]] with ae_title = "{calling}" and host = "{address}"'
            self._reject(association, UNKNOWN_CALLER, f"not a listed sender: {admit}")
        elif called != own:
            self._reject(
                association, UNKNOWN_CALLED, f'it called "{called}", but listener.ae_title is "{own}"'
            )
        else:
            contexts = [
                build_context(Verification),
                *(one for service in allowed for one in service.contexts),
            ]
            if sender:
                contexts += _storage_contexts(request.presentation_context_definition_list)
                self._take_objects(association, sender)
            association.acceptor.supported_contexts = contexts
            for service in allowed:
                for kind, handler in service.handlers:
                    association.bind(kind, handler)

    def _reject(self, association: Association, code: tuple[int, int, int], reason: str) -> None:
        refuse(self.store, caller_of(association), reason)
        association.acse.send_reject(*code)
        association.kill()

    def _take_objects(self, association: Association, sender: Sender) -> None:
        origin = Origin(caller_of(association), character_set=sender.character_set)
        handler = self.handler or storing(self.store, self.settings, origin)

        def handle(data: bytes) -> tuple[int, str]:
            self._used.add(association)
            return handler(data)

        take_objects(association, handle)

    def _crowded(self, event: evt.Event) -> None:
        """The one rejection that pynetdicom makes by itself."""
        refuse(
            self.store,
            caller_of(event.assoc),
            f"{MAX_ASSOCIATIONS} associations are open, which is the limit",
        )

    def _closed(self, event: evt.Event) -> None:
        association = event.assoc
        log.debug("association_ended", peer=caller_of(association))
        if fault := fault_of(association):
            refuse(self.store, caller_of(association), f"the association was aborted: {fault}")
        elif association.rejected_contexts and association not in self._used:
            # Senders offer many classes that they never use, so only one that then sent nothing was refused.
            names = list(
                dict.fromkeys(name_of(context.abstract_syntax) for context in association.rejected_contexts)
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
                abort(association)
