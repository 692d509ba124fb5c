"""The data that users' kernels run on. A file is known by its SHA-256, and is stored once."""

import hashlib
import io
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from sqlalchemy.exc import IntegrityError

from kernelfarm_server.access import Caller
from kernelfarm_server.errors import Conflict, Forbidden, NotFound
from kernelfarm_server.store import data_pieces
from kernelfarm_server.store.database import Database
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.views import Role

# Each piece has a transaction of its own, so that other writers get their turns. Stored files depend on this size.
_PIECE_BYTES = 1 << 20


def put(database: Database, content: bytes) -> str:
    """Stores a file unless it is there, and returns its SHA-256."""
    return put_stream(database, io.BytesIO(content))


def put_stream(database: Database, stream: IO[bytes], claimed_sha256: str | None = None) -> str:
    byte_count = stream.seek(0, io.SEEK_END)
    checksum = hashlib.sha256()
    for piece in _pieces_of(stream):
        checksum.update(piece)
    sha256 = checksum.hexdigest()
    if claimed_sha256 not in (None, sha256):
        raise InputError(f"the content has the SHA-256 {sha256}, not {claimed_sha256}. Nothing was stored")
    with database.write() as connection:
        data_pieces.begin(connection, sha256, byte_count)
        if data_pieces.size(connection, sha256) is not None:
            return sha256
    with suppress(IntegrityError):
        for position, piece in enumerate(_pieces_of(stream)):
            with database.write() as connection:
                data_pieces.add(connection, sha256, position, piece)
    with database.write() as connection:
        if not data_pieces.finish(connection, sha256, _piece_count(byte_count)):
            raise Conflict(f"the data file {sha256} was pruned while it was being stored. Send it again")
    return sha256


def require_reader(database: Database, caller: Caller, sha256: str) -> None:
    """Users' arrays are for those whose kernels could read them anyway, and for the workers that run on them."""
    if caller.own_kernels or caller.role is Role.ADMIN:
        return
    with database.read() as connection:
        if not (caller.role is Role.WORKER and data_pieces.is_needed_by_worker(connection, sha256, caller.name)):
            raise Forbidden(
                "the data of users' kernels takes an admin's token, one made with --own-kernels, or that of a worker "
                "which runs a job on it"
            )


def get(database: Database, sha256: str) -> bytes:
    content = io.BytesIO()
    content.writelines(pieces(database, sha256))
    return content.getvalue()


def size(database: Database, sha256: str) -> int:
    with database.read() as connection:
        if (byte_count := data_pieces.size(connection, sha256)) is None:
            raise NotFound(f"there is no data file {sha256}")
    return byte_count


def pieces(database: Database, sha256: str) -> Iterator[bytes]:
    """Yields a file's content. No connection is held while a slow reader takes a piece."""
    for position in range(_piece_count(size(database, sha256))):
        with database.read() as connection:
            piece = data_pieces.get(connection, sha256, position)
        if piece is None:
            raise NotFound(f"the data file {sha256} was deleted while it was being read")
        yield piece


def _pieces_of(stream: IO[bytes]) -> Iterator[bytes]:
    stream.seek(0)
    return iter(lambda: stream.read(_PIECE_BYTES), b"")


def _piece_count(byte_count: int) -> int:
    return len(range(0, byte_count, _PIECE_BYTES))
