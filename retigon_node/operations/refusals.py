"""Warnings about refused senders."""

from retigon_node.services.acting import Acting
from retigon_node.store import health, history


def dismiss(acting: Acting, sender: str | None) -> int:
    """Clear one sender's warnings, or all, until it is refused again. Returns how many there were."""
    with acting.store.write() as db:
        if dismissed := health.dismiss_refusals(db, sender):
            history.audit(db, acting.actor, "warning dismissed", sender or "all senders")
    return dismissed
