"""The schema. Times are seconds since 1970 by the database's clock; paths are relative to data_dir."""

from enum import IntEnum, StrEnum
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    text,
)

REVISION = "0001"
"""The migration that these tables match."""

WITHDRAWN = "withdrawn"


class CaseState(StrEnum):
    QUEUED = "queued"
    WORKING = "working"
    DONE = "done"
    FAILED = "failed"
    DUPLICATE = "duplicate"


class DeliveryState(StrEnum):
    WAITING = "waiting"
    UNCOMMITTED = "uncommitted"
    DELIVERED = "delivered"
    FAILED = "failed"
    CANCELLED = "cancelled"


UNDELIVERED = (DeliveryState.WAITING, DeliveryState.UNCOMMITTED, DeliveryState.FAILED)


class Priority(IntEnum):
    LIVE = 0
    BULK = 1


metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "ck": "ck_%(table_name)s_%(constraint_name)s",
    }
)

Key = BigInteger().with_variant(Integer(), "sqlite")
Sorted = Text().with_variant(Text(collation="C"), "postgresql")
"""Compared byte by byte, so that an index can answer a search by prefix."""


def _table(name: str, *parts: Any) -> Table:
    return Table(name, metadata, Column("id", Key, primary_key=True), *parts)


def _required(name: str, kind: Any, **options: Any) -> Column[Any]:
    return Column(name, kind, nullable=False, **options)


def _link(table: str, *, nullable: bool = False, index: bool = False) -> Column[Any]:
    name = table.replace("ies", "y").removesuffix("s")
    return Column(f"{name}_id", Key, ForeignKey(f"{table}.id"), nullable=nullable, index=index)


def _where(condition: str) -> dict[str, Any]:
    return {"sqlite_where": text(condition), "postgresql_where": text(condition)}


def _states(states: type[StrEnum]) -> CheckConstraint:
    return CheckConstraint(f"state IN ({', '.join(repr(state.value) for state in states)})", name="state")


node = _table(
    "node",
    _required("device_uid", Text),
    _required("secret", Text),
    _required("delivery_paused", Boolean, default=False),
)

visits = _table(
    "visits",
    _required("key", Text, unique=True),
    Column("patient_key", Text, index=True),
    _required("patient_id", Text),
    _required("issuer", Text),
    _required("patient_name", Text),
    _required("birth_date", Text),
    _required("study_uid", Sorted, index=True),
    _required("study_date", Text),
    _required("id_search", Sorted, index=True),
    _required("name_search", Sorted, index=True),
    _required("accession_search", Sorted, index=True),
    _required("revision", Integer, default=0),
    Column("pdf_due", Double),
    Index("ix_visits_pdf_due", "pdf_due", **_where("pdf_due IS NOT NULL")),
)

instances = _table(
    "instances",
    _required("fingerprint", Text, unique=True),
    _required("sop_instance_uid", Text, index=True),
    _required("pixels_sha256", Text),
    _required("sha256", Text),
    Column("path", Text),
    _required("size", BigInteger),
    _required("from_archive", Boolean),
    _required("sender", Text),
    _required("camera", Text),
    _required("header", JSON),
    _required("received_at", Double),
    Index(None, "pixels_sha256", "id"),
    Index(None, "camera", "id"),
    Index("ix_instances_kept", "id", **_where("path IS NOT NULL")),
)

decisions = _table(
    "decisions",
    _link("visits", index=True),
    Column("verdict", Text),
    _required("actor", Text),
    _required("signer", Text),
    _required("comment", Text),
    _required("selection", Text),
    _required("signed_at", Double),
)

cases = _table(
    "cases",
    _link("instances"),
    _link("visits", index=True),
    _link("decisions", nullable=True),
    _required("frame", Integer),
    _required("eye", Text),
    _required("eye_key", Text),  # The eye; but nothing says that two unknown eyes are the same one.
    _required("priority", Integer),
    _required("silent", Boolean),
    _required("state", Text),
    _required("needs_analysis", Boolean, default=True),
    _required("not_before", Double, default=0),
    _required("attempts", Integer, default=0),
    _required("crashes", Integer, default=0),
    _required("run_alone", Boolean, default=False),
    _required("reviewed_elsewhere", Boolean, default=False),
    _required("audit", Boolean, default=False),
    Column("holder", Text),
    Column("token", Text),
    Column("claimed_at", Double),
    Column("lease_until", Double),
    Column("error", Text),
    Column("outcome", Text),  # A copy of the prevailing outcome, for searching.
    Column("flag", Text),
    Column("signature", LargeBinary),
    _required("queued_at", Double),
    _required("received_at", Double, index=True),
    _states(CaseState),
    UniqueConstraint("instance_id", "frame"),
    Index(None, "state", "priority", "id"),
    Index(None, "outcome", "id"),
    Index(None, "silent", "id"),
    Index("ix_cases_flag", "id", **_where("flag IS NOT NULL")),
)

analyses = _table(
    "analyses",
    _link("cases", index=True),
    _required("outcome", Text),
    Column("unfamiliarity", Double),
    _required("finding", JSON),
    _required("seconds", Double),
    _required("created_at", Double, index=True),
)

objects = _table(
    "objects",
    _link("visits", index=True),
    _link("cases", nullable=True, index=True),
    _required("kind", Text),
    _required("sop_class_uid", Text),
    _required("sop_instance_uid", Text),
    _required("series_uid", Text),
    _required("transfer_syntax", Text),
    Column("predecessor_id", Key, ForeignKey("objects.id")),
    Column("path", Text),
    _required("sha256", Text),
    _required("created_at", Double),
)

deliveries = _table(
    "deliveries",
    _link("objects"),
    _required("destination", Text),
    _required("state", Text),
    _required("not_before", Double),
    _required("attempts", Integer, default=0),
    _required("strikes", Integer, default=0),
    Column("first_failed_at", Double),
    Column("last_failed_at", Double),
    Column("error", Text),
    _required("created_at", Double),
    Column("delivered_at", Double),
    _states(DeliveryState),
    UniqueConstraint("object_id", "destination"),
    Index(None, "state", "destination", "not_before", "id"),
)

commitments = _table(
    "commitments",
    _link("deliveries", index=True),
    _required("transaction_uid", Text, index=True),
)

destinations = _table(
    "destinations",
    _required("name", Text, unique=True),
    Column("last_success_at", Double),
    Column("error", Text),
)

events = _table(
    "events",
    _link("cases", nullable=True, index=True),
    _required("at", Double),
    _required("actor", Text),
    _required("action", Text),
    _required("detail", Text),
    _required("audited", Boolean),
    Index("ix_events_audit", "id", **_where("audited")),
)

reviews = _table(
    "reviews",
    _link("visits", index=True),
    _link("cases"),
    _required("eye_key", Text),
    _required("uid", Text, unique=True),
    _required("reason", Text),
    _required("urgency", Integer),
    _required("opened_at", Double),
    Column("claimant", Text),
    Column("claim_until", Double),
    Column("step", JSON(none_as_null=True)),  # The transaction and performed attributes of a UPS claim.
    Column("closed_at", Double),
    Column("closure", Text),
    Index("uq_reviews_open", "visit_id", "eye_key", unique=True, **_where("closed_at IS NULL")),
    Index("ix_reviews_order", "urgency", "id", **_where("closed_at IS NULL")),
)

referrals = _table(
    "referrals",
    _link("visits", index=True),
    _link("cases"),
    _required("eye_key", Text),
    _required("opened_at", Double),
    Column("closed_at", Double),
    Column("action", Text),
    Index("ix_referrals_open", "id", **_where("closed_at IS NULL")),
)

users = _table(
    "users",
    _required("name", Text, unique=True),
    _required("full_name", Text),
    _required("reviewer", Boolean),
    _required("administrator", Boolean),
    _required("password_hash", Text),
    _required("disabled", Boolean, default=False),
)

sessions = _table(
    "sessions",
    _link("users", index=True),
    _required("token_sha256", Text, unique=True),
    _required("started_at", Double),
    _required("seen_at", Double),
)

login_attempts = _table(
    "login_attempts",
    _required("key", Text, index=True),
    _required("at", Double),
)

refusals = _table(
    "refusals",
    _required("sender", Text),
    _required("reason", Text),
    _required("count", Integer),
    _required("last_at", Double),
    UniqueConstraint("sender", "reason"),
)

processes = _table(
    "processes",
    _required("name", Text, unique=True),
    _required("role", Text),
    _required("seen_at", Double),
    Column("error", Text),
)

camera_days = _table(
    "camera_days",
    _required("day", Integer),
    _required("camera", Text),
    _required("photographs", Integer),
    _required("positive", Integer),
    _required("uncertain", Integer),
    _required("ungradable", Integer),
    Column("unfamiliarity", Double),
    UniqueConstraint("day", "camera"),
)

backfills = _table(
    "backfills",
    _required("key", Text, unique=True),
)

turns = _table(
    "turns",
    _required("job", Text, unique=True),
    _required("due", Double),
)
