"""The system calls that would reach past the namespaces or around a limit, as a filter for bubblewrap to load."""

import ctypes
import errno
import functools
import mmap
import socket
import stat
from collections.abc import Iterator

from broker.sandbox.kernel import memory_file

_ALLOW, _FAIL_WITH = 0x7FFF0000, 0x00050000
_GREATER, _MASKED_EQUAL = 6, 7
_INT, _SOCKET_TYPE = 0xFFFFFFFF, 0xF
_FCHMODAT2 = 452  # on every architecture; older libseccomp does not know the name

_ABSENT = (
    *("add_key", "keyctl", "request_key"),  # the kernel's keyrings are inherited
    *("io_uring_setup", "openat2"),  # a filter cannot read their arguments
    *("memfd_create", "memfd_secret", "shmget", "msgget", "semget", "mq_open"),  # memory that no process accounts for
    *("ptrace", "process_vm_writev", "bpf", "perf_event_open", "userfaultfd", "syslog"),
)
_MODE_ARGUMENT = {"chmod": 1, "fchmod": 1, "fchmodat": 2, "creat": 1, "mknod": 1, "mknodat": 2, "open": 2, "openat": 3}


class _Comparison(ctypes.Structure):
    _fields_ = (("argument", ctypes.c_uint), ("op", ctypes.c_int), ("a", ctypes.c_uint64), ("b", ctypes.c_uint64))


def _has(argument: int, bits: int) -> _Comparison:
    return _Comparison(argument, _MASKED_EQUAL, bits, bits)


def _rules() -> Iterator[tuple[str | int, int, _Comparison | None]]:
    for name in _ABSENT:
        yield name, errno.ENOSYS, None
    yield _FCHMODAT2, errno.ENOSYS, None
    yield "fallocate", errno.EOPNOTSUPP, None  # fills a disk faster than it can be watched; libc falls back to writing
    yield "mmap", errno.EPERM, _has(3, mmap.MAP_SHARED | mmap.MAP_ANONYMOUS)  # stays allocated when it is not resident
    # A network namespace holds neither Unix sockets in a mounted folder nor vsock.
    for family in set(range(socket.AF_NETLINK)) - {socket.AF_INET, socket.AF_INET6}:
        yield "socket", errno.EACCES, _Comparison(0, _MASKED_EQUAL, _INT, family)
    yield "socket", errno.EACCES, _Comparison(0, _GREATER, socket.AF_NETLINK, 0)
    for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW):  # one end of such a pair can send to any address
        yield "socketpair", errno.EACCES, _Comparison(1, _MASKED_EQUAL, _SOCKET_TYPE, kind)
    # A set-ID program left in the workspace would keep its power outside.
    for name, argument in _MODE_ARGUMENT.items():
        for bit in (stat.S_ISUID, stat.S_ISGID):
            yield name, errno.EPERM, _has(argument, bit)


@functools.cache
def compiled_filter() -> bytes:
    """Raises OSError without libseccomp. A call made through another architecture's interface kills the caller."""
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.seccomp_init(_ALLOW))
    try:
        for call, error, when in _rules():
            number = call if isinstance(call, int) else library.seccomp_syscall_resolve_name(call.encode())
            comparisons = (1, ctypes.byref(when)) if when else (0, None)
            if failure := library.seccomp_rule_add_array(context, _FAIL_WITH | error, number, *comparisons):
                raise OSError(-failure, f"libseccomp refused the rule for {call}")
        with memory_file() as exported:
            if failure := library.seccomp_export_bpf(context, exported.fileno()):
                raise OSError(-failure, "libseccomp could not export the filter")
            exported.seek(0)
            return exported.read()
    finally:
        library.seccomp_release(context)
