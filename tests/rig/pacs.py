"""A PACS that does as it is told: it can be off, refuse, abort or hang."""

import socket

from pydicom import uid
from pynetdicom import AE, AllStoragePresentationContexts, evt
from pynetdicom.sop_class import StorageCommitmentPushModel, Verification

from tests.rig.basics import LOOPBACK, free_port
from tests.rig.photographs import predecessors_of, read

NATIVE = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]


def no_delay(event):
    event.assoc.dul.socket.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


class Pacs:
    def __init__(self, *, without=(), syntaxes=(uid.JPEGBaseline8Bit, *NATIVE)):
        self.port, self.entity = free_port(), AE("PACS")
        self.entity.maximum_associations = 100
        classes = [context.abstract_syntax for context in AllStoragePresentationContexts]
        for sop_class in {*classes, Verification, StorageCommitmentPushModel} - set(without):
            self.entity.add_supported_context(sop_class, list(syntaxes))
        self.answer = lambda event: 0
        self.offered, self.stored, self.commitment_requests = [], [], []

    def destination(self, **more):
        return {"name": "pacs", "ae_title": "PACS", "host": LOOPBACK, "port": self.port} | more

    def start(self):
        handlers = [
            (evt.EVT_C_STORE, self._store),
            (evt.EVT_N_ACTION, self._asked),
            (evt.EVT_CONN_OPEN, no_delay),
        ]
        self.server = self.entity.start_server((LOOPBACK, self.port), block=False, evt_handlers=handlers)
        self.server.service_actions = lambda: None  # It would collect the whole test run's garbage.
        return self

    def stop(self):
        if server := vars(self).pop("server", None):
            server.socket.shutdown(socket.SHUT_RDWR)  # Or it would notice only after half a second.
            server.shutdown()
        self.entity.shutdown()

    def _store(self, event):
        self.offered.append(data := event.encoded_dataset())
        if (status := self.answer(event)) in (0, 0xB000):
            self.stored.append(data)
        return status

    def _asked(self, event):
        self.commitment_requests.append(event.action_information)
        return 0, None

    def objects(self, modality=None):
        return [found for found in map(read, self.stored) if modality in (None, found.Modality)]


def standing(objects):
    """Those that no other replaces, each once."""
    cited = {name for one in objects for name in predecessors_of(one)}
    return list({one.SOPInstanceUID: one for one in objects if one.SOPInstanceUID not in cited}.values())
