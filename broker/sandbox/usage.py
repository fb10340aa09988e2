"""What a sandbox uses now, read through a descriptor of its own /proc."""

import contextlib
import os
import re
import stat
from collections.abc import Iterator

_RESIDENT = re.compile(rb"^(?:RssAnon|VmSwap|VmPTE):\s+(\d+) kB", re.MULTILINE)
_PROPORTIONAL = re.compile(rb"^(?:Pss_Anon|SwapPss|VmPTE):\s+(\d+) kB", re.MULTILINE)
_BYTES_PER_INODE = 1024  # of kernel memory, which a tmpfs's size does not count
_BYTES_PER_SOCKET = 256 * 1024  # about what Linux lets one queue, which is in no process's figures
_SOCKETS = re.compile(rb"^sockets: used (\d+)", re.MULTILINE)
_SWITCHES = re.compile(rb"ctxt_switches:\s+(\d+)")
_GONE = (FileNotFoundError, ProcessLookupError)


def _live_threads(proc: int) -> Iterator[tuple[str, bytes]]:
    """One thread of each process, with its status. The first thread may have left while others keep the memory."""
    for pid in filter(str.isdigit, os.listdir(proc)):
        with contextlib.suppress(*_GONE):
            for thread in _names(proc, f"{pid}/task"):
                with contextlib.suppress(*_GONE):
                    if b"\nRssAnon:" in (status := _read(proc, f"{pid}/task/{thread}/status")):
                        yield f"{pid}/task/{thread}", status
                        break


def _read(proc: int, path: str) -> bytes:
    with open(os.open(path, os.O_RDONLY, dir_fd=proc), "rb") as file:
        return file.read()


def _names(proc: int, path: str) -> list[str]:
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY, dir_fd=proc)
    try:
        return os.listdir(folder)
    finally:
        os.close(folder)


def _total(fields: re.Pattern[bytes], text: bytes) -> int:
    return 1024 * sum(map(int, fields.findall(text)))


def memory_exceeds(proc: int, limit: int) -> bool:
    """The quick sum counts pages that forked processes share once for each, so the slow one has the last word."""
    threads = dict(_live_threads(proc))
    if sum(_total(_RESIDENT, status) for status in threads.values()) <= limit:
        return False
    total = 0
    for thread, status in threads.items():
        try:
            total += _total(_PROPORTIONAL, status + _read(proc, f"{thread}/smaps_rollup"))
        except _GONE:
            continue
        except PermissionError:
            total += _total(_RESIDENT, status)
    return total > limit


def socket_buffers(proc: int) -> int:
    """For a sandbox with a network namespace of its own."""
    try:
        return _BYTES_PER_SOCKET * sum(map(int, _SOCKETS.findall(_read(proc, "1/net/sockstat"))))
    except _GONE:
        return 0


def work_done(proc: int) -> dict[str, list[bytes]]:
    """Differs from the last time if a process has come or gone, or has run. Megabytes take less than a tick."""
    work = {}
    for pid in filter(str.isdigit, os.listdir(proc)):
        with contextlib.suppress(*_GONE):
            fields = _read(proc, f"{pid}/stat").rpartition(b")")[2].split()
            work[pid] = fields[7:15]  # page faults and times, its children's too
            for thread in _names(proc, f"{pid}/task"):
                with contextlib.suppress(*_GONE):
                    work[pid] += _SWITCHES.findall(_read(proc, f"{pid}/task/{thread}/status"))
    return work


def scratch(folders: list[int]) -> int:
    usages = map(os.fstatvfs, folders)
    return sum((u.f_blocks - u.f_bfree) * u.f_frsize + (u.f_files - u.f_ffree) * _BYTES_PER_INODE for u in usages)


def deleted_but_open(proc: int) -> int:
    sizes = {}
    for thread, _ in _live_threads(proc):
        with contextlib.suppress(*_GONE, PermissionError):
            for name in _names(proc, f"{thread}/fd"):
                with contextlib.suppress(*_GONE):
                    status = os.stat(f"{thread}/fd/{name}", dir_fd=proc)
                    if stat.S_ISREG(status.st_mode) and status.st_nlink == 0:
                        sizes[status.st_dev, status.st_ino] = status.st_blocks * 512
    return sum(sizes.values())
