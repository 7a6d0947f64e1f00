"""What a courier needs of a protocol, and what a destination's status means."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from retigon_node.store.deliveries import Parcel


class Fate(Enum):
    STORED = auto()
    BUSY = auto()
    UNKNOWN = auto()
    REFUSED = auto()


@dataclass(frozen=True)
class Answer:
    fate: Fate
    cause: str = ""


def answer_to(status: int) -> Answer:
    """Only success or a warning means stored (PS3.4 B.2.3, PS3.7 annex C)."""
    if status in (0x0000, 0x0001, 0x0107, 0x0116) or status >> 12 == 0xB:
        return Answer(Fate.STORED)
    if status >> 8 == 0xA7 or status == 0x0213:
        return Answer(Fate.BUSY, f"out of resources (status {status:04X})")
    return Answer(Fate.REFUSED, f"refused with status {status:04X}")


class Transport(Protocol):
    def open(self, parcels: Sequence[Parcel]) -> None:
        """Be ready to send these, or raise `PeerError`."""

    def send(self, parcel: Parcel, data: bytes) -> Answer:
        """Raises `PeerError` only when nothing can have arrived. `BUSY` and `REFUSED` mean that too."""

    def probe(self) -> None:
        """Raise `PeerError` unless the destination answers. It files nothing."""

    def close(self) -> None: ...
