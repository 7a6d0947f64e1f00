"""Fills a node with copies of one visit, as five years of screening would."""

import json
import random
from datetime import date, timedelta
from itertools import product

from sqlalchemy import text

from benchmarks.common import streams
from retigon_node.store.tables.columns import metadata
from tests.rig.photographs import photograph

FIRST = 100
"""The first copy's number. Case `n` is the left eye, and `n + 1` the right, of visit and patient `n`."""
DAYS, FAMILIES, GIVEN_NAMES = 1826, 9973, 997
VISIT, TEXT = "n - n % 2", "CAST(n AS TEXT)"
UNCERTAIN, SUSPECTED = "n % 100 = 0", "n % 25 = 5"
OUTCOME = f"""CASE WHEN {UNCERTAIN} THEN 'uncertain' WHEN {SUSPECTED} THEN 'glaucoma_suspected'
    ELSE 'no_glaucoma' END"""


def _names(commonest, count):
    """The commonest has 2% of the people."""
    made = ["".join(parts) for parts in product(*(("bdgkmrst", "aeiou") * 3))]
    return [
        commonest if n % 50 == 0 else name for n, name in enumerate(random.Random(count).sample(made, count))
    ]


def prepare(node):
    """Grades and delivers the visit, whose left eye has six megapixels, and stores names and dates."""
    visit = {"StudyInstanceUID": "1.2.3"}
    node.work(photograph(streams(count=1)[0], **visit), photograph(ImageLaterality="R", **visit))
    node.deliver()
    today = date.today()  # noqa: DTZ011
    days = [f"{today - timedelta(n):%Y%m%d}" for n in range(DAYS)]
    pools = {"days": days, "families": _names("smith", FAMILIES), "given": _names("john", GIVEN_NAMES)}
    with node.store.write() as db:
        for name, words in pools.items():
            db.exec_driver_sql(f"CREATE TABLE pool_{name} (place INTEGER PRIMARY KEY, word TEXT)")
            rows = [{"place": place, "word": word} for place, word in enumerate(words)]
            db.execute(text(f"INSERT INTO pool_{name} VALUES (:place, :word)"), rows)


def fill(node, first, last, stored):
    """Adds cases `first`, which is even, to `last`, of `stored` in all. One in a hundred waits for review."""
    numbers = f"WITH RECURSIVE s(n) AS (SELECT {first} UNION ALL SELECT n + 1 FROM s WHERE n < {last})"

    def as_json(expression):
        return expression if node.store.is_sqlite else f"CAST({expression} AS JSON)"

    def add(table, values, source):
        quoted = ", ".join(f'"{column}"' for column in values)
        node.sql(
            f"INSERT INTO {table} ({quoted}) {numbers} SELECT {', '.join(values.values())} FROM {source}"
        )
        if not node.store.is_sqlite:
            if "id" in values:
                node.sql(f"SELECT setval(pg_get_serial_sequence('{table}', 'id'), max(id)) FROM {table}")
            node.sql(f"ANALYZE {table}")

    def copy(table, which, **changes):
        links = dict.fromkeys(("id", "instance_id", "case_id", "object_id", "analysis_id"), "n")
        links |= dict.fromkeys(("visit_id", "identity_id", "origin_id", "owner_id"), VISIT)
        values = {
            one.name: (links | changes).get(one.name, f'"{one.name}"') for one in metadata.tables[table].c
        }
        add(table, values, f"s CROSS JOIN {table} WHERE {which}")

    family = f"(SELECT word FROM pool_families WHERE place = n % {FAMILIES})"
    given = f"(SELECT word FROM pool_given WHERE place = n % {GIVEN_NAMES})"
    day = f"(SELECT word FROM pool_days WHERE place = ({stored} - n) / {stored // DAYS + 1})"
    identity = (
        f"""'{{"patient_id": "' || {TEXT} || '", "patient_name": "' || {family} || '^' || {given} || '"}}'"""
    )
    of_visit, of_eye = "id = 1 AND n % 2 = 0", "id = 1 + n % 2"
    # Only those that are opened keep their outlines and saliency, which spares gigabytes.
    brief = json.dumps({"outcome": "no_glaucoma", "model": "copy", "vcdr": 0.4})
    finding = (
        f"replace(CASE WHEN {UNCERTAIN} THEN CAST(finding AS TEXT) ELSE '{brief}' END, outcome, {OUTCOME})"
    )
    copy("patients", of_visit)
    copy("identities", of_visit, key=TEXT, id_search=TEXT, fields=as_json(identity))
    for word, condition in ((family, "TRUE"), (given, f"{given} <> {family}")):
        add("name_words", {"identity_id": "n", "word": word}, f"s WHERE n % 2 = 0 AND {condition}")
    copy("visits", of_visit, key=TEXT, study_uid=TEXT, study_date=day, accession_search=f"'a' || {TEXT}")
    marks = dict.fromkeys(("fingerprint", "sop_instance_uid", "pixels_sha256"), TEXT)
    copy("instances", of_eye, **marks, camera=f"'Camera ' || (({VISIT}) % 7)")
    copy("cases", of_eye, outcome=OUTCOME, bucket="n", picture_id="NULL", family_id="NULL")
    copy("analyses", of_eye, outcome=OUTCOME, finding=as_json(finding))
    copy("objects", "id = 1", identity_id="NULL", basis=f"{TEXT} || '\\:a' || {TEXT}")
    copy("deliveries", "id = 1")
    copy("events", "id = 1", id="-n")
    [(now,)] = node.sql("SELECT received_at FROM cases WHERE id = 1")
    eye = {"id": "n", "visit_id": VISIT, "case_id": "n", "opened_at": str(now)}
    eye |= {"eye_key": "CASE WHEN n % 2 = 0 THEN 'L' ELSE 'R' END"}
    add("reviews", eye | {"uid": TEXT, "reason": "'uncertain'", "urgency": "2"}, f"s WHERE {UNCERTAIN}")
    seen = f"{SUSPECTED} AND n % 1000 <> 5"
    step = {"step": "'seen'", "note": "''", "diagnosis": "'glaucoma'", "actor": "'cy'", "at": str(now)}
    add("referral_steps", step | {"id": "n"}, f"s WHERE {seen}")
    add("handlings", dict.fromkeys(("id", "step_id", "case_id"), "n"), f"s WHERE {seen}")
    referral = eye | dict.fromkeys(("signed", "urgent", "overruled"), "FALSE")
    referral |= {"patient_id": VISIT, "step": f"CASE WHEN {seen} THEN 'seen' ELSE 'to_contact' END"}
    add("referrals", referral | {"closed_at": f"CASE WHEN {seen} THEN {now} END"}, f"s WHERE {SUSPECTED}")
