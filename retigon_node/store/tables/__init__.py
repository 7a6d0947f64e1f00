"""The schema. Times are seconds since 1970 by the database's clock; paths are relative to data_dir."""

from retigon_node.shipped import shipped
from retigon_node.store.tables import accounts, api, chart, desk, operations
from retigon_node.store.tables.columns import metadata

__all__ = ["REVISION", "accounts", "api", "chart", "desk", "metadata", "operations"]

REVISION = max(path.name[:4] for path in shipped("alembic/versions").glob("*.py"))
"""The migration that these tables match."""
