"""The data files of users' kernels, piece by piece, and the jobs that need them."""

from collections.abc import Collection, Sequence

import sqlalchemy as sa

from kernelfarm_server.store.database import Now, Row, insert_new
from kernelfarm_server.store.schema import batches, data_files, data_pieces, job_data, runs

_FILES = sa.select(data_files.c.sha256, data_files.c.bytes).order_by(data_files.c.sha256)


def begin(connection: sa.Connection, sha256: str, byte_count: int) -> None:
    insert_new(connection, data_files, [{"sha256": sha256, "bytes": byte_count, "is_whole": False, "uploaded_at": 0}])
    connection.execute(data_files.update().filter_by(sha256=sha256).values(uploaded_at=Now()))


def add(connection: sa.Connection, sha256: str, position: int, content: bytes) -> None:
    insert_new(connection, data_pieces, [{"sha256": sha256, "position": position, "content": content}])


def finish(connection: sa.Connection, sha256: str, pieces: int) -> bool:
    """Marks the file as whole if it has this many pieces, and says whether it has."""
    _lock(connection, sha256)
    stored = sa.select(sa.func.count()).where(data_pieces.c.sha256 == sha256).scalar_subquery()
    statement = data_files.update().where(data_files.c.sha256 == sha256, stored == pieces)
    return connection.execute(statement.values(is_whole=True)).rowcount == 1


def size(connection: sa.Connection, sha256: str) -> int | None:
    """Returns the length of a file, if all of it is there."""
    found: int | None = connection.scalar(sa.select(data_files.c.bytes).filter_by(sha256=sha256, is_whole=True))
    return found


def get(connection: sa.Connection, sha256: str, position: int) -> bytes | None:
    found: bytes | None = connection.scalar(
        sa.select(data_pieces.c.content).filter_by(sha256=sha256, position=position)
    )
    return found


def keep_for_job(connection: sa.Connection, job_id: int, digests: Collection[str]) -> list[str]:
    """Records that the job needs these files, and returns those that are missing."""
    whole = _FILES.where(data_files.c.sha256.in_(digests), data_files.c.is_whole)
    found = list(connection.scalars(whole.with_for_update(read=True, key_share=True)))
    insert_new(connection, job_data, [{"sha256": each, "job_id": job_id} for each in found])
    return sorted(set(digests) - set(found))


def is_needed_by_worker(connection: sa.Connection, sha256: str, worker: str) -> bool:
    """Says whether a worker of this name has claimed a batch of a job that needs the file."""
    claimed = job_data.join(runs, runs.c.job_id == job_data.c.job_id).join(batches, batches.c.run_id == runs.c.id)
    found = sa.exists().select_from(claimed).where(job_data.c.sha256 == sha256, batches.c.owner == worker)
    return bool(connection.scalar(sa.select(found)))


def only_of_job(connection: sa.Connection, job_id: int) -> Sequence[Row]:
    own = sa.select(job_data.c.sha256).where(job_data.c.job_id == job_id)
    others = sa.select(job_data.c.sha256).where(job_data.c.job_id != job_id)
    return connection.execute(_FILES.where(data_files.c.sha256.in_(own), data_files.c.sha256.not_in(others))).all()


def unused(connection: sa.Connection, uploaded_before: float) -> Sequence[Row]:
    needed = data_files.c.sha256.in_(sa.select(job_data.c.sha256))
    return connection.execute(_FILES.where(~needed, data_files.c.uploaded_at < uploaded_before)).all()


def remove_a_piece(connection: sa.Connection, sha256: str) -> bool:
    """Removes a piece of a file that no job needs, or at last the file itself. Says whether more is left to remove."""
    _lock(connection, sha256)
    if connection.scalar(sa.select(sa.exists().where(job_data.c.sha256 == sha256))):
        return False
    last = connection.scalar(sa.select(sa.func.max(data_pieces.c.position)).filter_by(sha256=sha256))
    if last is None:
        connection.execute(data_files.delete().filter_by(sha256=sha256))
        return False
    connection.execute(data_files.update().filter_by(sha256=sha256).values(is_whole=False))
    connection.execute(data_pieces.delete().filter_by(sha256=sha256, position=last))
    return True


def _lock(connection: sa.Connection, sha256: str) -> None:
    """Waits for others that change the file or submit a job with it, so that the next statement sees what they did."""
    connection.execute(_FILES.filter_by(sha256=sha256).with_for_update())
