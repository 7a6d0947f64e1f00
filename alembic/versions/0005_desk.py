"""Names are filed by word; notes can be corrected; blind labels; coordinators and a provider's accounts."""

from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from alembic import op

from retigon_node.store.names import words
from retigon_node.store.sql import search_key

revision = "0005"
down_revision = "0004"

Key = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
Sorted = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
PAGE = 20_000


def is_postgresql() -> bool:
    return op.get_bind().dialect.name == "postgresql"


def part(column: str, name: str) -> str:
    return f"({column} ->> '{name}')" if is_postgresql() else f"json_extract({column}, '$.{name}')"


def required(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False)


def link(name: str, target: str, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, Key, sa.ForeignKey(f"{target}.id"), nullable=False, **options)


def create(name: str, *parts: Any) -> None:
    op.create_table(name, sa.Column("id", Key, primary_key=True), *parts)


def pages(table: str, query: str) -> Iterator[Any]:
    """Of a query that has `:first` and `:last`, for each range of a table's ids in turn."""
    db = op.get_bind()
    for first in range(0, (db.scalar(sa.text(f"SELECT max(id) FROM {table}")) or 0) + 1, PAGE):
        yield db.execute(sa.text(query), {"first": first, "last": first + PAGE - 1}).all()


def fill(target: str, rows: list[tuple[int, str]]) -> None:
    if not rows:
        return
    if is_postgresql():
        values, parameters = (
            "SELECT * FROM unnest(%b::bigint[], %b::text[])",
            [tuple(map(list, zip(*rows, strict=True)))],
        )
    else:
        values, parameters = "VALUES (?, ?)", rows
    op.get_bind().exec_driver_sql(f"INSERT INTO {target} {values} ON CONFLICT DO NOTHING", parameters)


def names() -> None:
    op.create_table(
        "name_words",
        sa.Column("identity_id", Key, primary_key=True),
        sa.Column("word", Sorted, primary_key=True),
        *(
            ()
            if is_postgresql()
            else (sa.ForeignKeyConstraint(["identity_id"], ["identities.id"], ondelete="CASCADE"),)
        ),
        sqlite_with_rowid=False,
    )
    query = f"SELECT id, {part('fields', 'patient_name')} FROM identities WHERE id BETWEEN :first AND :last"
    for page in pages("identities", query):
        fill("name_words", [(row, word) for row, name in page for word in sorted(words(name or ""))])
    if is_postgresql():  # Afterwards, it is checked in one pass.
        key = op.f("fk_name_words_identity_id")
        op.create_foreign_key(key, "name_words", "identities", ["identity_id"], ["id"], ondelete="CASCADE")
    op.create_index("ix_name_words_word_identity_id", "name_words", ["word", "identity_id"])
    op.drop_index("ix_identities_name_search", "identities")
    op.execute("ALTER TABLE identities DROP COLUMN name_search")


def accessions() -> None:
    create(
        "further_accessions",
        link("visit_id", "visits"),
        required("accession_search", Sorted),
        sa.UniqueConstraint("visit_id", "accession_search"),
    )
    number = part("header", "accession_number")
    query = f"""SELECT visit_id, accession_search, {number} FROM cases
        JOIN instances ON instances.id = instance_id JOIN visits ON visits.id = visit_id
        WHERE cases.id BETWEEN :first AND :last AND lower({number}) NOT IN ('', accession_search)"""
    for page in pages("cases", query):
        rows = [(visit, key) for visit, first, typed in page if (key := search_key(typed)) not in ("", first)]
        fill("further_accessions (visit_id, accession_search)", rows)
    op.create_index("ix_further_accessions_accession_search", "further_accessions", ["accession_search"])


def desk() -> None:
    texts = (required(name, sa.Text()) for name in ("note", "diagnosis", "corrected_by"))
    create("earlier_notes", link("step_id", "referral_steps"), *texts, required("corrected_at", sa.Double()))
    op.create_index("ix_earlier_notes_step_id", "earlier_notes", ["step_id"])
    create(
        "labels",
        link("case_id", "cases", unique=True),
        *(sa.Column(name, sa.Text()) for name in ("label", "reader")),
        *(sa.Column(name, sa.Double()) for name in ("claim_until", "labelled_at")),
    )
    claimed = sa.text("closed_at IS NULL AND claimant IS NOT NULL")
    op.create_index(
        "ix_reviews_claimant", "reviews", ["claimant"], sqlite_where=claimed, postgresql_where=claimed
    )
    audited = sa.text("audit")
    op.create_index("ix_cases_audit", "cases", ["id"], sqlite_where=audited, postgresql_where=audited)
    op.create_index("ix_referrals_step", "referrals", ["step", "overruled"])
    op.add_column("users", sa.Column("coordinator", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("users", sa.Column("subject", sa.Text()))
    op.create_index("ix_users_subject", "users", ["subject"], unique=True)
    if is_postgresql():
        op.execute("ANALYZE name_words")


def upgrade() -> None:
    announce = op.get_context().config.attributes["progress"]
    for number, step in enumerate(steps := (names, accessions, desk), 1):
        announce(f"format {revision}, step {number} of {len(steps)}: {step.__name__}")
        step()
