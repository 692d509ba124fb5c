"""What decides whether a result is trusted, and the dashboard's sessions."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

WHOLE = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.add_column("measurements", sa.Column("void", sa.Boolean(), nullable=False, server_default=sa.false()))
    wrong = sa.text("outcome = 'wrong_result'")
    op.create_index(
        "ix_measurements_wrong", "measurements", ["kernel_hash", "size"], sqlite_where=wrong, postgresql_where=wrong
    )
    op.add_column("devices", sa.Column("inherits_quarantine", sa.Boolean(), nullable=False, server_default=sa.false()))
    _give_targets_a_least_time()
    _mark_winners_with_no_rival()
    op.create_table(
        "sessions",
        sa.Column("secret_hash", sa.String(length=64), nullable=False),
        sa.Column("token_id", WHOLE, nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["token_id"], ["tokens.id"], name="fk_sessions_token_id"),
        sa.PrimaryKeyConstraint("secret_hash", name="pk_sessions"),
    )
    # A worker that holds a lease from before the upgrade times by another method, so it must not report.
    op.execute("UPDATE batches SET state = 'ended', ending = 'recalled' WHERE state = 'leased'")


def _give_targets_a_least_time() -> None:
    op.add_column("targets", sa.Column("least_ns", sa.Double(), nullable=False, server_default="0"))
    environments = sa.table("environments", sa.column("id"), sa.column("definition", sa.JSON()))
    update = sa.text(
        "UPDATE targets SET least_ns = CASE WHEN operations = 0 THEN 0 WHEN operations / :peak > 20 "
        "THEN operations / :peak ELSE 20 END WHERE run_id IN (SELECT id FROM runs WHERE environment_id = :id)"
    )
    for key, definition in op.get_bind().execute(sa.select(environments)).all():
        peak = definition["compute_units"] * (20_000.0 if definition["device_type"] == "cpu" else 100_000.0)
        op.execute(update.bindparams(peak=peak, id=key))


def _mark_winners_with_no_rival() -> None:
    op.add_column("winners", sa.Column("tuned", sa.Boolean(), nullable=False, server_default=sa.true()))
    op.execute(
        "UPDATE winners SET tuned = false WHERE baseline = 'built-in parameters' AND NOT EXISTS ("
        "SELECT 1 FROM measurements m WHERE m.target_id = winners.target_id AND m.solution_id != winners.solution_id "
        "AND m.purpose = 'race' AND m.outcome = 'ok')"
    )
