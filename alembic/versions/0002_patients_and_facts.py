"""Patients get rows, cases point to the facts that count, and each object records what it told.

Nothing is made or sent again because of this: an object that was current stays current.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, islice
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

Key = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
Sorted = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
PAGE = 20_000


def run(*statements: str) -> None:
    for statement in statements:
        op.get_bind().exec_driver_sql(statement.replace("%", "%%") if is_postgresql() else statement)


def is_postgresql() -> bool:
    return op.get_bind().dialect.name == "postgresql"


def json_of(**parts: str) -> str:
    pairs = ", ".join(f"'{name}', {value}" for name, value in parts.items())
    return f"{'json_build_object' if is_postgresql() else 'json_object'}({pairs})"


def required(name: str, kind: Any, default: Any = None) -> sa.Column[Any]:
    value = sa.false() if default is False else None if default is None else str(default)
    return sa.Column(name, kind, nullable=False, server_default=value)


def link(name: str, target: str, *, nullable: bool = False) -> sa.Column[Any]:
    return sa.Column(name, Key, sa.ForeignKey(f"{target}.id"), nullable=nullable)


def create(name: str, *parts: Any) -> None:
    op.create_table(name, sa.Column("id", Key, primary_key=True), *parts)


def add(table: str, *columns: sa.Column[Any]) -> None:
    for column in columns:
        op.add_column(table, column)


def index(table: str, *columns: str, name: str = "", where: str = "") -> None:
    partial = {"sqlite_where": sa.text(where), "postgresql_where": sa.text(where)} if where else {}
    op.create_index(f"ix_{table}_{name or '_'.join(columns)}", table, list(columns), **partial)


def lease_columns() -> list[sa.Column[Any]]:
    times = [sa.Column(name, sa.Double()) for name in ("claimed_at", "lease_until")]
    texts = [sa.Column(name, sa.Text()) for name in ("holder", "token")]
    return [required("crashes", sa.Integer(), 0), required("run_alone", sa.Boolean(), False), *texts, *times]


def computed(name: str, kind: Any, rows: Iterable[tuple[int, Any]]) -> None:
    """A temporary table of what SQL cannot work out, by id."""
    columns = (sa.Column("id", Key, primary_key=True, autoincrement=False), sa.Column("value", kind))
    table = sa.Table(name, sa.MetaData(), *columns, prefixes=["TEMPORARY"])
    table.create(op.get_bind())
    remaining = iter(rows)
    while page := [{"id": key, "value": value} for key, value in islice(remaining, PAGE)]:
        op.get_bind().execute(table.insert(), page)


def paged(table: str, query: str) -> Iterator[Any]:
    """The rows of a query that has `:first` and `:last`, for each range of a table's ids in turn."""
    db = op.get_bind()
    for first in range(0, (db.scalar(sa.text(f"SELECT max(id) FROM {table}")) or 0) + 1, PAGE):
        yield from db.execute(sa.text(query), {"first": first, "last": first + PAGE - 1}).all()


def new_tables() -> None:
    create("patients", link("merged_into", "patients", nullable=True))
    create(
        "identities",
        sa.Column("key", sa.Text(), nullable=False, unique=True),
        link("origin_id", "patients"),
        link("owner_id", "patients"),
        required("is_current", sa.Boolean()),
        required("fields", sa.JSON()),
        required("id_search", Sorted),
        required("name_search", Sorted),
    )
    create(
        "changes",
        link("visit_id", "visits"),
        required("job", sa.Text()),
        required("priority", sa.Integer()),
        required("state", sa.Text()),
        required("not_before", sa.Double()),
        required("attempts", sa.Integer(), 0),
        *lease_columns(),
        sa.Column("error", sa.Text()),
        required("queued_at", sa.Double()),
        sa.UniqueConstraint("visit_id", "job"),
    )
    texts = (required(name, sa.Text()) for name in ("step", "note", "diagnosis", "actor"))
    create("referral_steps", *texts, required("at", sa.Double()))
    create(
        "handlings",
        link("step_id", "referral_steps"),
        link("case_id", "cases"),
        sa.Column("decision_id", Key),
    )
    uids = (
        required(f"{name}_uid", sa.Text())
        for name in ("study", "series", "sop_class", "sop_instance", "source")
    )
    order = (required("made_at", sa.Double()), required("last_object_id", Key))
    create("strays", *uids, *order, sa.UniqueConstraint("study_uid", "sop_instance_uid"))
    create("tombstones", sa.Column("hash", sa.Text(), nullable=False, unique=True))
    add("decisions", required("urgent", sa.Boolean(), False), required("other_finding", sa.Text(), ""))


def patients() -> None:
    """Each identity becomes a patient, numbered by their first visit."""
    parts = (
        "patient_id",
        "issuer",
        "universal_issuer",
        "universal_issuer_type",
        "patient_name",
        "birth_date",
    )
    read = "header ->> '{}'" if is_postgresql() else "json_extract(header, '$.{}')"
    add("visits", sa.Column("identity_id", Key), sa.Column("withdrawn_at", sa.Double()))
    add("visits", sa.Column("forgotten", sa.Text()), required("change_number", sa.BigInteger(), 0))
    run(
        "INSERT INTO patients (id) SELECT min(id) FROM visits GROUP BY coalesce(patient_key, key)",
        f"""INSERT INTO identities (id, key, origin_id, owner_id, is_current, fields, id_search, name_search)
        SELECT v.id, coalesce(patient_key, key), v.id, v.id, TRUE,
            {json_of(**{part: read.format(part) for part in parts})}, id_search, name_search
        FROM patients JOIN visits v ON v.id = patients.id
        JOIN instances ON instances.id = (SELECT min(instance_id) FROM cases WHERE visit_id = v.id)""",
        """UPDATE visits SET identity_id =
        (SELECT id FROM identities WHERE identities.key = coalesce(visits.patient_key, visits.key))""",
    )


def unfinished_reports() -> None:
    """A case used to go back to the queue to be reported. Now its visit is marked as changed."""
    columns = "changes (visit_id, job, priority, state, not_before, queued_at)"
    unreported = "state IN ('queued', 'working', 'failed') AND NOT needs_analysis"
    run(
        f"""INSERT INTO {columns} SELECT visit_id, 'photographs', 2 * min(priority), 'queued', 0,
        min(queued_at)
        FROM cases WHERE {unreported} GROUP BY visit_id""",
        f"INSERT INTO {columns} SELECT id, 'pdf', 1, 'queued', pdf_due, pdf_due FROM visits WHERE "
        f"pdf_due > 0",
        f"UPDATE cases SET state = 'done', error = NULL WHERE {unreported}",
        "UPDATE cases SET state = 'queued' WHERE state = 'working'",
    )


def picture_index() -> None:
    if not op.get_bind().scalar(sa.text("SELECT id FROM cases LIMIT 1")):
        computed("buckets", sa.BigInteger(), ())
        return
    from retigon_node.likeness import bucket

    query = "SELECT id, signature FROM cases WHERE signature IS NOT NULL AND id BETWEEN :first AND :last"
    computed("buckets", sa.BigInteger(), ((row.id, bucket(row.signature)) for row in paged("cases", query)))


def cases() -> None:
    pointers = (
        "analysis_id",
        "shadow_analysis_id",
        "withdrawal_id",
        "duplicate_of",
        "picture_id",
        "family_id",
    )
    add("cases", *(sa.Column(name, Key) for name in pointers), sa.Column("bucket", sa.BigInteger()))
    add("cases", *(required(name, sa.Boolean(), False) for name in ("released", "confirmed", "orphaned")))
    add("cases", sa.Column("warning", sa.Text()), required("recognised_at", sa.Double(), 0))
    add("cases", required("place", sa.Text(), "pending"))
    for name in ("silent_id", "outcome_id", "state_priority_id"):
        op.drop_index(f"ix_cases_{name}", "cases")
    run(
        """UPDATE cases SET
            analysis_id = (SELECT max(id) FROM analyses WHERE case_id = cases.id),
            bucket = (SELECT value FROM buckets WHERE buckets.id = cases.id),
            warning = flag, flag = CASE WHEN outcome NOT IN ('withdrawn', 'declined') THEN flag END,
            holder = NULL, token = NULL, claimed_at = NULL, lease_until = NULL,
            place = CASE WHEN outcome = 'withdrawn' THEN 'withdrawn' WHEN state = 'duplicate' THEN 'duplicate'
                WHEN silent THEN 'silent' WHEN outcome IS NULL THEN 'pending'
                WHEN outcome = 'declined' THEN 'declined' ELSE 'chart' END""",
        # A withdrawal displaced the signature, which only the history still ties to the case.
        """UPDATE cases SET withdrawal_id = decision_id, decision_id = (
            SELECT max(d.id) FROM decisions d JOIN events e ON e.actor = d.actor AND e.detail = d.verdict
            WHERE d.visit_id = cases.visit_id AND e.case_id = cases.id AND e.action = 'signed'
            AND d.id = (SELECT max(id) FROM decisions WHERE visit_id = d.visit_id AND signed_at <= e.at))
        WHERE outcome = 'withdrawn'""",
        """UPDATE cases SET duplicate_of = (SELECT max(CAST(substr(detail, 9) AS BIGINT)) FROM events
            WHERE case_id = cases.id AND action = 'duplicate') WHERE state = 'duplicate'""",
        "UPDATE reviews SET urgency = urgency + 1",
        "DROP TABLE buckets",
        "ALTER TABLE cases DROP COLUMN needs_analysis",
        "ALTER TABLE cases RENAME COLUMN signature TO cells",
    )


def copies() -> None:
    """Link the cases with the same pixels, so that a merge carries over.

    None is held: its verdict has left.
    """
    run(
        """CREATE TEMPORARY TABLE repeated AS SELECT id, first FROM (
            SELECT cases.id, min(cases.id) OVER same AS first, count(*) OVER same AS copies
            FROM cases JOIN instances ON instances.id = instance_id WHERE pixels_sha256 IN
                (SELECT pixels_sha256 FROM instances GROUP BY pixels_sha256 HAVING count(*) > 1)
            WINDOW same AS (PARTITION BY pixels_sha256, frame)) linked WHERE copies > 1""",
        "UPDATE cases SET picture_id = first, family_id = first FROM repeated WHERE repeated.id = cases.id",
        "DROP TABLE repeated",
    )


TOLD = """SELECT c.id, c.visit_id, c.place,
    CASE WHEN c.withdrawal_id IS NOT NULL THEN 'withdrawn'
        WHEN c.decision_id IS NOT NULL THEN c.id || ':d' || c.decision_id
        WHEN c.analysis_id IS NOT NULL THEN c.id || ':a' || c.analysis_id ELSE c.id || ':awaited' END AS told,
    coalesce(d.signed_at, a.created_at, 0) AS known_at
FROM cases c LEFT JOIN decisions d ON d.id = coalesce(c.withdrawal_id, c.decision_id)
LEFT JOIN analyses a ON a.id = c.analysis_id"""


def _summary_bases() -> Iterator[tuple[int, str]]:
    """A summary older than any of its visit's results told of analyses that are no longer known: number 0."""
    query = """SELECT o.id AS summary, o.created_at, told.* FROM objects o JOIN told ON told.visit_id =
    o.visit_id
        WHERE o.kind = 'pdf' AND o.id BETWEEN :first AND :last ORDER BY o.id, told.id"""
    for summary, of_visit in groupby(paged("objects", query), lambda row: row.summary):
        rows = [row for row in of_visit if row.place in ("chart", "pending", "withdrawn")]
        charted = [row.told for row in rows if row.place == "chart"]
        if any(row.known_at > row.created_at for row in rows):
            yield summary, " ".join(f"{row.id}:a0" for row in rows)
        else:
            awaited = [row.told for row in rows if row.place == "pending"]
            yield summary, " ".join(charted + awaited) if charted else "withdrawn"


def outbox() -> None:
    add("deliveries", *lease_columns(), required("may_be_there", sa.Boolean(), False))
    add(
        "objects",
        *(sa.Column(name, sa.JSON()) for name in ("envelope", "replaces")),
        sa.Column("basis", sa.Text()),
    )
    add(
        "objects",
        required("series", sa.Text(), ""),
        sa.Column("identity_id", Key),
        sa.Column("recalls", sa.JSON()),
    )
    run(
        """UPDATE deliveries SET may_be_there = TRUE WHERE delivered_at IS NOT NULL
        OR (attempts > 0 AND coalesce(error, '') NOT LIKE 'out of resources%' AND state <> 'failed')
        OR (state = 'failed' AND (attempts > 1 OR strikes > 0))""",
        f"CREATE TEMPORARY TABLE told AS {TOLD}",
        "CREATE UNIQUE INDEX told_id ON told (id)",
        "CREATE INDEX told_visit ON told (visit_id)",
    )
    computed("summaries", sa.Text(), _summary_bases())
    study = "(SELECT study_uid FROM visits WHERE visits.id = objects.visit_id)"
    same = {name: name for name in ("sop_class_uid", "series_uid", "transfer_syntax")}
    array = "json_build_array" if is_postgresql() else "json_array"
    run(
        f"""UPDATE objects SET envelope = {json_of(**same, study_uid=study)},
            replaces = CASE WHEN EXISTS (SELECT 1 FROM deliveries WHERE object_id = predecessor_id AND
            may_be_there)
                THEN {array}(predecessor_id) ELSE {array}() END,
            basis = CASE kind WHEN 'original' THEN ''
                WHEN 'pdf' THEN (SELECT value FROM summaries WHERE summaries.id = objects.id)
                ELSE (SELECT CASE WHEN known_at <= objects.created_at THEN told ELSE id || ':a0' END
                    FROM told WHERE told.id = objects.case_id) END""",
        "DROP TABLE told",
        "DROP TABLE summaries",
        "ALTER TABLE objects RENAME COLUMN sop_instance_uid TO uid",
    )
    with op.batch_alter_table("objects") as objects:
        for name in ("predecessor_id", *same):
            objects.drop_column(name)
        for name in ("envelope", "replaces", "basis"):
            objects.alter_column(name, nullable=False)


def referrals() -> None:
    """A note dealt with the findings of its time. A later finding, which it used to hide, is listed."""
    add("referrals", required("step", sa.Text(), "to_contact"), required("patient_id", Key, 0))
    add("referrals", *(required(name, sa.Boolean(), False) for name in ("signed", "urgent", "overruled")))
    of_eye = "c.visit_id = referrals.visit_id AND c.eye_key = referrals.eye_key"
    suspected = (
        f"FROM cases c WHERE {of_eye} AND c.place = 'chart' AND c.outcome || '' = 'glaucoma_suspected'"
    )
    unhandled = f"""{suspected} AND NOT EXISTS (SELECT 1 FROM handlings h
        WHERE h.case_id = c.id AND coalesce(h.decision_id, 0) = coalesce(c.decision_id, 0))"""
    index("handlings", "case_id")
    run(
        "DELETE FROM referrals WHERE closed_at IS NOT NULL AND action IS NULL",
        f"""INSERT INTO referral_steps (id, step, note, diagnosis, actor, at)
        SELECT id, 'recorded', action, '', coalesce((SELECT max(e.actor) FROM cases c JOIN events e
            ON e.case_id = c.id WHERE {of_eye} AND e.action = 'referral recorded'), ''), closed_at
        FROM referrals WHERE action IS NOT NULL""",
        f"""INSERT INTO handlings (step_id, case_id, decision_id)
        SELECT referrals.id, c.id, CASE WHEN d.signed_at <= closed_at THEN d.id END
        FROM referrals JOIN cases c ON {of_eye} LEFT JOIN decisions d ON d.id = c.decision_id
        WHERE action IS NOT NULL AND (c.id = referrals.case_id OR EXISTS
            (SELECT 1 FROM analyses a WHERE a.case_id = c.id AND a.created_at <= closed_at))""",
        f"UPDATE referrals SET step = 'recorded', overruled = NOT EXISTS (SELECT 1 {suspected}) WHERE "
        f"closed_at > 0",
        f"""UPDATE referrals SET step = 'to_contact', closed_at = NULL, case_id = (SELECT min(c.id)
        {unhandled})
        WHERE closed_at > 0 AND EXISTS (SELECT 1 {unhandled})""",
        "UPDATE referrals SET signed = (SELECT decision_id IS NOT NULL FROM cases WHERE id = "
        "referrals.case_id)",
        "UPDATE referrals SET patient_id = (SELECT identity_id FROM visits WHERE id = referrals.visit_id)",
        "ALTER TABLE referrals DROP COLUMN action",
    )


def visits() -> None:
    for name in ("patient_key", "id_search", "name_search", "pdf_due"):
        op.drop_index(f"ix_visits_{name}", "visits")
    names = ("patient_key", "patient_id", "issuer", "patient_name", "birth_date", "id_search", "name_search")
    with op.batch_alter_table("visits") as table:
        for name in (*names, "revision", "pdf_due"):
            table.drop_column(name)
        table.create_foreign_key(op.f("fk_visits_identity_id"), "identities", ["identity_id"], ["id"])


def indexes() -> None:
    op.drop_index("ix_instances_kept", "instances")
    index("patients", "merged_into")
    for column in ("origin_id", "owner_id", "id_search", "name_search"):
        index("identities", column)
    index("visits", "study_date")
    index("visits", "identity_id", "study_date")
    index("visits", "change_number", "id")
    index("objects", "identity_id", where="identity_id IS NOT NULL")
    index("handlings", "step_id")
    index("referrals", "patient_id", "opened_at")
    index("changes", "state", "priority", "not_before")
    for columns in (("state", "priority", "id"), ("outcome", "id"), ("place", "id")):
        index("cases", *columns)
    index("cases", "id", name="shadow", where="shadow_analysis_id IS NOT NULL")
    index("cases", "bucket", where="bucket IS NOT NULL")
    index("cases", "family_id", name="family", where="family_id IS NOT NULL")
    for table in ("cases", "changes", "deliveries"):
        index(table, "holder", where="holder IS NOT NULL")
    for table in ("patients", "identities", "referral_steps") if is_postgresql() else ():
        run(
            f"SELECT setval(pg_get_serial_sequence('{table}', 'id'), coalesce(max(id), 0) + 1, FALSE) "
            f"FROM {table}"
        )
    if is_postgresql():
        run("ANALYZE")


STEPS: tuple[Callable[[], None], ...] = (
    new_tables, patients, unfinished_reports, picture_index, cases, copies, outbox, referrals, visits,
    indexes,
)  # fmt: skip


def upgrade() -> None:
    announce = op.get_context().config.attributes["progress"]
    for number, step in enumerate(STEPS, 1):
        announce(f"format {revision}, step {number} of {len(STEPS)}: {step.__name__.replace('_', ' ')}")
        step()
