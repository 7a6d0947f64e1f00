"""`retigon backfill`: finds past photographs in an archive and retrieves them, a series at a time."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import date, timedelta

from pydicom import Dataset
from pynetdicom import Association, build_context, build_role, evt
from pynetdicom.sop_class import StudyRootQueryRetrieveInformationModelFind as FIND
from pynetdicom.sop_class import StudyRootQueryRetrieveInformationModelGet as GET
from pynetdicom.sop_class import StudyRootQueryRetrieveInformationModelMove as MOVE

from retigon_node.dicom.build import item
from retigon_node.dicom.header import STORAGE_CLASSES, text
from retigon_node.dicom.network import TRANSFER_SYNTAXES, associate
from retigon_node.errors import PeerError
from retigon_node.headers import MANUFACTURER
from retigon_node.intake.accept import Origin
from retigon_node.intake.listener import Listener, store_status
from retigon_node.settings import Settings
from retigon_node.settings.destinations import Destination
from retigon_node.settings.intake import Sender
from retigon_node.store import health
from retigon_node.store.database import Store
from retigon_node.store.tables.chart import Priority
from retigon_node.store.visits import digest

PENDING = (0xFF00, 0xFF01)
RETRIEVE_SECONDS = 300


@dataclass(frozen=True, slots=True)
class Series:
    study_uid: str
    uid: str
    date: str
    instances: str


def days(first: date, last: date) -> list[str]:
    """One query a day, since archives cut long answers short without saying so."""
    return [f"{first + timedelta(offset):%Y%m%d}" for offset in range((last - first).days + 1)]


class Backfill:
    def __init__(
        self,
        store: Store,
        settings: Settings,
        archive: Destination,
        *,
        silent: bool,
        move_to: tuple[str, int] | None,
    ) -> None:
        self.store, self.settings, self.archive, self.move_to = store, settings, archive, move_to
        self.origin = Origin(f"backfill:{archive.name}", Priority.BULK, silent)
        self.stack = ExitStack()
        self.association: Association | None = None

    def _associated(self) -> Association:
        if self.association and self.association.is_established:
            return self.association
        contexts, roles = [build_context(FIND), build_context(MOVE if self.move_to else GET)], []
        if not self.move_to:
            # A context for each syntax, so that the archive can send every object as it is stored.
            contexts += [
                build_context(kind, syntax) for kind in STORAGE_CLASSES for syntax in TRANSFER_SYNTAXES
            ]
            roles = [build_role(kind, scp_role=True) for kind in STORAGE_CLASSES]
        stores = [
            (evt.EVT_C_STORE, lambda event: store_status(self.store, self.settings, event, self.origin))
        ]
        self.association = associate(self.settings.listener.ae_title, self.archive, contexts, stores, roles)
        self.association.dimse_timeout = RETRIEVE_SECONDS
        self.stack.callback(self.association.release)
        return self.association

    def _offering(self, model: str, advice: str) -> Association:
        association = self._associated()
        if not any(context.abstract_syntax == model for context in association.accepted_contexts):
            raise PeerError(f"{self.archive.name} {advice}.")
        return association

    def _find(self, level: str, **keys: str) -> list[Dataset]:
        association = self._offering(FIND, "does not offer Study Root C-FIND to this node")
        query = item(SpecificCharacterSet="ISO_IR 192", QueryRetrieveLevel=level, **keys)
        *matches, (final, _) = association.send_c_find(query, FIND)
        if final.get("Status") != 0:
            raise PeerError(
                f"{self.archive.name} did not finish a query ({_status(final)}). "
                "Check that it lets this node query."
            )
        return [match for _, match in matches if match]

    def find(self, dates: str, patient: str, modalities: Sequence[str]) -> Iterator[Series]:
        seen = set()
        for modality in modalities:
            for study in self._find(
                "STUDY", StudyInstanceUID="", StudyDate=dates, PatientID=patient, ModalitiesInStudy=modality
            ):
                study_uid = text(study, "StudyInstanceUID")
                # An archive may read * in an ID as a wildcard, or ignore letter case.
                if study_uid in seen or (patient and text(study, "PatientID") != patient):
                    continue
                seen.add(study_uid)
                wanted = dict.fromkeys(
                    ("SeriesInstanceUID", "Modality", "Manufacturer", "NumberOfSeriesRelatedInstances"), ""
                )
                for series in self._find("SERIES", StudyInstanceUID=study_uid, **wanted):
                    if (
                        text(series, "Modality") in modalities
                        and text(series, "Manufacturer") != MANUFACTURER
                    ):
                        count = text(series, "NumberOfSeriesRelatedInstances")
                        yield Series(
                            study_uid, text(series, "SeriesInstanceUID"), text(study, "StudyDate"), count
                        )

    def _key(self, series: Series) -> str:
        return digest(self.archive.name, series.uid, series.instances, self.origin.silent)

    def is_done(self, series: Series) -> bool:
        with self.store.read() as db:
            return health.is_backfilled(db, self._key(series))

    def listen(self) -> None:
        """For C-MOVE: a listener of its own, so that nothing retrieved can be taken for a live photograph."""
        assert self.move_to and self.archive.host
        own = self.settings.listener.model_copy(
            update=dict(zip(("ae_title", "port"), self.move_to, strict=True))
        )
        senders = (Sender(ae_title="*", host=self.archive.host),)
        settings = self.settings.model_copy(update={"listener": own, "senders": senders})
        self.stack.enter_context(closing(Listener(self.store, settings, origin=self.origin)))

    def retrieve(self, series: Series) -> tuple[int, str | None]:
        """How many objects came, and what went wrong. Only a series that came whole counts as done."""
        query = item(
            QueryRetrieveLevel="SERIES", StudyInstanceUID=series.study_uid, SeriesInstanceUID=series.uid
        )
        if self.move_to:
            answers = self._offering(MOVE, "does not offer C-MOVE").send_c_move(query, self.move_to[0], MOVE)
        else:
            answers = self._offering(GET, "does not offer C-GET; try --move-to").send_c_get(query, GET)
        [final] = [status for status, _ in answers if status.get("Status") not in PENDING]
        count = final.get("NumberOfCompletedSuboperations") or 0
        if final.get("Status") != 0 or final.get("NumberOfFailedSuboperations"):
            return count, _status(final)
        with self.store.write() as db:
            health.mark_backfilled(db, self._key(series))
        return count, None

    def close(self) -> None:
        self.stack.close()


def _status(answer: Dataset) -> str:
    return f"status {answer.Status:04X}" if "Status" in answer else "no answer"
