"""A device has any number of environments, an environment has no kind, and a size may have no count of operations.

Columns are dropped in batch mode, which copies the table on SQLite, because its version 3.34 cannot drop one.
"""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

WHOLE = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    _list_environments_of_devices()
    with op.batch_alter_table("environments") as environments:
        environments.drop_column("kind")
    with op.batch_alter_table("targets") as targets:
        targets.alter_column("operations", nullable=True)
    with op.batch_alter_table("winners") as winners:
        # It was always the target's operations over the winner's time.
        winners.drop_column("gflops")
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
    with op.batch_alter_table("devices") as devices:
        devices.drop_column("library_environment_id")
