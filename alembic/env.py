"""Runs on the connection that `retigon_node.store.migrate` passes in."""

from alembic import context

from retigon_node.store.tables import metadata

context.configure(
    connection=context.config.attributes["connection"], target_metadata=metadata, render_as_batch=True
)
with context.begin_transaction():
    context.run_migrations()
