"""Finding cases, and reading one's history."""

from collections.abc import Sequence
from dataclasses import dataclass

from retigon_node.chart.standing import Photograph, Standing
from retigon_node.errors import ConfigError, NotFoundError
from retigon_node.services.acting import Acting
from retigon_node.store import facts, history, outbox, patients, queue, selection
from retigon_node.store.history import Event
from retigon_node.store.selection import Selection


@dataclass(frozen=True, kw_only=True)
class CaseRecord:
    standing: Standing
    photograph: Photograph
    objects: Sequence[outbox.Listed]
    unbuilt: dict[str, str]
    """Why each of the visit's failed jobs failed."""
    history: Sequence[Event]


def choose(acting: Acting, wanted: Selection) -> Sequence[int]:
    """For a command to act on. Refuses an unknown case, and an ID that several issuers have given out."""
    with acting.store.read() as db:
        for case_id in wanted.ids:
            facts.get_case(db, case_id)
        if wanted.patient and wanted.issuer is None:
            known = patients.with_id(db, wanted.patient)
            issuers, owners = {one.identity.issuer for one in known}, {one.patient for one in known}
            if len(issuers) > 1 and len(owners) > 1:
                names = ", ".join(map(repr, sorted(issuers)))
                raise ConfigError(f"That ID is known from several issuers ({names}). Add --issuer.")
        return selection.ids_of(db, wanted)


def find(acting: Acting, wanted: Selection, limit: int) -> list[tuple[Standing, Photograph]]:
    """Newest first."""
    with acting.store.read() as db:
        found = list(facts.photographs(db, selection.newest(db, wanted, limit)))
    acting.audit("searched cases")
    return found


def show(acting: Acting, case_id: int) -> CaseRecord:
    """The look is audited. Raises `NotFoundError` for a case that is unknown or erased."""
    with acting.store.write() as db:
        standing, photograph = facts.standing_of_case(db, case_id)
        if not selection.ids_of(db, Selection(ids=[case_id])):
            raise NotFoundError(
                f"Case {case_id} has been erased. `retigon audit --case {case_id}` says when and why."
            )
        record = CaseRecord(
            standing=standing,
            photograph=photograph,
            objects=outbox.listed(db, standing.visit.id, [case_id]),
            unbuilt=queue.failed_changes(db, standing.visit.id),
            history=history.of_case(db, case_id),
        )
        history.audit(db, acting.actor, "viewed", case_ids=[case_id])
    return record
