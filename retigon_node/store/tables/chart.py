"""Patients, their photographs and results."""

from enum import IntEnum, StrEnum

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
    Text,
    UniqueConstraint,
)

from retigon_node.store.tables.columns import Key, Sorted, link, required, table, where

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


def _states(states: type[StrEnum]) -> CheckConstraint:
    return CheckConstraint(f"state IN ({', '.join(repr(state.value) for state in states)})", name="state")


visits = table(
    "visits",
    required("key", Text, unique=True),
    Column("patient_key", Text, index=True),
    required("patient_id", Text),
    required("issuer", Text),
    required("patient_name", Text),
    required("birth_date", Text),
    required("study_uid", Sorted, index=True),
    required("study_date", Text),
    required("id_search", Sorted, index=True),
    required("name_search", Sorted, index=True),
    required("accession_search", Sorted, index=True),
    required("revision", Integer, default=0),
    Column("pdf_due", Double),
    Index("ix_visits_pdf_due", "pdf_due", **where("pdf_due IS NOT NULL")),
)

instances = table(
    "instances",
    required("fingerprint", Text, unique=True),
    required("sop_instance_uid", Text, index=True),
    required("pixels_sha256", Text),
    required("sha256", Text),
    Column("path", Text),
    required("size", BigInteger),
    required("from_archive", Boolean),
    required("sender", Text),
    required("camera", Text),
    required("header", JSON),
    required("received_at", Double),
    Index(None, "pixels_sha256", "id"),
    Index(None, "camera", "id"),
    Index("ix_instances_kept", "id", **where("path IS NOT NULL")),
)

decisions = table(
    "decisions",
    link("visit_id", "visits", index=True),
    Column("verdict", Text),
    required("actor", Text),
    required("signer", Text),
    required("comment", Text),
    required("selection", Text),
    required("signed_at", Double),
)

cases = table(
    "cases",
    link("instance_id", "instances"),
    link("visit_id", "visits", index=True),
    link("decision_id", "decisions", nullable=True),
    required("frame", Integer),
    required("eye", Text),
    required("eye_key", Text),  # The eye; but nothing says that two unknown eyes are the same one.
    required("priority", Integer),
    required("silent", Boolean),
    required("state", Text),
    required("needs_analysis", Boolean, default=True),
    required("not_before", Double, default=0),
    required("attempts", Integer, default=0),
    required("crashes", Integer, default=0),
    required("run_alone", Boolean, default=False),
    required("reviewed_elsewhere", Boolean, default=False),
    required("audit", Boolean, default=False),
    Column("holder", Text),
    Column("token", Text),
    Column("claimed_at", Double),
    Column("lease_until", Double),
    Column("error", Text),
    Column("outcome", Text),  # A copy of the prevailing outcome, for searching.
    Column("flag", Text),
    Column("signature", LargeBinary),
    required("queued_at", Double),
    required("received_at", Double, index=True),
    _states(CaseState),
    UniqueConstraint("instance_id", "frame"),
    Index(None, "state", "priority", "id"),
    Index(None, "outcome", "id"),
    Index(None, "silent", "id"),
    Index("ix_cases_flag", "id", **where("flag IS NOT NULL")),
)

analyses = table(
    "analyses",
    link("case_id", "cases", index=True),
    required("outcome", Text),
    Column("unfamiliarity", Double),
    required("finding", JSON),
    required("seconds", Double),
    required("created_at", Double, index=True),
)

objects = table(
    "objects",
    link("visit_id", "visits", index=True),
    link("case_id", "cases", nullable=True, index=True),
    required("kind", Text),
    required("sop_class_uid", Text),
    required("sop_instance_uid", Text),
    required("series_uid", Text),
    required("transfer_syntax", Text),
    Column("predecessor_id", Key, ForeignKey("objects.id")),
    Column("path", Text),
    required("sha256", Text),
    required("created_at", Double),
)

deliveries = table(
    "deliveries",
    link("object_id", "objects"),
    required("destination", Text),
    required("state", Text),
    required("not_before", Double),
    required("attempts", Integer, default=0),
    required("strikes", Integer, default=0),
    Column("first_failed_at", Double),
    Column("last_failed_at", Double),
    Column("error", Text),
    required("created_at", Double),
    Column("delivered_at", Double),
    _states(DeliveryState),
    UniqueConstraint("object_id", "destination"),
    Index(None, "state", "destination", "not_before", "id"),
)

commitments = table(
    "commitments",
    link("delivery_id", "deliveries", index=True),
    required("transaction_uid", Text, index=True),
)

events = table(
    "events",
    link("case_id", "cases", nullable=True, index=True),
    required("at", Double),
    required("actor", Text),
    required("action", Text),
    required("detail", Text),
    required("audited", Boolean),
    Index("ix_events_audit", "id", **where("audited")),
)

reviews = table(
    "reviews",
    link("visit_id", "visits", index=True),
    link("case_id", "cases"),
    required("eye_key", Text),
    required("uid", Text, unique=True),
    required("reason", Text),
    required("urgency", Integer),
    required("opened_at", Double),
    Column("claimant", Text),
    Column("claim_until", Double),
    Column("step", JSON(none_as_null=True)),  # The transaction and performed attributes of a UPS claim.
    Column("closed_at", Double),
    Column("closure", Text),
    Index("uq_reviews_open", "visit_id", "eye_key", unique=True, **where("closed_at IS NULL")),
    Index("ix_reviews_order", "urgency", "id", **where("closed_at IS NULL")),
)

referrals = table(
    "referrals",
    link("visit_id", "visits", index=True),
    link("case_id", "cases"),
    required("eye_key", Text),
    required("opened_at", Double),
    Column("closed_at", Double),
    Column("action", Text),
    Index("ix_referrals_open", "id", **where("closed_at IS NULL")),
)
