"""Who may log in."""

from sqlalchemy import (
    Boolean,
    Column,
    Double,
    Text,
)

from retigon_node.store.tables.columns import link, required, table

users = table(
    "users",
    required("name", Text, unique=True),
    required("full_name", Text),
    required("reviewer", Boolean),
    required("administrator", Boolean),
    required("coordinator", Boolean, default=False),
    required("password_hash", Text),
    Column("subject", Text, index=True, unique=True),  # A provider's account has this, and no password.
    required("disabled", Boolean, default=False),
)

sessions = table(
    "sessions",
    link("user_id", "users", index=True),
    required("token_sha256", Text, unique=True),
    required("started_at", Double),
    required("seen_at", Double),
)

login_attempts = table(
    "login_attempts",
    required("key", Text, index=True),
    required("at", Double),
)
