"""The messages between a worker and a child process. A child may run anybody's code, so none of its own is trusted."""

import select
import socket
import struct
import time
from collections.abc import Callable
from enum import IntEnum
from functools import cache
from typing import Any, get_type_hints

from pydantic import ConfigDict, TypeAdapter

MOST_BYTES = 64 << 20

_HEADER = struct.Struct("<BQ")
# A short message goes in one piece, so that its reader wakes once.
_SHORT_BYTES = 1 << 16
_JSON = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", allow_inf_nan=False)


class Label(IntEnum):
    # A pickle. Only the parent sends it.
    REQUEST = 1
    # JSON of the method's return type.
    RESULT = 2
    # The text of an exception that ends the child, and of one that does not.
    ERROR = 3
    DECLINED = 4
    # JSON of the subject and the new deadline.
    WORKING = 5
    # JSON of an answerer's name and the number of parts, which then follow as plain bytes.
    QUESTION = 6
    PART = 7


class Channel:
    """One end of a socket. A `deadline` is on the monotonic clock, and raises TimeoutError even in mid-message."""

    def __init__(self, end: socket.socket) -> None:
        self._socket = end
        self._arrivals = select.poll()
        self._arrivals.register(end, select.POLLIN)

    def close(self) -> None:
        self._socket.close()

    def has_news_within(self, seconds: float) -> bool:
        return bool(self._arrivals.poll(1000 * seconds))

    def send(self, label: Label, content: bytes, deadline: float | None = None) -> None:
        view = memoryview(content).cast("B") if len(content) else memoryview(b"")
        header = _HEADER.pack(label, len(view))
        for piece in (header + view,) if len(view) < _SHORT_BYTES else (header, view):
            self._wait_until(deadline)
            self._socket.sendall(piece, socket.MSG_NOSIGNAL)

    def receive(self, deadline: float | None = None, most_bytes: int | None = None) -> tuple[Label, bytes]:
        """Raises EOFError if the other end is gone, and ValueError if this is no message or too long a one."""
        label, length = _HEADER.unpack(self._read(_HEADER.size, deadline))
        if most_bytes is not None and length > most_bytes:
            raise ValueError(f"its {length:,} bytes are over the limit of {most_bytes >> 20} MiB")
        return Label(label), self._read(length, deadline)

    def _read(self, count: int, deadline: float | None) -> bytes:
        content = bytearray(count)
        rest = memoryview(content)
        while rest:
            self._wait_until(deadline)
            if not (arrived := self._socket.recv_into(rest)):
                raise EOFError
            rest = rest[arrived:]
        return bytes(content)

    def _wait_until(self, deadline: float | None) -> None:
        seconds = None if deadline is None else deadline - time.monotonic()
        if seconds is not None and seconds <= 0:
            raise TimeoutError
        if seconds != self._socket.gettimeout():
            self._socket.settimeout(seconds)


def packed_result(method: Callable[..., object], result: object) -> bytes:
    return _adapter_for(method).dump_json((result,))


def unpacked_result(method: Callable[..., object], content: bytes) -> Any:
    """Raises ValueError unless the content has the method's return type."""
    return _adapter_for(method).validate_json(content)[0]


@cache
def _adapter_for(method: Callable[..., object]) -> TypeAdapter[tuple[Any]]:
    # Pydantic takes no configuration for a bare dataclass, but passes that of a tuple on to it.
    returned: Any = get_type_hints(method).get("return", Any)
    return TypeAdapter(tuple[returned], config=_JSON)
