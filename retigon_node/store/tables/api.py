"""Who may read the results API."""

from sqlalchemy import Column, Double, Text

from retigon_node.store.tables.columns import required, table

tokens = table(
    "api_tokens",
    required("name", Text, unique=True),
    required("token_sha256", Text, unique=True),
    required("created_at", Double),
    Column("expires_at", Double),
    Column("used_at", Double),
)
