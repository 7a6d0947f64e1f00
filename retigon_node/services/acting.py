"""What every service is given, and the checks that several share."""

from collections.abc import Iterable
from dataclasses import dataclass

from retigon_node.chart.standing import Photograph, Standing
from retigon_node.errors import RefusedError
from retigon_node.settings import Settings
from retigon_node.store import facts, history
from retigon_node.store.database import Db, Store
from retigon_node.text import one_line

MAX_TEXT = 1000


@dataclass(frozen=True)
class Acting:
    """Who acts, on which node. A service owns its transaction, and writes the audit entry in it."""

    store: Store
    settings: Settings
    actor: str

    def audit(self, action: str, detail: str = "", case_ids: Iterable[int | None] = (None,)) -> None:
        """For a service that only reads."""
        with self.store.write() as db:
            history.audit(db, self.actor, action, detail, case_ids)


def free_text(typed: str) -> str:
    if len(typed) > MAX_TEXT:
        raise RefusedError(f"The text has {len(typed)} characters; the limit is {MAX_TEXT}.")
    return one_line(typed).strip()


def changeable(db: Db, case_id: int) -> tuple[Standing, Photograph]:
    """Raises `NotFoundError`, or `RefusedError` for a case whose patient is no longer known."""
    standing, photograph = facts.standing_of_case(db, case_id)
    if standing.visit.forgotten:
        raise RefusedError(f"Retention or an erasure has removed the patient of case {case_id}.")
    return standing, photograph
