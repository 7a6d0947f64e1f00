"""Delivery by C-STORE, on an association that stays open while there is work."""

from collections.abc import Sequence
from pathlib import Path

from pydicom import Dataset
from pydicom.uid import UID
from pynetdicom import Association, build_context

from retigon_node.delivery.transport import Answer, Fate, answer_to
from retigon_node.dicom.network import NATIVE, associate
from retigon_node.dicom.parse import parse
from retigon_node.records import Kind
from retigon_node.settings.destinations import Destination
from retigon_node.store.outbox import Parcel


def offers(sop_class: str, syntax: str) -> set[tuple[str, str]]:
    """As stored, or uncompressed, which every archive must take."""
    return {(sop_class, offered) for offered in (syntax, *NATIVE)}


def _uncompressed(data: bytes) -> Dataset:
    dataset = parse(data)
    if dataset.file_meta.TransferSyntaxUID.is_compressed:
        dataset.decompress(generate_instance_uid=False, decoding_plugin="pillow")
    return dataset


class CStore:
    def __init__(self, title: str, destination: Destination, root: Path) -> None:
        self.title, self.destination, self.root = title, destination, root
        self.association: Association | None = None
        self.offered: set[tuple[str, str]] = set()

    def open(self, parcels: Sequence[Parcel]) -> None:
        needed = {pair for p in parcels for pair in offers(p.reference.sop_class_uid, p.transfer_syntax)}
        if self.association and self.association.is_established and needed <= self.offered:
            return
        self.close()
        self.offered = needed | self.offered if len(self.offered) < 64 else needed
        self.association = associate(
            self.title, self.destination, [build_context(*pair) for pair in sorted(self.offered)]
        )

    def send(self, parcel: Parcel, data: bytes) -> Answer:
        assert self.association
        sop_class, syntax = UID(parcel.reference.sop_class_uid), UID(parcel.transfer_syntax)
        accepted = {
            c.transfer_syntax[0] for c in self.association.accepted_contexts if c.abstract_syntax == sop_class
        }
        # A camera's pixels are never decoded here: they go on unchanged, or not at all.
        convertible = parcel.kind is not Kind.ORIGINAL or syntax in NATIVE
        if syntax not in accepted and not (convertible and accepted & set(NATIVE)):
            return Answer(Fate.REFUSED, f"it does not accept {sop_class.name} in {syntax.name}")
        content = self.root / parcel.file.path if syntax in accepted else _uncompressed(data)
        try:
            status = self.association.send_c_store(content)
        except RuntimeError:  # The peer closed the association since the last object.
            return Answer(Fate.BUSY, "the association was closed")
        if "Status" not in status:
            self.association.abort()
            return Answer(Fate.UNKNOWN, "it aborted or did not answer")
        return answer_to(status.Status)

    def close(self) -> None:
        if self.association:
            self.association.release()
        self.association = None
