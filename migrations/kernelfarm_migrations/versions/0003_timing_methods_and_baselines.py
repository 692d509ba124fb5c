"""A time records the method that took it, and a baseline its version and the time of its first choice."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

WHOLE = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    for table in ("measurements", "winners"):
        op.add_column(table, sa.Column("timing_method", sa.SmallInteger(), nullable=False, server_default="1"))
    for table in ("devices", "winners"):
        op.add_column(table, sa.Column("baseline_version", sa.Text(), nullable=True))
    op.add_column("winners", sa.Column("first_choice_ns", WHOLE, nullable=True))
    # Only the first choice was timed.
    op.execute("UPDATE winners SET first_choice_ns = baseline_ns")
