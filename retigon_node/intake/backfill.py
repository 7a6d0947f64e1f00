"""`retigon backfill`: finds past photographs in an archive and retrieves them, a series at a time."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import date, timedelta

from pydicom import Dataset
from pynetdicom import Association, build_context, build_role
from pynetdicom.sop_class import StudyRootQueryRetrieveInformationModelFind as FIND
from pynetdicom.sop_class import StudyRootQueryRetrieveInformationModelGet as GET
from pynetdicom.sop_class import StudyRootQueryRetrieveInformationModelMove as MOVE

from retigon_node.dicom.build import item
from retigon_node.dicom.header import RESULT_CLASSES, STORAGE_CLASSES
from retigon_node.dicom.internals import take_objects
from retigon_node.dicom.network import TRANSFER_SYNTAXES, associate
from retigon_node.dicom.values import text
from retigon_node.errors import PeerError
from retigon_node.headers import MANUFACTURER
from retigon_node.intake.accept import Origin
from retigon_node.intake.listener import Listener, storing
from retigon_node.settings import Settings
from retigon_node.settings.destinations import DimseDestination
from retigon_node.settings.intake import Sender
from retigon_node.store import health
from retigon_node.store.database import Store
from retigon_node.store.tables.chart import Priority
from retigon_node.store.visits import digest

PENDING = (0xFF00, 0xFF01)
RETRIEVE_SECONDS = 300
DAY_SECONDS = 86_400
OWN_SERIES = {("SR", "9001"), ("OT", "9002"), ("DOC", "9003"), ("KO", "9004")}
"""The Modality and Series Number of the node's objects."""
SERIES_KEYS = (
    "SeriesInstanceUID",
    "Modality",
    "SeriesNumber",
    "Manufacturer",
    "NumberOfSeriesRelatedInstances",
)


class _CutShortError(PeerError):
    """An archive gave some matches of a query, and then stopped."""

    def __init__(self, archive: str, status: str, matches: list[Dataset]) -> None:
        super().__init__(
            f"{archive} cut its answer to a query short after {len(matches)} matches ({status}). "
            "Raise its limit on the results of a query; in Orthanc, that is LimitFindResults."
        )
        self.matches = matches


@dataclass(frozen=True, slots=True)
class Series:
    study_uid: str
    uid: str
    date: str
    instances: str


def days(first: date, last: date) -> list[str]:
    """One query a day, since archives cut long answers short without saying so."""
    return [f"{first + timedelta(offset):%Y%m%d}" for offset in range((last - first).days + 1)]


def _time_range(first: int, last: int) -> str:
    """Between two seconds of the day, and open at midnight."""
    ends = (
        f"{at // 3600:02}{at // 60 % 60:02}{at % 60:02}" if at % DAY_SECONDS else "" for at in (first, last)
    )
    return "-".join(ends) if last - first < DAY_SECONDS else ""


def _is_own(series: Dataset) -> bool:
    """Not every archive gives a series' Manufacturer."""
    if manufacturer := text(series, "Manufacturer"):
        return manufacturer == MANUFACTURER
    return (text(series, "Modality"), text(series, "SeriesNumber").strip()) in OWN_SERIES


class Backfill:
    """With `skip_reported`, a study in which the archive holds an object of a retigon-node is left out.

    While delivery is paused after a restore, the node's own reports are fetched too, so that it can name
    those that the backup knows nothing of.
    """

    def __init__(
        self,
        store: Store,
        settings: Settings,
        archive: DimseDestination,
        *,
        silent: bool,
        move_to: tuple[str, int] | None,
        skip_reported: bool = False,
    ) -> None:
        self.store, self.settings, self.archive, self.move_to = store, settings, archive, move_to
        as_sender = (
            sender.character_set for sender in settings.senders if sender.ae_title == archive.ae_title
        )
        self.origin = Origin(f"backfill:{archive.name}", Priority.BULK, silent, next(as_sender, None))
        self.skip_reported, self.studies_skipped = skip_reported, 0
        with store.read() as db:
            self.after_restore = health.identity(db).delivery_paused
        self.stored: list[int] = []
        """The status of each object of the retrieval in hand."""
        self.stack = ExitStack()
        self.association: Association | None = None

    def _take(self, data: bytes) -> tuple[int, str]:
        status, comment = storing(self.store, self.settings, self.origin)(data)
        self.stored.append(status)
        return status, comment

    def _associated(self) -> Association:
        if self.association and self.association.is_established:
            return self.association
        contexts, roles = [build_context(FIND), build_context(MOVE if self.move_to else GET)], []
        if not self.move_to:
            # A context for each syntax, so that the archive can send every object as it is stored.
            contexts += [
                build_context(kind, syntax) for kind in STORAGE_CLASSES for syntax in TRANSFER_SYNTAXES
            ]
            contexts += [build_context(kind) for kind in RESULT_CLASSES]
            roles = [build_role(kind, scp_role=True) for kind in (*STORAGE_CLASSES, *RESULT_CLASSES)]
        self.association = associate(self.settings.listener.ae_title, self.archive, contexts, roles=roles)
        take_objects(self.association, self._take)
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
        *answers, (final, _) = association.send_c_find(query, FIND)
        matches = [match for _, match in answers if match]
        if final.get("Status") == 0:
            return matches
        if matches and "Status" in final:
            raise _CutShortError(self.archive.name, _status(final), matches)
        advice = "Check that it lets this node query."
        raise PeerError(f"{self.archive.name} did not finish a query ({_status(final)}). {advice}")

    def _studies(self, keys: dict[str, str], first: int = 0, last: int = DAY_SECONDS) -> list[Dataset]:
        """An answer that is cut short is asked for again in halves, by the time of day."""
        try:
            return self._find("STUDY", StudyInstanceUID="", StudyTime=_time_range(first, last), **keys)
        except _CutShortError as error:
            # No range finds a study that has no time.
            if last - first <= 1 or not all(text(study, "StudyTime") for study in error.matches):
                raise
        middle = (first + last) // 2
        return self._studies(keys, first, middle) + self._studies(keys, middle, last)

    def find(self, dates: str, patient: str, modalities: Sequence[str]) -> Iterator[Series]:
        """The series of these modalities. Raises `PeerError`."""
        seen = set()
        for modality in modalities:
            for study in self._studies(
                {"StudyDate": dates, "PatientID": patient, "ModalitiesInStudy": modality}
            ):
                study_uid = text(study, "StudyInstanceUID")
                # An archive may read * in an ID as a wildcard, or ignore letter case.
                if study_uid in seen or (patient and text(study, "PatientID") != patient):
                    continue
                seen.add(study_uid)
                held = self._find("SERIES", StudyInstanceUID=study_uid, **dict.fromkeys(SERIES_KEYS, ""))
                if self.skip_reported and any(map(_is_own, held)):
                    self.studies_skipped += 1
                    continue
                for series in held:
                    reports = ("SR", "DOC") if self.after_restore else ()
                    if text(series, "Modality") in (reports if _is_own(series) else modalities):
                        count = text(series, "NumberOfSeriesRelatedInstances").strip()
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
        assert self.move_to
        own = self.settings.listener.model_copy(
            update=dict(zip(("ae_title", "port"), self.move_to, strict=True))
        )
        senders = (Sender(ae_title="*", host=self.archive.host),)
        settings = self.settings.model_copy(update={"listener": own, "senders": senders})
        self.stack.enter_context(closing(Listener(self.store, settings, handler=self._take)))

    def retrieve(self, series: Series) -> tuple[int, str | None]:
        """How many objects came, and what went wrong. Only a series that came whole counts as done."""
        query = item(
            QueryRetrieveLevel="SERIES", StudyInstanceUID=series.study_uid, SeriesInstanceUID=series.uid
        )
        self.stored.clear()
        if self.move_to:
            answers = self._offering(MOVE, "does not offer C-MOVE").send_c_move(query, self.move_to[0], MOVE)
        else:
            answers = self._offering(GET, "does not offer C-GET; try --move-to").send_c_get(query, GET)
        [final] = [status for status, _ in answers if status.get("Status") not in PENDING]
        # What arrived here counts, whatever the archive says that it sent.
        count = self.stored.count(0)
        listed = int(series.instances) if series.instances.isdecimal() else 0
        expected = max(1, listed, len(self.stored), final.get("NumberOfCompletedSuboperations") or 0)
        if final.get("Status") != 0 or final.get("NumberOfFailedSuboperations"):
            return count, _status(final)
        if count < expected:
            return count, f"the archive reported success, but {count} of {expected} instances came"
        with self.store.write() as db:
            health.mark_backfilled(db, self._key(series))
        return count, None

    def close(self) -> None:
        self.stack.close()


def _status(answer: Dataset) -> str:
    return f"status {answer.Status:04X}" if "Status" in answer else "no answer"
