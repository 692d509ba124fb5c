"""Alembic's entry point. `kernelfarm migrate` hands it a connection, in a transaction that it commits itself."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], render_as_batch=True)
with context.begin_transaction():
    context.run_migrations()
