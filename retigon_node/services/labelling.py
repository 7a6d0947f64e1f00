"""Blind labelling of silent cases, for validation. A label signs nothing and sends nothing."""

from retigon_node.chart.facts import Case
from retigon_node.errors import NotFoundError, RefusedError
from retigon_node.findings import Outcome
from retigon_node.services.acting import Acting
from retigon_node.services.review import SIGNABLE
from retigon_node.store import facts, history, labels
from retigon_node.store.database import Db
from retigon_node.store.labels import Drawn, Progress

MAX_DRAW = 5000


def progress(acting: Acting) -> Progress:
    with acting.store.read() as db:
        return labels.progress(db)


def draw(acting: Acting, size: int) -> int:
    """Bring the sample to this size, or as near as the silent cases allow. Returns how many were added."""
    with acting.store.read() as db:
        if (lacking := size - labels.sample_size(db)) > MAX_DRAW:
            raise RefusedError(f"At most {MAX_DRAW} photographs can be added at once.")
        lots = labels.lots(db, max(lacking, 0))
    with acting.store.write() as db:
        added = labels.add(db, lots[: max(size - labels.sample_size(db), 0)])
        history.audit(db, acting.actor, "sample drawn", f"{added} added")
    return added


def next_unread(acting: Acting, after: int = 0) -> Drawn | None:
    with acting.store.write() as db:
        return labels.claim_next(db, acting.actor, after, acting.settings.review.claim_minutes * 60)


def _drawn(db: Db, number: int) -> Drawn:
    if not (drawn := labels.by_number(db, number)):
        raise NotFoundError(f"The sample has no photograph {number}.")
    return drawn


def look(acting: Acting, number: int) -> tuple[Drawn, Case]:
    with acting.store.read() as db:
        drawn = _drawn(db, number)
        return drawn, facts.get_case(db, drawn.case_id)


def label(acting: Acting, number: int, verdict: Outcome) -> None:
    """Only its reader can change a label."""
    if verdict not in SIGNABLE:
        raise RefusedError("Choose glaucoma suspected, no glaucoma or ungradable.")
    with acting.store.write() as db:
        drawn = _drawn(db, number)
        if drawn.label and drawn.reader != acting.actor:
            raise RefusedError(f"{drawn.reader} has labelled this photograph. Nothing was changed.")
        if drawn.label != verdict:
            labels.set_label(db, number, verdict, acting.actor)
            history.audit(db, acting.actor, "labelled blind", verdict, [drawn.case_id])
