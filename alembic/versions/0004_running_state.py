"""Cases are counted as they change, and processes and destinations say more of how they are."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    key = ("state", "place", "outcome", "flag")
    op.create_table(
        "counts",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        *(sa.Column(name, sa.Text(), nullable=False) for name in key),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.UniqueConstraint(*key),
    )
    for name in ("worked_at", "clock", "scrub_due"):
        op.add_column("node", sa.Column(name, sa.Double()))
    for name in ("checked_at", "answered_at", "refused_at"):
        op.add_column("destinations", sa.Column(name, sa.Double()))
    op.add_column("destinations", sa.Column("refusal", sa.Text()))
    op.add_column("refusals", sa.Column("resolved", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("processes", sa.Column("running", sa.JSON()))
    is_open = sa.text("closed_at IS NULL")
    for table in ("reviews", "referrals"):
        columns = ["opened_at", "closed_at"]
        op.create_index(f"ix_{table}_waiting", table, columns, sqlite_where=is_open, postgresql_where=is_open)
