"""Where a path leads on this machine."""

import os


def followed(path: str) -> str:
    """Through every link, whether or not the file exists yet. Raises OSError if that cannot be told.

    A plain `realpath` stops following links once the path outgrows PATH_MAX, where the kernel goes on.
    """
    try:
        return os.path.realpath(path, strict=os.path.ALLOW_MISSING)
    except PermissionError, NotADirectoryError:  # the kernel would stop there too
        return os.path.realpath(path)
