"""The folder's own files: who can read them, and whether keys and secrets can be read at all."""

import os
import shlex
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import msgspec

from broker.core.policy import Policy
from broker.core.remote import Secret
from broker.doctor.findings import Finding, fail, ok, warn
from broker.errors import InputError
from broker.identity import private_files
from broker.outbound.credentials import read_secret
from broker.outbound.guard import OutboundError
from broker.workspace import KEYRINGS, Workspace

ROTATE_AFTER = timedelta(days=365)


def privacy(workspace: Workspace) -> Iterator[Finding]:
    if os.name != "posix":
        return
    base = workspace.folder
    private = [path for name in ("keys", "tls", "agents") for path in (base / name).rglob("*") if path.is_file()]
    private += [workspace.path(name) for name in (workspace.config.store, workspace.config.tls.key) if name]
    # A group may read, as Kubernetes arranges it; others may not, and only the owner may write.
    exposed = [path for path in private if path.is_file() and path.stat().st_mode & 0o026 and not _is_public(path.name)]
    rules = [base / "broker.yaml", workspace.policy_path]
    exposed += [path for path in rules if path.exists() and path.stat().st_mode & 0o002]
    if exposed:
        names = shlex.join(map(str, exposed))
        yield fail("files", f"other users have access to {names}", f"chmod 600 {names}; rotate any key that was read.")
    else:
        yield ok("files", "keys and store are private")


def _is_public(name: str) -> bool:
    return name.endswith(".crt") or name in ("ca.pem", ".lock")


def signing_keys(workspace: Workspace) -> Iterator[Finding]:
    now, sound = datetime.now(UTC), []
    for name in KEYRINGS:
        try:
            if not private_files.exists(workspace.keyring_path(name)):
                fix = "If it was lost, restore keys/ first."
                yield warn("keys", f"no {name} key yet; one is made on first use", fix)
                continue
            keyring = workspace.keyring(name)
        except (InputError, OSError) as error:
            yield fail("keys", str(error), "Restore keys/ from a backup, readable by the broker's user.")
            continue
        signs_from = next(key.signs_from for key in keyring.stored() if key.kid == keyring.current[0])
        age = now - datetime.fromtimestamp(signs_from, UTC)
        if age > ROTATE_AFTER:
            yield warn("keys", f"the {name} key has signed for {age.days} days", f"broker keys rotate {name}")
        else:
            sound.append(name)
    if sound:
        yield ok("keys", ", ".join(sound))


def secrets(workspace: Workspace, policy: Policy) -> Iterator[Finding]:
    for secret in dict.fromkeys(_secrets_in(policy)):
        try:
            read_secret(secret, workspace.folder)
            yield ok("secrets", f"{secret.env or secret.file} is set")
        except OutboundError as error:
            if secret.env:  # this shell's environment need not be the broker's
                yield warn("secrets", str(error), f"Set {secret.env} where `broker serve` runs.")
            else:
                yield fail("secrets", str(error), f"Put it on one line in {workspace.path(secret.file)}.")


def _secrets_in(value: object) -> Iterator[Secret]:
    if isinstance(value, Secret):
        yield value
    elif isinstance(value, msgspec.Struct):
        yield from _secrets_in(msgspec.structs.astuple(value))
    elif isinstance(value, dict | tuple | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _secrets_in(item)
