"""Notices when files are replaced, at the cost of one stat each."""

import os
from pathlib import Path

Stamp = tuple[tuple[int, int, int] | None, ...]


def stamp(*paths: Path | None) -> Stamp:
    """A value that differs once any of the files has changed. Take it before reading them."""
    return tuple(_stamp(path) for path in paths if path)


def _stamp(path: Path) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size
