"""The results API: its tokens, and audited reading."""

import hashlib
import re
import secrets
from collections.abc import Sequence

from retigon_node.chart.standing import Standing
from retigon_node.errors import ConfigError, NotFoundError, RefusedError
from retigon_node.services.acting import Acting
from retigon_node.store import api, facts, history, patients
from retigon_node.store.api import Position, Token
from retigon_node.store.database import Store
from retigon_node.store.sql import DAY

ACTOR = "token:"
"""Starts a token's name in the audit trail. No user's name has a colon."""


def _stored(token: str) -> str:
    """A token is random and long, so a slow hash would add nothing."""
    return hashlib.sha256(token.encode()).hexdigest()


def add_token(acting: Acting, name: str, days: float | None = None) -> str:
    """Returns the token, which is not kept."""
    if not re.fullmatch(r"[\w.-]{1,48}", name):
        raise ConfigError("A token's name has up to 48 letters, digits, dots, hyphens and underscores.")
    token = f"rtg_{secrets.token_urlsafe(32)}"
    with acting.store.write() as db:
        if not api.add_token(db, name, _stored(token), days and days * DAY):
            raise RefusedError(f"There is a token named {name}. Revoke it, or choose another name.")
        history.audit(db, acting.actor, "token added", name)
    return token


def revoke_token(acting: Acting, name: str) -> None:
    with acting.store.write() as db:
        if not api.remove_token(db, name):
            raise NotFoundError(f"There is no token named {name}.")
        history.audit(db, acting.actor, "token revoked", name)


def tokens(acting: Acting) -> list[Token]:
    with acting.store.read() as db:
        return api.all_tokens(db)


def actor_of(store: Store, token: str) -> str | None:
    with store.read() as db:
        name = api.token_name(db, _stored(token))
    return name and ACTOR + name


def _read(acting: Acting, visit_ids: Sequence[int]) -> list[Standing]:
    """Nothing is disclosed before its audit entry is on disk. A poll that finds nothing leaves none."""
    with acting.store.read() as db:
        found = facts.standings(db, visit_ids)
    told = [one.case.id for visit in found.values() if not visit.visit.forgotten for one in visit.charted]
    with acting.store.write(durable=bool(told)) as db:
        api.note_use(db, acting.actor.removeprefix(ACTOR))
        history.audit(db, acting.actor, "read the result", case_ids=told)
    return [found[visit_id] for visit_id in visit_ids]


def changed_after(acting: Acting, position: Position, limit: int) -> tuple[list[Standing], Position, bool]:
    """A page of visits, the position after it, and whether more follow."""
    with acting.store.read() as db:
        if position.change > api.last_change(db):
            raise RefusedError(
                "That position is ahead of this node, as after a restore. Start again without it."
            )
        positions = api.changed_after(db, position, limit + 1)
    page = positions[:limit]
    return _read(acting, [one.visit for one in page]), page[-1] if page else position, len(positions) > limit


def visit(acting: Acting, visit_id: int) -> Standing:
    with acting.store.read() as db:
        if not api.has_visit(db, visit_id):
            raise NotFoundError(f"There is no visit {visit_id}.")
    return _read(acting, [visit_id])[0]


def of_patient(acting: Acting, patient_id: str, issuer: str | None) -> list[Standing]:
    """The visits with a result, oldest first, of the one patient who has been seen under that ID."""
    with acting.store.read() as db:
        owners = {known.patient for known in patients.with_id(db, patient_id, issuer)}
        if len(owners) > 1:
            raise RefusedError("Several patients have that ID. Give the issuer, or have them merged.")
        visit_ids = patients.visits_of(db, owners.pop()) if owners else []
    return [standing for standing in _read(acting, visit_ids) if standing.recommendation]
