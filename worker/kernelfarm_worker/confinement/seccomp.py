"""Limits the system calls of this process, for what Landlock leaves open: sockets, signals and files' attributes."""

import ctypes
import errno
import fcntl
import os
import socket
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_ALLOW, _FAIL = 0x7FFF0000, 0x00050000
# The call does nothing, and seems to succeed.
_IGNORE = _FAIL | 0
_NOT_EQUAL, _MASKED_EQUAL = 1, 7
_EVERY_BIT = (1 << 64) - 1
# The flags of `clone` that make namespaces, and CLONE_PARENT.
_UNWANTED_CLONES = 0x7E028000
_SOCKET_TYPE_BITS = 0xF
# The second byte of an ioctl names its family. These two set a socket's owner, and a file's flags.
_IOCTL_FAMILY_BITS, _UNWANTED_IOCTLS = 0xFF00, (0x8900, 0x6600)

_ALLOWED = """
    read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek sendfile copy_file_range
    open openat creat close close_range dup dup2 dup3 pipe pipe2 ioctl flock fsync fdatasync ftruncate fadvise64
    stat lstat fstat newfstatat statx statfs fstatfs access faccessat faccessat2 readlink readlinkat getdents getdents64
    getcwd chdir fchdir mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2 link linkat umask fallocate
    brk mmap munmap mremap mprotect madvise msync mincore mlock mlock2 munlock memfd_create membarrier
    mbind get_mempolicy set_mempolicy
    futex futex_waitv set_robust_list set_tid_address rseq arch_prctl prctl
    fork vfork execve wait4 waitid exit exit_group
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigsuspend rt_sigtimedwait sigaltstack restart_syscall pause
    poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait eventfd eventfd2
    clock_gettime clock_getres clock_nanosleep nanosleep gettimeofday time times alarm setitimer getitimer
    timerfd_create timerfd_settime timerfd_gettime
    getpid getppid gettid getpgrp getuid geteuid getgid getegid getresuid getresgid getgroups capget
    uname sysinfo getrandom getcpu getrlimit setrlimit getrusage getpriority
    sched_yield sched_getaffinity sched_getparam sched_getscheduler sched_get_priority_min sched_get_priority_max
    sendto sendmsg recvfrom recvmsg getsockname getsockopt setsockopt shutdown
"""
# Drivers expect these to succeed, but Landlock would not keep them to the process's own files and names.
_IGNORED = "chmod fchmod fchmodat chown fchown fchownat lchown utime utimes utimensat bind listen"
# Their first argument names a thread, and 0 is the caller.
_FOR_ONE_THREAD = "sched_setaffinity", "sched_setscheduler", "sched_setparam"
# F_SETOWN is absent, because it has the kernel signal any process.
_FCNTL_COMMANDS = (
    "F_DUPFD F_DUPFD_CLOEXEC F_GETFD F_SETFD F_GETFL F_SETFL F_GETLK F_SETLK F_SETLKW F_OFD_GETLK F_OFD_SETLK "
    "F_OFD_SETLKW F_ADD_SEALS F_GET_SEALS F_GETPIPE_SZ"
)


class _Comparison(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("first", ctypes.c_uint64),
        ("second", ctypes.c_uint64),
    )


class _Rule(NamedTuple):
    action: int
    call: str
    comparisons: tuple[_Comparison, ...] = ()


def restrict() -> None:
    """Any call without a rule then fails as if Linux lacked it, so that libraries fall back on an older one."""
    # A filter of libseccomp's cannot make exceptions to its own rules, so there are two. The stricter answer counts.
    _load(_ALLOW, _exceptions())
    _load(_FAIL | errno.ENOSYS, _rules())


def _rules() -> Iterator[_Rule]:
    yield from (_Rule(_ALLOW, call) for call in (*_ALLOWED.split(), *_FOR_ONE_THREAD, "setpriority"))
    yield from (_Rule(_IGNORE, call) for call in _IGNORED.split())
    yield from (_Rule(_ALLOW, "fcntl", (_equal(1, getattr(fcntl, each)),)) for each in _FCNTL_COMMANDS.split())
    yield from (_Rule(_ALLOW, call, (_equal(0, os.getpid()),)) for call in ("kill", "tgkill"))
    yield _Rule(_ALLOW, "prlimit64", (_equal(0, 0),))
    yield _Rule(_ALLOW, "clone", (_equal(0, 0, _UNWANTED_CLONES),))
    # NVIDIA's driver makes local sockets as it starts. Without `connect` and `accept`, these types reach nobody.
    for call in ("socket", "socketpair"):
        for kind in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET):
            yield _Rule(_ALLOW, call, (_equal(0, socket.AF_UNIX), _equal(1, kind, _SOCKET_TYPE_BITS)))
    # This is what the driver hears on a host without its multi-process service.
    yield _Rule(_FAIL | errno.ENOENT, "connect")


def _exceptions() -> Iterator[_Rule]:
    yield from (_Rule(_IGNORE, call, (_Comparison(0, _NOT_EQUAL, 0),)) for call in _FOR_ONE_THREAD)
    yield from (_Rule(_IGNORE, "setpriority", (_Comparison(argument, _NOT_EQUAL, 0),)) for argument in (0, 1))
    for family in _UNWANTED_IOCTLS:
        yield _Rule(_FAIL | errno.ENOTTY, "ioctl", (_equal(1, family, _IOCTL_FAMILY_BITS),))
    # Before Linux 6.2, Landlock lets a file be emptied by opening it with O_TRUNC but not for writing.
    for call, flags in (("open", 1), ("openat", 2)):
        for mode in (os.O_RDONLY, os.O_ACCMODE):
            yield _Rule(_FAIL | errno.EACCES, call, (_equal(flags, os.O_TRUNC | mode, os.O_TRUNC | os.O_ACCMODE),))


def _equal(argument: int, value: int, bits: int = _EVERY_BIT) -> _Comparison:
    return _Comparison(argument, _MASKED_EQUAL, bits, value)


def _load(default_action: int, rules: Iterable[_Rule]) -> None:
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.seccomp_init(default_action))
    for action, call, comparisons in rules:
        # Not every processor has every call.
        if (number := library.seccomp_syscall_resolve_name(call.encode())) >= 0:
            array = (_Comparison * len(comparisons))(*comparisons)
            _check(library.seccomp_rule_add_array(context, action, number, len(array), array), f"its rule for {call}")
    _check(library.seccomp_load(context), "its filter")
    library.seccomp_release(context)


def _check(status: int, what: str) -> None:
    if status:
        raise OSError(f"seccomp refuses {what} ({os.strerror(-status)})")
