"""Delivery by C-STORE, on an association that stays open while there is work."""

import re
from collections.abc import Sequence

from pydicom.uid import UID, ImplicitVRLittleEndian
from pynetdicom import Association, build_context
from pynetdicom.sop_class import Verification

from retigon_node.delivery.transport import Answer, Fate, answer_to
from retigon_node.dicom.convert import uncompressed
from retigon_node.dicom.internals import store
from retigon_node.dicom.network import NATIVE, associate, log_contexts
from retigon_node.dicom.structure import without_meta
from retigon_node.errors import PeerError
from retigon_node.records import Kind
from retigon_node.settings.destinations import DimseDestination
from retigon_node.store.deliveries import Parcel

MAX_CONTEXTS = 128


def offers(sop_class: str, syntax: str) -> set[tuple[str, str]]:
    """As stored, or uncompressed, which every archive must take."""
    return {(sop_class, offered) for offered in (syntax, *NATIVE)}


def _form(parcel: Parcel) -> tuple[str, str]:
    """Its SOP class, and the transfer syntax in which it is stored."""
    return parcel.envelope["sop_class_uid"], parcel.envelope["transfer_syntax"]


def _can_be_offered(parcel: Parcel) -> bool:
    """One malformed UID would fail the negotiation for every object."""
    return all(
        len(uid) <= 64 and re.fullmatch(r"(0|[1-9][0-9]*)(\.(0|[1-9][0-9]*))+", uid) for uid in _form(parcel)
    )


class CStore:
    """The `Transport` to a destination that has an AE title."""

    def __init__(self, title: str, destination: DimseDestination) -> None:
        self.title, self.destination = title, destination
        self.association: Association | None = None
        self.offered: set[tuple[str, str]] = set()
        self.accepted: dict[tuple[str, str], int] = {}
        """Context IDs by class and syntax."""

    def probe(self) -> None:
        """C-ECHO. An archive that accepts the association but not Verification has answered too."""
        self.close()  # Some archives serve one association at a time.
        association = associate(self.title, self.destination, [build_context(Verification)])
        try:
            if association.is_established and "Status" not in association.send_c_echo():
                raise PeerError(
                    f"{self.destination.ae_title} took the association, but did not answer C-ECHO"
                )
        except RuntimeError as error:
            raise PeerError(
                f"{self.destination.ae_title} took the association, and ended it at once"
            ) from error
        finally:
            association.release()

    def open(self, parcels: Sequence[Parcel]) -> None:
        offerable = filter(_can_be_offered, parcels)
        needed = {pair for parcel in offerable for pair in offers(*_form(parcel))}
        if not needed or (self.association and self.association.is_established and needed <= self.offered):
            return
        self.close()
        self.offered = needed | self.offered if len(needed | self.offered) <= MAX_CONTEXTS else needed
        self.association = associate(
            self.title, self.destination, [build_context(*pair) for pair in sorted(self.offered)]
        )
        log_contexts(self.association, self.destination.name)
        self.accepted = {
            (str(context.abstract_syntax), context.transfer_syntax[0]): context.context_id or 0
            for context in self.association.accepted_contexts
        }

    def send(self, parcel: Parcel, data: bytes) -> Answer:
        if not _can_be_offered(parcel):
            return Answer(Fate.REFUSED, "its transfer syntax or SOP class is not a valid UID")
        sop_class, stored = _form(parcel)
        # A camera's pixels are never decoded here: they go on unchanged, or not at all.
        choices = (stored, *NATIVE) if parcel.kind is not Kind.ORIGINAL or stored in NATIVE else (stored,)
        if not (syntax := next((one for one in choices if (sop_class, one) in self.accepted), None)):
            return Answer(Fate.REFUSED, f"it does not accept {UID(sop_class).name} in {UID(stored).name}")
        if not self.association or not self.association.is_established:
            return Answer(Fate.BUSY, "the association was closed")
        if syntax == stored:
            body = without_meta(data)
        else:
            body = memoryview(uncompressed(data, implicit=syntax == ImplicitVRLittleEndian))
        if len(body) % 2:  # A deflated stream may be odd, and a fragment may not.
            body = memoryview(bytes(body) + b"\0")
        context_id = self.accepted[sop_class, syntax]
        status = store(self.association, context_id, sop_class, parcel.uid, body)
        return Answer(Fate.UNKNOWN, "it aborted or did not answer") if status is None else answer_to(status)

    def close(self) -> None:
        if self.association:
            self.association.release()
        self.association = None
