"""Migrates a database of format 0001 with a million cases, and then erases a patient from it: [DATABASE]
[CASES].
"""

import shutil
import sys
from contextlib import closing

from sqlalchemy import inspect

from benchmarks.common import Bench, show, timed
from retigon_node.store.database import Store, database_url
from tests.rig.photographs import photograph
from tests.rig.servers import Postgres
from tests.test_upgrade import FIRST_FORMAT, copy_to_postgresql

FIRST, MODEL_CASE = 1000, 3
VISIT, TEXT = "n - n % 2", "CAST(n AS TEXT)"


def multiply(store, last):
    """Copies of one delivered case: two to a visit, each with a report, a picture and six events."""
    digest = f"'{'0' * 33}' || {TEXT}"
    links = {"instance_id": "n", "case_id": "n", "object_id": "n", "visit_id": VISIT}
    of_case = f"case_id = {MODEL_CASE}"
    report = f"(SELECT min(id) FROM objects WHERE {of_case})"
    names = dict.fromkeys(("key", "patient_key", "patient_id", "study_uid", "id_search"), digest)
    noise = "randomblob(576)" if store.is_sqlite else f"decode(repeat(md5({TEXT}), 36), 'hex')"
    copies = [
        ("visits", f"id = {MODEL_CASE} AND n % 2 = 0", names | {"name_search": f"'demo ' || {TEXT}"}),
        (
            "instances",
            f"id = {MODEL_CASE}",
            dict.fromkeys(("fingerprint", "sop_instance_uid", "pixels_sha256"), digest),
        ),
        ("cases", f"id = {MODEL_CASE}", {"signature": noise, "outcome": "'no_glaucoma'"}),
        ("analyses", f"id = {MODEL_CASE}", {}),
        ("objects", f"id = {report}", {}),
        ("objects", f"id = {report}", {"id": f"n + {last}", "kind": "'image'"}),
        ("deliveries", f"object_id = {report}", {}),
        ("deliveries", f"object_id = {report}", dict.fromkeys(("id", "object_id"), f"n + {last}")),
        *(("events", "id = 1", {"id": f"n + {last * turn}"}) for turn in range(6)),
    ]
    numbers = f"WITH RECURSIVE s(n) AS (SELECT {FIRST} UNION ALL SELECT n + 1 FROM s WHERE n < {last})"
    for table, which, changes in copies:
        with store.engine.begin() as db:
            columns = [column["name"] for column in inspect(db).get_columns(table)]
            values = ", ".join(({"id": "n"} | links | changes).get(name, f'"{name}"') for name in columns)
            quoted = ", ".join(f'"{name}"' for name in columns)
            insert = f"INSERT INTO {table} ({quoted}) {numbers} SELECT {values} FROM s, {table} WHERE {which}"
            db.exec_driver_sql(insert if store.is_sqlite else insert.replace("%", "%%"))
            if not store.is_sqlite:
                db.exec_driver_sql(
                    f"SELECT setval(pg_get_serial_sequence('{table}', 'id'), max(id)) FROM {table}"
                )
                db.exec_driver_sql(f"ANALYZE {table}")


def main(database="sqlite", cases=1_000_000):
    with Bench() as bench:
        url = bench.running(Postgres()).new_database() if database == "postgresql" else None
        node, fresh = bench.node(database_url=url), bench.node()
        shutil.unpack_archive(FIRST_FORMAT, node.settings.data_dir)
        if url:
            copy_to_postgresql(node.settings.data_dir / "retigon.db", database_url(node.settings))
        with closing(Store(node.settings)) as store:
            multiply(store, FIRST + int(cases) - 1)
        show(f"Migrating {int(cases):,} cases", timed(lambda: node.store), "s")
        for name, one in (("an empty node", fresh), (f"{int(cases):,} cases", node)):
            one.work(photograph())
            one.receive(*(photograph() for _ in range(40)))
            show(f"Grading a photograph and looking for its copies, {name}", 25 * timed(one.work), "ms")
        show(
            "patients erase",
            timed(lambda: node.cli("patients", "erase", "P2", "--reason", "Asked", "--yes")),
            "s",
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
