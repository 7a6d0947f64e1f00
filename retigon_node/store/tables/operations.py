"""The node as a whole."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    Text,
    UniqueConstraint,
)

from retigon_node.store.tables.chart import referrals, reviews
from retigon_node.store.tables.columns import required, table, where

node = table(
    "node",
    required("device_uid", Text),
    required("secret", Text),
    required("delivery_paused", Boolean, default=False),
    Column("worked_at", Double),  # When a worker last finished a job. See `store.counters`.
    Column("clock", Double),  # The time when a node last looked. See `store.clock`.
    Column("scrub_due", Double),  # An erasure may have left traces. See `services.forgetting`.
)

counts = table(  # See `store.counters`.
    "counts",
    required("state", Text),
    required("place", Text),
    required("outcome", Text),
    required("flag", Text),
    required("number", BigInteger),
    UniqueConstraint("state", "place", "outcome", "flag"),
)

# So that what waits for a person is counted, and its age found, without reading a row.
Index("ix_reviews_waiting", reviews.c.opened_at, reviews.c.closed_at, **where("closed_at IS NULL"))
Index("ix_referrals_waiting", referrals.c.opened_at, referrals.c.closed_at, **where("closed_at IS NULL"))

destinations = table(
    "destinations",
    required("name", Text, unique=True),
    Column("last_success_at", Double),
    Column("error", Text),
    Column("checked_at", Double),  # The last probe, or failure to connect.
    Column("answered_at", Double),  # The last probe that it answered.
    Column("refusal", Text),
    Column("refused_at", Double),
)

refusals = table(
    "refusals",
    required("sender", Text),
    required("reason", Text),
    required("count", Integer),
    required("last_at", Double),
    required("resolved", Boolean, default=False),
    UniqueConstraint("sender", "reason"),
)

processes = table(
    "processes",
    required("name", Text, unique=True),
    required("role", Text),
    required("seen_at", Double),
    Column("error", Text),
    Column("running", JSON(none_as_null=True)),  # An `services.running.Running`.
)

camera_days = table(
    "camera_days",
    required("day", Integer),
    required("camera", Text),
    required("photographs", Integer),
    required("positive", Integer),
    required("uncertain", Integer),
    required("ungradable", Integer),
    Column("unfamiliarity", Double),
    UniqueConstraint("day", "camera"),
)

backfills = table(
    "backfills",
    required("key", Text, unique=True),
)

turns = table(
    "turns",
    required("job", Text, unique=True),
    required("due", Double),
)
