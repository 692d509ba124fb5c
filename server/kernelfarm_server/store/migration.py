"""Sets up and upgrades the schema through Alembic."""

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from kernelfarm_server.errors import SchemaMismatch
from kernelfarm_server.store.database import Database

# Any number will do, as long as every replica takes the same lock.
_MIGRATION_LOCK = 0x6B6661726D


def migrate(database: Database, *, only_if_empty: bool = False) -> str:
    """Brings the schema to this version's revision, and returns that revision."""
    config = Config()
    config.set_main_option("script_location", "kernelfarm_migrations:.")
    known = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]
    with database.alter() as connection:
        if connection.dialect.name == "postgresql":
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        found = MigrationContext.configure(connection).get_current_revision()
        if found is not None and found not in known:
            raise SchemaMismatch(
                f"the database is at revision {found}, which is newer than this kernelfarm. Upgrade it"
            )
        if found is not None and found != known[0] and only_if_empty:
            raise SchemaMismatch(f"the database is at revision {found}, not {known[0]}. Run 'kernelfarm migrate'")
        if found != known[0]:
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
    return known[0]
