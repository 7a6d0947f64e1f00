"""The node as a whole."""

from sqlalchemy import (
    Boolean,
    Column,
    Double,
    Integer,
    Text,
    UniqueConstraint,
)

from retigon_node.store.tables.columns import required, table

node = table(
    "node",
    required("device_uid", Text),
    required("secret", Text),
    required("delivery_paused", Boolean, default=False),
)

destinations = table(
    "destinations",
    required("name", Text, unique=True),
    Column("last_success_at", Double),
    Column("error", Text),
)

refusals = table(
    "refusals",
    required("sender", Text),
    required("reason", Text),
    required("count", Integer),
    required("last_at", Double),
    UniqueConstraint("sender", "reason"),
)

processes = table(
    "processes",
    required("name", Text, unique=True),
    required("role", Text),
    required("seen_at", Double),
    Column("error", Text),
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
