"""Linux calls that `os` and `signal` lack in a Python that was built for an old C library, such as conda-forge's."""

import ctypes
import os
import signal
from typing import BinaryIO

_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434  # the same on every architecture that Python supports
_CLOSE_ON_EXEC = 1


def memory_file() -> BinaryIO:
    """It has no name, and never reaches a disk."""
    return open(_call("memfd_create", b"sandbox", _CLOSE_ON_EXEC), "w+b")


def open_process(pid: int) -> int:
    """A descriptor that names this process even if its ID is used again, and becomes readable when it ends."""
    return _call("syscall", _PIDFD_OPEN, pid, 0)


def kill_process(descriptor: int) -> None:
    _call("syscall", _PIDFD_SEND_SIGNAL, descriptor, signal.SIGKILL, None, 0)


def _call(name: str, *arguments: int | bytes | None) -> int:
    result: int = getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
