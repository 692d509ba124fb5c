"""Projects, labels, what a token may do, the data of users' kernels, deleted jobs and retired devices."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

WHOLE = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.add_column("tokens", sa.Column("own_kernels", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("tokens", sa.Column("max_priority", WHOLE))
    op.add_column("devices", sa.Column("retired_at", sa.Double()))
    op.add_column("jobs", _project())
    op.add_column("jobs", sa.Column("deleted_at", sa.Double()))
    op.add_column("jobs", sa.Column("samples_pruned", sa.Boolean(), nullable=False, server_default=sa.false()))
    reused = sa.text("reused_from IS NOT NULL")
    op.create_index(
        "ix_measurements_reused", "measurements", ["reused_from"], sqlite_where=reused, postgresql_where=reused
    )
    op.create_index("ix_jobs_project_id", "jobs", ["project", "id"])
    op.create_table(
        "job_labels",
        sa.Column("job_id", WHOLE, nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_job_labels_job_id"),
        sa.PrimaryKeyConstraint("job_id", "label", name="pk_job_labels"),
    )
    _number_releases_by_project()
    _add_data_files()


def _project() -> sa.Column[str]:
    return sa.Column("project", sa.Text(), nullable=False, server_default="default")


def _number_releases_by_project() -> None:
    with op.batch_alter_table("release_kernels") as kernels:
        kernels.drop_constraint("fk_release_kernels_release_id", type_="foreignkey")
    with op.batch_alter_table("releases") as releases:
        releases.add_column(_project())
        releases.drop_constraint("pk_releases", type_="primary")
        releases.create_primary_key("pk_releases", ["project", "id"])
    with op.batch_alter_table("release_kernels") as kernels:
        kernels.add_column(_project())
        kernels.drop_constraint("pk_release_kernels", type_="primary")
        kernels.create_primary_key("pk_release_kernels", ["project", "release_id", "kernel_hash"])
        kernels.create_foreign_key(
            "fk_release_kernels_project", "releases", ["project", "release_id"], ["project", "id"]
        )


def _add_data_files() -> None:
    op.create_table(
        "data_files",
        sa.Column("sha256", sa.String(length=64), nullable=False),
        sa.Column("bytes", WHOLE, nullable=False),
        sa.Column("is_whole", sa.Boolean(), nullable=False),
        sa.Column("uploaded_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("sha256", name="pk_data_files"),
    )
    op.create_table(
        "data_pieces",
        sa.Column("sha256", sa.String(length=64), nullable=False),
        sa.Column("position", WHOLE, nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["sha256"], ["data_files.sha256"], name="fk_data_pieces_sha256"),
        sa.PrimaryKeyConstraint("sha256", "position", name="pk_data_pieces"),
    )
    op.create_table(
        "job_data",
        sa.Column("sha256", sa.String(length=64), nullable=False),
        sa.Column("job_id", WHOLE, nullable=False),
        sa.ForeignKeyConstraint(["sha256"], ["data_files.sha256"], name="fk_job_data_sha256"),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_job_data_job_id"),
        sa.PrimaryKeyConstraint("sha256", "job_id", name="pk_job_data"),
    )
