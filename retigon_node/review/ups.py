"""The worklist as a Unified Procedure Step provider: pynetdicom's events, passed on to `procedure`."""

from collections.abc import Callable, Iterator
from typing import Any, cast

from pydicom import Dataset
from pynetdicom import build_context, evt
from pynetdicom.dimse_primitives import N_GET
from pynetdicom.presentation import PresentationContext
from pynetdicom.sop_class import UnifiedProcedureStepPull, UnifiedProcedureStepQuery

from retigon_node.dicom.matching import CHARACTER_SET
from retigon_node.dicom.network import caller_of
from retigon_node.review import procedure
from retigon_node.review.procedure import Status
from retigon_node.services.acting import Acting
from retigon_node.settings import Settings
from retigon_node.store.database import Store

PENDING, CANCEL, BAD_IDENTIFIER, NO_SUCH_ACTION = 0xFF00, 0xFE00, 0xA900, 0x0123
CHANGE_STATE = 1


def contexts() -> list[PresentationContext]:
    return [build_context(UnifiedProcedureStepPull), build_context(UnifiedProcedureStepQuery)]


def _uid(event: evt.Event) -> str:
    return str(cast(N_GET, event.request).RequestedSOPInstanceUID)


class Provider:
    def __init__(self, store: Store, settings: Settings) -> None:
        self.store, self.settings = store, settings

    def handlers(self) -> list[tuple[Any, Callable[..., Any]]]:
        return [
            (evt.EVT_C_FIND, self.find),
            (evt.EVT_N_GET, self.get),
            (evt.EVT_N_SET, self.set),
            (evt.EVT_N_ACTION, self.act),
        ]

    def _acting(self, event: evt.Event) -> Acting:
        return Acting(self.store, self.settings, f"ups:{caller_of(event.assoc)}")

    def find(self, event: evt.Event) -> Iterator[tuple[int, Dataset | None]]:
        try:
            for step in procedure.find(self._acting(event), event.identifier):
                if event.is_cancelled:
                    yield CANCEL, None
                    return
                yield PENDING, step
        except ValueError:
            yield BAD_IDENTIFIER, None

    def get(self, event: evt.Event) -> tuple[int, Dataset | None]:
        if not (step := procedure.view(self._acting(event), _uid(event))):
            return Status.NO_SUCH_STEP, None
        if tags := event.attribute_identifiers:
            step = Dataset(
                {element.tag: element for element in step if element.tag in (*tags, CHARACTER_SET)}
            )
        return Status.SUCCESS, step

    def set(self, event: evt.Event) -> tuple[int, None]:
        return procedure.update(self._acting(event), _uid(event), event.modification_list), None

    def act(self, event: evt.Event) -> tuple[int, None]:
        if event.action_type != CHANGE_STATE:
            return NO_SUCH_ACTION, None
        return procedure.change_state(self._acting(event), _uid(event), event.action_information), None
