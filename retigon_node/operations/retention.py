"""Removes old files, when the site has set a period. Rows stay, so a duplicate is still recognised."""

from retigon_node.log import log
from retigon_node.settings import Settings
from retigon_node.store import keeping
from retigon_node.store.database import Store
from retigon_node.store.sql import DAY


def apply_retention(store: Store, settings: Settings) -> None:
    if not settings.retention_days:
        return
    seconds, after = settings.retention_days * DAY, 0
    while True:
        with store.read() as db:
            old = keeping.old_visits(db, seconds, after)
        if not old:
            return
        after, removed = old[-1][0], 0
        for visit_id in {visit_id for _, visit_id in old}:
            with store.write() as db:
                paths = keeping.forget_files(db, visit_id, seconds)
            for path in paths:
                store.files.remove(path)
            removed += len(paths)
        if removed:
            log.info("retention", files_removed=removed)
