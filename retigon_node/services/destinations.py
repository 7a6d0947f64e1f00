"""What becomes of the objects that wait for a destination that has been removed or renamed."""

from retigon_node.chart.formats import FORMATS, PHOTOGRAPHS, Scope
from retigon_node.errors import ConfigError, NotFoundError, RefusedError
from retigon_node.services.acting import Acting
from retigon_node.services.running import processes
from retigon_node.store import deliveries, history, queue
from retigon_node.store.database import Db
from retigon_node.store.tables.chart import Priority


def _check_removed(db: Db, acting: Acting, name: str) -> None:
    if any(destination.name == name for destination in acting.settings.destinations):
        raise RefusedError(f"{name} is still in the configuration. Stop the node and remove it there, first.")
    if any(process.running and name in process.running.destinations for process in processes(db)):
        raise RefusedError(f"The running node still sends to {name}. Stop it first.")


def discard(acting: Acting, name: str) -> int:
    """Returns how many objects will now never be sent."""
    with acting.store.write() as db:
        _check_removed(db, acting, name)
        if not (parcels := deliveries.discard(db, name)):
            raise NotFoundError(f"Nothing waits for {name!r}.")
        history.audit(db, acting.actor, "objects discarded", f"{len(parcels)} for {name}")
    return len(parcels)


def redirect(acting: Acting, name: str, to: str) -> int:
    """Returns how many objects now wait for `to` instead."""
    if not (target := next((one for one in acting.settings.destinations if one.name == to), None)):
        raise ConfigError(f"The configuration has no destination named {to!r}.")
    messages = {kind for format in FORMATS if format.scope is Scope.PATIENT for kind in format.kinds}
    with acting.store.write() as db:
        _check_removed(db, acting, name)
        if not (kinds := deliveries.kinds_for(db, name)):
            raise NotFoundError(f"Nothing was ever addressed to {name!r}.")
        if kinds & messages != target.kinds & messages:
            raise RefusedError(f"{to} speaks another protocol than {name} did.")
        doubled = deliveries.served_apart(db, name, to)
        parcels = deliveries.redirect(db, name, to)
        for visit_id in doubled | {parcel.visit_id for parcel in parcels}:
            queue.mark_changed(db, visit_id, PHOTOGRAPHS, Priority.BULK)
        history.audit(db, acting.actor, "objects redirected", f"{len(parcels)} from {name} to {to}")
    return len(parcels)
