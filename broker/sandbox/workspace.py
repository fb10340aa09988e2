"""The one folder that confined code shares with the host, and the files in it that it must leave alone."""

import os
import secrets
import stat
from pathlib import Path
from typing import Literal

from broker.core import globs
from broker.core.sandbox import SandboxSettings
from broker.errors import InputError

Guard = Literal["pinned", "protected", "hidden"]

_CONFIG, _KEY = "broker.yaml", "keys/grants.json"  # together they mark a broker's working folder


class Workspace:
    """The workspace as one run found it. Code from an earlier run may have left links anywhere in it."""

    def __init__(self, settings: SandboxSettings, read_only: list[str]) -> None:
        """Those of `read_only` that lie inside are protected too: the host may run an interpreter from there."""
        self.root = Path(settings.workspace).resolve()
        if not self.root.is_dir():
            raise InputError(f"the sandbox's workspace {settings.workspace} is not a folder")
        if Path("/tmp").is_relative_to(self.root):
            raise InputError(f"the sandbox's workspace cannot be {self.root}: give it a folder of its own")
        self._settings = settings
        self._protected, self._hidden = _patterns(settings.protected), _patterns(settings.hidden)
        protected, hidden = self._matches(self._protected), self._hidden_paths()
        self._found = {path: _identity(path) for path in map(self._first_link, protected | hidden)}
        protected.update(map(Path, read_only))
        self.guards = self._guards(protected if settings.writable else set(), hidden)
        self._inodes = {path: path.lstat().st_ino for path in self.guards}

    def _hidden_paths(self) -> set[Path]:
        """With any broker's working folder, which is often inside a project and holds every key."""
        found, listed = self._matches((*self._hidden, f"**/{_CONFIG}")), globs.start(self._hidden)
        folders = {path.parent for path in found if path.name == _CONFIG and os.path.exists(path.parent / _KEY)}
        if self.root in folders:
            raise InputError(f"the sandbox would show the broker's working folder {self.root}")
        # The walk did not enter a folder of the config's name, so that is hidden whole.
        kept = (path for path in found if path.is_dir() or globs.covers(listed, str(path.relative_to(self.root))))
        return folders.union(kept)

    def _matches(self, patterns: tuple[str, ...]) -> set[Path]:
        """One walk for all patterns, into only those folders that one of them can reach. `**` follows no links."""
        found: set[Path] = set()
        folders = [(str(self.root), globs.start(patterns))]
        while patterns and folders:
            folder, position = folders.pop()
            for entry in self._entries(folder):
                inside = position.enter(entry.name, any_depth=entry.is_dir(follow_symlinks=False))
                if inside is True:
                    found.add(Path(entry.path))
                elif inside:
                    folders.append((entry.path, inside))
        return found

    def _entries(self, folder: str) -> list[os.DirEntry[str]]:
        try:
            if not os.access(folder, os.R_OK | os.X_OK):
                self._open_up(Path(folder), stat.S_IRUSR | stat.S_IXUSR)
            return list(os.scandir(folder))
        except OSError:
            return []

    def _open_up(self, folder: Path, access: int) -> None:
        """Code could close a folder to keep us from what is in it, and open it again in its next run."""
        if self._settings.writable and folder.is_dir() and folder.resolve().is_relative_to(self.root):
            folder.chmod(folder.stat().st_mode | access)

    def _first_link(self, path: Path) -> Path:
        steps = [step for step in (*reversed(path.parents), path) if step.is_relative_to(self.root)]
        return next((step for step in steps if os.path.islink(step)), path)

    def _guards(self, protected: set[Path], hidden: set[Path]) -> dict[Path, Guard]:
        """What to mount over, parents first. A folder above a guarded path is pinned, or it could be renamed."""
        wanted: dict[Path, Guard] = {Path(os.path.realpath(path)): "protected" for path in protected}
        wanted.update({Path(os.path.realpath(path)): "hidden" for path in hidden})
        guards: dict[Path, Guard] = {}
        for path, guard in sorted(wanted.items()):
            above = [parent for parent in reversed(path.parents) if self.root in parent.parents]
            covers = {guards.get(parent) for parent in above}
            if self.root not in path.parents or not os.path.exists(path) or covers & {"hidden", guard}:
                continue
            if self._settings.writable and "protected" not in covers:
                guards.update(dict.fromkeys(above, "pinned"))
            guards[path] = guard
        return guards

    def is_guarded_in(self, process: Path) -> bool:
        """Whether the guards landed where they were aimed: another run may have swapped a path for a link."""
        lines = (process / "mountinfo").read_bytes().splitlines()
        mounted = {line.split(b" ")[4].decode("unicode_escape").encode("latin-1") for line in lines}
        return all(
            os.fsencode(path) in mounted
            and (guard == "hidden" or os.lstat(f"{process}/root{path}").st_ino == self._inodes[path])
            for path, guard in self.guards.items()
        )

    def bytes_changed_since(self, started_ns: int) -> int:
        """Raises PermissionError for a folder that was closed to us during the run."""
        total, folders = 0, [str(self.root)]
        while folders:
            folder = folders.pop()
            try:
                with os.scandir(folder) as entries:
                    for entry in entries:
                        status = entry.stat(follow_symlinks=False)
                        if status.st_ctime_ns >= started_ns:
                            total += max(status.st_blocks * 512, 512)
                        if stat.S_ISDIR(status.st_mode):
                            folders.append(entry.path)
            except FileNotFoundError, NotADirectoryError:
                continue
            except PermissionError:
                if os.lstat(folder).st_ctime_ns >= started_ns:
                    raise
        return total

    def set_aside_new_protected_paths(self) -> list[str]:
        """A mount cannot guard a name that does not exist yet. Renaming loses nothing, should a person have made it."""
        matches = self._matches(self._protected + self._hidden)
        new = {path for path in map(self._first_link, matches) if self._found.get(path) != _identity(path)}
        failure = None
        for path in sorted(new, reverse=True):
            try:
                self._set_aside(path)
            except OSError as error:  # one that cannot be moved must not shield the others
                failure = error
        if failure:
            raise failure
        return sorted(str(path.relative_to(self.root)) for path in new)

    def _set_aside(self, path: Path) -> None:
        """From its own folder and under a short name, since code may have chosen a path as long as any can be."""
        self._open_up(path.parent, stat.S_IWUSR)
        folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
        try:
            name = f"refused-{secrets.token_hex(4)}-{path.name[:50]}.txt"
            os.rename(path.name, name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            os.close(folder)


def _patterns(listed: tuple[str, ...]) -> tuple[str, ...]:
    """Settings that were made in code have not been through a policy's checks."""
    try:
        if isinstance(listed, str):
            raise ValueError("expected a list of patterns")
        return tuple(globs.checked(each) for pattern in listed for each in (pattern, *globs.choices(pattern)))
    except ValueError as error:
        raise InputError(f"the sandbox cannot guard {listed!r}: {error}") from None


def _identity(path: Path) -> str:
    """Where a link leads. Anything else that existed is held by a mount, so only the host can have changed it."""
    return os.readlink(path) if os.path.islink(path) else ""
