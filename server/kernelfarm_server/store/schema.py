"""The tables. Times are seconds since 1970 on the database's clock."""

from typing import Any

import sqlalchemy as sa

from kernelfarm_shared.jobs import DEFAULT_PROJECT
from kernelfarm_shared.spaces import SizeKey

metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)


class Text(sa.TypeDecorator[str]):
    """A column for users' text. It replaces NUL, which Postgres refuses, and half surrogates, which drivers refuse."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value and value.replace("\0", "\ufffd").encode(errors="replace").decode()


class Size(sa.TypeDecorator[SizeKey]):
    """A size as `64,64,1,64`."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: SizeKey | None, dialect: sa.Dialect) -> str | None:
        return None if value is None else ",".join(map(str, value))

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> SizeKey | None:
        return None if value is None else tuple(map(int, filter(None, value.split(","))))


# SQLite numbers rows by itself only in a column that is spelt INTEGER.
Whole = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
Digest = sa.String(32)
Word = sa.String(16)
Json = sa.JSON(none_as_null=True)


def _id() -> sa.Column[Any]:
    return sa.Column("id", Whole, primary_key=True)


def _timing_method() -> sa.Column[Any]:
    return _required("timing_method", sa.SmallInteger, server_default="1")


def _project() -> sa.Column[Any]:
    return _required("project", Text, server_default=DEFAULT_PROJECT)


def _required(name: str, *details: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, *details, nullable=False, **options)


tokens = sa.Table(
    "tokens",
    metadata,
    _id(),
    _required("name", Text),
    _required("role", Word),
    _required("secret_hash", sa.String(64), unique=True),
    _required("created_at", sa.Double),
    sa.Column("expires_at", sa.Double),
    sa.Column("revoked_at", sa.Double),
    _required("own_kernels", sa.Boolean, server_default=sa.false()),
    sa.Column("max_priority", Whole),
)

# Who is signed in to the dashboard. A session also ends with its token.
sessions = sa.Table(
    "sessions",
    metadata,
    sa.Column("secret_hash", sa.String(64), primary_key=True),
    _required("token_id", Whole, sa.ForeignKey("tokens.id")),
    _required("expires_at", sa.Double),
)

environments = sa.Table(
    "environments",
    metadata,
    sa.Column("id", Digest, primary_key=True),
    _required("name", Text),
    _required("device_model", Text),
    _required("definition", Json),
)

devices = sa.Table(
    "devices",
    metadata,
    _id(),
    _required("owner", Text),
    _required("host", Text),
    _required("slot", Text),
    # Its first environment, in which it is calibrated and listed.
    _required("environment_id", Digest, sa.ForeignKey("environments.id")),
    _required("memory_bytes", Whole),
    # What the worker last said. Quarantine and silence override it.
    _required("state", Word),
    _required("reason", Text),
    sa.Column("quarantine", Text),
    # When its last quarantine began, or else ended. Nothing that it measured before is trusted.
    sa.Column("distrusted_until", sa.Double),
    # Calibrations up to this one are of another environment, or from before its quarantine was cleared.
    _required("record_after", Whole, default=0),
    # The median of its latest calibrations, which its siblings are compared with.
    sa.Column("calibration_ns", Whole),
    _required("seen_at", sa.Double),
    sa.Column("baseline_version", Text),
    # Its quarantine is that of the same card under another name. It gets no work, but its results stay trusted.
    _required("inherits_quarantine", sa.Boolean, server_default=sa.false()),
    # It is retired for as long as it has not been seen since.
    sa.Column("retired_at", sa.Double),
    sa.UniqueConstraint("owner", "host", "slot"),
)

# Every environment that a device works in, its first among them.
device_environments = sa.Table(
    "device_environments",
    metadata,
    sa.Column("device_id", Whole, sa.ForeignKey("devices.id"), primary_key=True),
    sa.Column("environment_id", Digest, sa.ForeignKey("environments.id"), primary_key=True),
)

calibrations = sa.Table(
    "calibrations",
    metadata,
    _id(),
    _required("device_id", Whole, sa.ForeignKey("devices.id")),
    sa.Column("time_ns", Whole),
    sa.Column("clock_mhz", Whole),
    _required("detail", Text),
    _required("created_at", sa.Double),
    sa.Index(None, "device_id", "id"),
)

jobs = sa.Table(
    "jobs",
    metadata,
    _id(),
    _required("owner", Text),
    _required("name", Text),
    _required("kind", Text),
    _required("submission", Json),
    _required("options", Json),
    _required("priority", Whole),
    _required("request_digest", Digest),
    sa.Column("idempotency_key", Text),
    # Only for a job of `kernelfarm tune`: the one environment that it runs in.
    sa.Column("local_environment_id", Digest),
    _required("state", Word),
    sa.Column("failure", Text),
    # The scheduler that holds the job. The epoch rises at each change of hands, and fences off the last holder.
    sa.Column("scheduler", Digest),
    _required("scheduler_epoch", Whole, default=0),
    _required("scheduler_until", sa.Double, default=0),
    _required("created_at", sa.Double),
    # Set once nothing of the job is left on any device.
    sa.Column("finished_at", sa.Double, index=True),
    _project(),
    # A deleted job keeps an emptied row, so that its number is never given again.
    sa.Column("deleted_at", sa.Double),
    _required("samples_pruned", sa.Boolean, server_default=sa.false()),
    sa.UniqueConstraint("owner", "idempotency_key"),
    sa.Index(None, "project", "id"),
)

job_labels = sa.Table(
    "job_labels",
    metadata,
    sa.Column("job_id", Whole, sa.ForeignKey("jobs.id"), primary_key=True),
    sa.Column("label", Text, primary_key=True),
)

# What users' own kernels run on. A file is stored in pieces, so that none is ever whole in memory or in a transaction.
data_files = sa.Table(
    "data_files",
    metadata,
    sa.Column("sha256", sa.String(64), primary_key=True),
    _required("bytes", Whole),
    _required("is_whole", sa.Boolean),
    _required("uploaded_at", sa.Double),
)

data_pieces = sa.Table(
    "data_pieces",
    metadata,
    sa.Column("sha256", sa.String(64), sa.ForeignKey("data_files.sha256"), primary_key=True),
    sa.Column("position", Whole, primary_key=True),
    _required("content", sa.LargeBinary),
)

job_data = sa.Table(
    "job_data",
    metadata,
    sa.Column("sha256", sa.String(64), sa.ForeignKey("data_files.sha256"), primary_key=True),
    sa.Column("job_id", Whole, sa.ForeignKey("jobs.id"), primary_key=True),
)

runs = sa.Table(
    "runs",
    metadata,
    _id(),
    _required("job_id", Whole, sa.ForeignKey("jobs.id")),
    _required("environment_id", Digest, sa.ForeignKey("environments.id")),
    _required("state", Word, index=True),
    sa.Column("failure", Text),
    _required("tally", Json),
    sa.Column("screening_seconds_left", sa.Double),
    sa.UniqueConstraint("job_id", "environment_id"),
)

problems = sa.Table(
    "problems",
    metadata,
    sa.Column("id", Digest, primary_key=True),
    _required("kind", Text),
    _required("name", Text, index=True),
    _required("definition", Json),
)

solutions = sa.Table(
    "solutions",
    metadata,
    sa.Column("id", Digest, primary_key=True),
    _required("definition", Json),
)

kernels = sa.Table(
    "kernels",
    metadata,
    sa.Column("hash", Digest, primary_key=True),
    _required("definition", Json),
)

# One space of a run, and how far the scheduler has got through it.
sweeps = sa.Table(
    "sweeps",
    metadata,
    _id(),
    _required("run_id", Whole, sa.ForeignKey("runs.id")),
    _required("position", Whole),
    _required("problem_id", Digest, sa.ForeignKey("problems.id")),
    _required("axis_names_digest", Digest, index=True),
    _required("axes", Json),
    _required("cursor", Json),
    sa.UniqueConstraint("run_id", "position"),
)

candidates = sa.Table(
    "candidates",
    metadata,
    _id(),
    _required("sweep_id", Whole, sa.ForeignKey("sweeps.id")),
    _required("solution_id", Digest, sa.ForeignKey("solutions.id")),
    _required("point", Json),
    sa.UniqueConstraint("sweep_id", "solution_id"),
)

# A problem type and size of a run: what gets one winner.
targets = sa.Table(
    "targets",
    metadata,
    _id(),
    _required("run_id", Whole, sa.ForeignKey("runs.id")),
    _required("problem_id", Digest, sa.ForeignKey("problems.id")),
    _required("size", Size),
    # Null for a kind that counts none.
    sa.Column("operations", sa.Double),
    _required("settings", Json),
    # Equal for targets whose measurements can stand in for each other.
    _required("experiment", Digest, index=True),
    _required("state", Word),
    sa.Column("best_solution_id", Digest),
    sa.Column("best_kernel_hash", Digest),
    sa.Column("best_time_ns", Whole),
    sa.Column("best_score_ns", sa.Double),
    sa.Column("yardstick_solution_id", Digest),
    sa.Column("yardstick_score_ns", sa.Double),
    _required("entrants", Json),
    _required("outsiders", Json),
    # A time below this is impossible.
    _required("least_ns", sa.Double, server_default="0"),
    sa.UniqueConstraint("run_id", "problem_id", "size"),
)

batches = sa.Table(
    "batches",
    metadata,
    _id(),
    _required("run_id", Whole, sa.ForeignKey("runs.id")),
    # queued, leased, ended (the worker has let go) or closed (the scheduler has dealt with all of it).
    _required("state", Word),
    _required("purpose", Word),
    _required("work", Json),
    sa.Column("time_limit_seconds", sa.Double),
    _required("ends_with_screening", sa.Boolean),
    # How often this work has lost its worker, and how often it has come back untouched.
    _required("losses", Whole),
    _required("returns", Whole),
    _required("fencing_token", Whole),
    sa.Column("device_id", Whole, sa.ForeignKey("devices.id")),
    sa.Column("owner", Text),
    # For each task, as it was claimed: its problem, its size, the score of its yardstick and its least time.
    sa.Column("context", Json),
    sa.Column("claimed_at", sa.Double),
    sa.Column("lease_until", sa.Double),
    sa.Column("ended_at", sa.Double),
    # final (the worker's last report), lost (the lease ran out) or recalled (it is nobody's fault).
    sa.Column("ending", Word),
    sa.Column("spent", Json),
    # Reports are numbered under the row's lock, so the scheduler can read each exactly once.
    _required("reports", Whole, default=0),
    _required("reports_read", Whole, default=0),
    sa.Index(None, "state", "run_id", "id"),
    sa.Index(None, "run_id", "claimed_at"),
)

_WRONG = sa.text("outcome = 'wrong_result'")
_REUSED = sa.text("reused_from IS NOT NULL")

# The busiest table by far. It repeats what queries filter on, and spares itself foreign keys.
measurements = sa.Table(
    "measurements",
    metadata,
    _id(),
    _required("uuid", sa.Uuid),
    _required("target_id", Whole),
    _required("job_id", Whole),
    _required("environment_id", Digest),
    _required("problem_id", Digest),
    _required("size", Size),
    _required("solution_id", Digest),
    _required("purpose", Word),
    sa.Column("device_id", Whole),
    sa.Column("batch_id", Whole),
    sa.Column("report", Whole),
    sa.Column("task", Whole),
    sa.Column("position", Whole),
    sa.Column("reused_from", sa.Uuid),
    _required("kernel_hash", Digest),
    _required("outcome", Word),
    _required("detail", Text),
    sa.Column("time_ns", Whole),
    sa.Column("yardstick_ns", Whole),
    # The time, scaled by the yardstick's, so that it compares across cards and clocks.
    sa.Column("score_ns", sa.Double),
    sa.Column("clock_mhz", Whole),
    _required("samples_ns", Json),
    sa.Column("standing", Json),
    _required("build_log", Text),
    _required("created_at", sa.Double),
    _timing_method(),
    # Its job has taken it back, and no longer counts it.
    _required("void", sa.Boolean, server_default=sa.false()),
    # This is what makes a repeated report harmless.
    sa.UniqueConstraint("batch_id", "task", "position"),
    sa.Index(None, "target_id", "solution_id"),
    sa.Index("ix_measurements_wrong", "kernel_hash", "size", sqlite_where=_WRONG, postgresql_where=_WRONG),
    sa.Index("ix_measurements_reused", "reused_from", sqlite_where=_REUSED, postgresql_where=_REUSED),
    *(
        sa.Index(None, name, "id")
        for name in ("job_id", "environment_id", "problem_id", "size", "device_id", "outcome", "created_at")
    ),
)

winners = sa.Table(
    "winners",
    metadata,
    _id(),
    _required("target_id", Whole, sa.ForeignKey("targets.id"), unique=True),
    _required("job_id", Whole, sa.ForeignKey("jobs.id")),
    _required("environment_id", Digest, sa.ForeignKey("environments.id")),
    _required("problem_id", Digest, sa.ForeignKey("problems.id")),
    _required("size", Size),
    _required("solution_id", Digest, sa.ForeignKey("solutions.id")),
    _required("kernel_hash", Digest, sa.ForeignKey("kernels.hash")),
    sa.Column("device_id", Whole, sa.ForeignKey("devices.id")),
    _required("time_ns", Whole),
    _required("low_ns", Whole),
    _required("high_ns", Whole),
    _required("ties", Whole),
    _required("fastest_ns", Whole),
    sa.Column("baseline", Text),
    sa.Column("baseline_ns", Whole),
    _required("incumbent", sa.Boolean),
    _required("reused", sa.Boolean),
    _required("created_at", sa.Double),
    _timing_method(),
    sa.Column("baseline_version", Text),
    sa.Column("first_choice_ns", Whole),
    # False if it is the built-in parameters, and nothing else finished its race.
    _required("tuned", sa.Boolean, server_default=sa.true()),
    sa.Index(None, "job_id", "id"),
    sa.Index(None, "size", "problem_id", "environment_id", "id"),
)

# The archive is stored as it was made, so no later version can change its bytes.
releases = sa.Table(
    "releases",
    metadata,
    # Its number in its project.
    _required("id", Whole, autoincrement=False),
    _required("owner", Text),
    _required("note", Text),
    _required("jobs", Json),
    _required("sizes", Whole),
    _required("kernels", Whole),
    _required("sha256", sa.String(64)),
    _required("archive", sa.LargeBinary),
    _required("created_at", sa.Double),
    _project(),
    sa.PrimaryKeyConstraint("project", "id"),
)

release_kernels = sa.Table(
    "release_kernels",
    metadata,
    _required("release_id", Whole),
    _required("kernel_hash", Digest),
    _project(),
    sa.PrimaryKeyConstraint("project", "release_id", "kernel_hash"),
    sa.ForeignKeyConstraint(["project", "release_id"], ["releases.project", "releases.id"]),
)

revocations = sa.Table(
    "revocations",
    metadata,
    sa.Column("kernel_hash", Digest, primary_key=True),
    _required("reason", Text),
    _required("owner", Text),
    _required("created_at", sa.Double),
)
