"""Patients, photographs and results. Columns marked "derived" are copies of `standing`, for searching."""

from enum import IntEnum, StrEnum

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    Text,
    UniqueConstraint,
)

from retigon_node.chart.facts import CaseState
from retigon_node.store.tables.columns import Key, Sorted, leased, link, required, table, where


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


patients = table("patients", link("merged_into", "patients", nullable=True, index=True))

identities = table(
    "identities",
    required("key", Text, unique=True),
    link("origin_id", "patients", index=True),  # The patient that it came with, to whom a split returns it.
    link("owner_id", "patients", index=True),  # The patient that it belongs to now.
    required("is_current", Boolean),  # True of exactly one for each origin.
    required("fields", JSON),
    required("id_search", Sorted, index=True),
)

visits = table(
    "visits",
    required("key", Text, unique=True),
    link("identity_id", "identities", nullable=True),
    required("study_uid", Sorted, index=True),
    required("study_date", Text, index=True),
    required("accession_search", Sorted, index=True),
    Column("withdrawn_at", Double),
    Column("forgotten", Text),  # "retention" or "erasure". It then has no identity.
    required("change_number", BigInteger, default=0),  # Rises with each change to any visit, in commit order.
    Index(None, "identity_id", "study_date"),
    Index(None, "change_number", "id"),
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
    required("urgent", Boolean, default=False),
    required("other_finding", Text, default=""),
)

cases = table(
    "cases",
    link("instance_id", "instances"),
    link("visit_id", "visits", index=True),
    required("frame", Integer),
    required("eye", Text),
    required("eye_key", Text),
    required("priority", Integer),
    required("state", Text),
    *leased("cases"),
    required("queued_at", Double),
    required("received_at", Double, index=True),
    Column("analysis_id", Key),
    Column("shadow_analysis_id", Key),  # A later analysis, made in shadow, that waits to be released.
    link("decision_id", "decisions", nullable=True),  # The signature.
    Column("withdrawal_id", Key),
    Column("duplicate_of", Key),
    required("silent", Boolean),
    required("released", Boolean, default=False),
    required("confirmed", Boolean, default=False),
    required("orphaned", Boolean, default=False),
    required("reviewed_elsewhere", Boolean, default=False),
    required("audit", Boolean, default=False),
    Column("warning", Text),
    Column("cells", LargeBinary),  # See `likeness`, for this and its bucket.
    Column("bucket", BigInteger),
    Column("picture_id", Key),
    Column("family_id", Key),  # Shared by cases that a picture or a UID connects.
    required("recognised_at", Double, default=0),
    required("place", Text),  # Derived, like the next two.
    Column("outcome", Text),
    Column("flag", Text),
    _states(CaseState),
    UniqueConstraint("instance_id", "frame"),
    Index(None, "state", "priority", "id"),
    Index(None, "outcome", "id"),
    Index(None, "place", "id"),
    Index("ix_cases_flag", "id", **where("flag IS NOT NULL")),
    Index("ix_cases_shadow", "id", **where("shadow_analysis_id IS NOT NULL")),
    Index("ix_cases_bucket", "bucket", **where("bucket IS NOT NULL")),
    Index("ix_cases_family", "family_id", **where("family_id IS NOT NULL")),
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

changes = table(
    "changes",
    link("visit_id", "visits"),
    required("job", Text),
    required("priority", Integer),
    required("state", Text),
    *leased("changes"),
    required("queued_at", Double),
    UniqueConstraint("visit_id", "job"),
    Index(None, "state", "priority", "not_before"),
)

objects = table(
    "objects",
    link("visit_id", "visits", index=True),
    link("case_id", "cases", nullable=True, index=True),
    required("kind", Text),
    required("uid", Text),
    required("envelope", JSON),  # What its transport needs to know of it.
    required("basis", Text),
    required("replaces", JSON),
    Column("recalls", JSON(none_as_null=True)),
    required("series", Text, default=""),
    Column("identity_id", Key),
    Column("path", Text),
    required("sha256", Text),
    required("created_at", Double),
    Index("ix_objects_identity_id", "identity_id", **where("identity_id IS NOT NULL")),
)

deliveries = table(
    "deliveries",
    link("object_id", "objects"),
    required("destination", Text),
    required("state", Text),
    *leased("deliveries"),
    required("may_be_there", Boolean, default=False),
    required("strikes", Integer, default=0),
    Column("first_failed_at", Double),
    Column("last_failed_at", Double),
    required("created_at", Double),
    Column("delivered_at", Double),
    _states(DeliveryState),
    UniqueConstraint("object_id", "destination"),
    Index(None, "state", "destination", "not_before", "id"),
)

strays = table(
    "strays",
    *(
        required(name, Text)
        for name in ("study_uid", "series_uid", "sop_class_uid", "sop_instance_uid", "source_uid")
    ),
    required("made_at", Double),
    required("last_object_id", Key),
    UniqueConstraint("study_uid", "sop_instance_uid"),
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

referral_steps = table(
    "referral_steps",
    required("step", Text),
    required("note", Text),
    required("diagnosis", Text, default=""),
    required("actor", Text),
    required("at", Double),
)

handlings = table(  # The findings that each step dealt with.
    "handlings",
    link("step_id", "referral_steps", index=True),
    link("case_id", "cases", index=True),
    Column("decision_id", Key),
)

referrals = table(  # Derived: a row for each eye that is referred or has had a step.
    "referrals",
    link("visit_id", "visits", index=True),
    link("case_id", "cases"),
    required("patient_id", Key),
    required("eye_key", Text),
    required("step", Text),
    required("signed", Boolean),
    required("urgent", Boolean),
    required("overruled", Boolean),
    required("opened_at", Double),
    Column("closed_at", Double),
    Index("ix_referrals_open", "id", **where("closed_at IS NULL")),
    Index(None, "patient_id", "opened_at"),
)

tombstones = table("tombstones", required("hash", Text, unique=True))
