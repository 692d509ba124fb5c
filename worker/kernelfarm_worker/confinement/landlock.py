"""Limits the files of this process with Linux's Landlock, which also keeps it from tracing processes outside."""

import ctypes
import os
import stat
import struct
from collections.abc import Iterable
from enum import IntFlag
from pathlib import Path

# These numbers are the same on every processor.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
# How many rights, from the lowest bit up, each version knows. Later ones add none that is used here.
_RIGHT_COUNTS = {1: 13, 2: 14}
_ALL_RIGHT_COUNT = 15


class Right(IntFlag):
    EXECUTE = 1 << 0
    WRITE_FILE = 1 << 1
    READ_FILE = 1 << 2
    LIST = 1 << 3
    REMOVE_FOLDER = 1 << 4
    REMOVE_FILE = 1 << 5
    MAKE_FOLDER = 1 << 7
    MAKE_FILE = 1 << 8
    MOVE = 1 << 13
    TRUNCATE = 1 << 14


READ = Right.EXECUTE | Right.READ_FILE | Right.LIST
READ_WRITE = READ | Right.WRITE_FILE | Right.TRUNCATE
# It lacks the right to make symbolic links, which could lead astray whoever empties the folder.
OWN = READ_WRITE | Right.REMOVE_FOLDER | Right.REMOVE_FILE | Right.MAKE_FOLDER | Right.MAKE_FILE | Right.MOVE
_OF_FILES = READ_WRITE & ~Right.LIST


def restrict_to(grants: Iterable[tuple[Path, Right]]) -> None:
    """Denies everything but these rights, each on a path and all below it. Paths that do not exist are passed over."""
    try:
        version = _system_call(_CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError as error:
        raise OSError(f"Landlock is not available ({error.strerror}). It needs Linux 5.13, with it in lsm=") from None
    known = (1 << _RIGHT_COUNTS.get(version, _ALL_RIGHT_COUNT)) - 1
    ruleset = _system_call(_CREATE_RULESET, struct.pack("=Q", known), 8, 0)
    for path, rights in grants:
        try:
            descriptor = os.open(path, os.O_PATH)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            continue
        allowed = known & (rights if stat.S_ISDIR(os.fstat(descriptor).st_mode) else rights & _OF_FILES)
        if allowed:
            _system_call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", allowed, descriptor), 0)
        # A rule is tied to an inode, and /proc makes a new one for an entry that nobody holds.
        if not path.is_relative_to("/proc"):
            os.close(descriptor)
    _system_call(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _system_call(*arguments: int | bytes | None) -> int:
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    if (result := ctypes.CDLL(None, use_errno=True).syscall(*words)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(result)
