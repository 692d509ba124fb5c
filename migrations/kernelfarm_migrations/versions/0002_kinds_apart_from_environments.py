"""A device has any number of environments, an environment has no kind, and a size may have no count of operations.

No table is made anew: SQLite cannot drop a table that others refer to while it checks foreign keys.
"""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

WHOLE = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    _list_environments_of_devices()
    op.drop_column("environments", "kind")
    _let_operations_be_null()
    # It was always the target's operations over the winner's time.
    op.drop_column("winners", "gflops")
    op.alter_column("targets", "reference_solution_id", new_column_name="yardstick_solution_id")
    op.alter_column("targets", "reference_score_ns", new_column_name="yardstick_score_ns")
    op.alter_column("measurements", "reference_ns", new_column_name="yardstick_ns")
    op.execute("UPDATE targets SET state = 'qualifier' WHERE state = 'heat'")


def _list_environments_of_devices() -> None:
    op.create_table(
        "device_environments",
        sa.Column("device_id", WHOLE, nullable=False),
        sa.Column("environment_id", sa.String(length=32), nullable=False),
        sa.ForeignKeyConstraint(["device_id"], ["devices.id"], name="fk_device_environments_device_id"),
        sa.ForeignKeyConstraint(["environment_id"], ["environments.id"], name="fk_device_environments_environment_id"),
        sa.PrimaryKeyConstraint("device_id", "environment_id", name="pk_device_environments"),
    )
    op.execute(
        "INSERT INTO device_environments (device_id, environment_id) SELECT id, environment_id FROM devices "
        "UNION SELECT id, library_environment_id FROM devices WHERE library_environment_id IS NOT NULL"
    )
    op.drop_column("devices", "library_environment_id")


def _let_operations_be_null() -> None:
    """Moves the values to a new column, because SQLite cannot take NOT NULL off an old one."""
    op.alter_column("targets", "operations", new_column_name="required_operations")
    op.add_column("targets", sa.Column("operations", sa.Double(), nullable=True))
    op.execute("UPDATE targets SET operations = required_operations")
    op.drop_column("targets", "required_operations")
