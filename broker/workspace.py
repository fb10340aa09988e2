"""The working folder: config, policy, store, keys, and the credentials that were issued from it."""

import hmac
import os
import secrets
from contextlib import suppress
from datetime import timedelta
from functools import cached_property
from importlib.resources import files
from pathlib import Path
from typing import Self

lazy import certifi

from broker.config import Config, commented_yaml
from broker.errors import InputError
from broker.files import load_yaml
from broker.identity import private_files, spiffe
from broker.identity.issuer import LocalIssuer
from broker.identity.keyring import Keyring
lazy from broker.identity import enrolment
lazy from broker.identity.authority import Authority
lazy from broker.identity.server_tls import ServerTls, keep_current, read_tls
lazy from broker.policy import load_policy

CONFIG_FILE = "broker.yaml"
KEYRINGS = ("grants", "audit", "cards", "issuer")
ENROLLED_LIFETIME = timedelta(days=90)


class Workspace:
    def __init__(self, folder: Path, config: Config) -> None:
        self.folder = folder
        self.config = config
        self._keyrings: dict[str, Keyring] = {}
        self._root_secret: bytes | None = None

    @classmethod
    def create(cls, folder: Path | str, policy: Path | None = None, config: Config | None = None) -> Self:
        """Make a whole working folder, with a copy of `policy` or else a starter. Overwrites nothing."""
        workspace = cls(_absolute(folder), config or Config())
        config_path, policy_path = workspace.folder / CONFIG_FILE, workspace.policy_path
        if policy:
            load_policy(policy)
        text = (policy or files("broker") / "starter_policy.yaml").read_bytes()
        _claim(workspace.folder)
        with private_files.locked(workspace.folder):
            if private_files.exists(config_path):
                raise InputError(f"{folder} is already a working folder; nothing was changed")
            if not private_files.exists(policy_path):
                private_files.write(policy_path, text)
            elif policy and policy_path.read_bytes() != text:
                raise InputError(f"{policy_path} exists and differs from {policy}; nothing was changed")
            private_files.write(config_path, commented_yaml(workspace.config).encode())
        for name in KEYRINGS:
            workspace.keyring(name)
        workspace.secret("")
        workspace.server_tls()
        return workspace

    @classmethod
    def open(cls, folder: Path | str) -> Self:
        path = _absolute(folder) / CONFIG_FILE
        if not private_files.exists(path):
            raise InputError(f"{folder} is not a working folder: run `broker init {folder}`, or name one with --dir")
        return cls(path.parent, load_yaml(path, Config))

    @classmethod
    def ensure(cls, folder: Path | str, policy: Path | None = None) -> Self:
        """Open a folder that may not exist yet. Keys follow on first use.

        A new one names `policy` where it lies, so that commands find the file which the embedded broker reads.
        """
        path = _absolute(folder) / CONFIG_FILE
        if not path.exists():
            config = Config(policy=_named_from(path.parent, policy)) if policy else Config()
            _claim(path.parent)
            private_files.read_or_create(path, lambda: commented_yaml(config).encode())
        return cls.open(folder)

    def path(self, setting: str) -> Path:
        """Where a path in the config points."""
        return self.folder / Path(setting).expanduser()

    @property
    def policy_path(self) -> Path:
        return self.path(self.config.policy)

    @property
    def store_url(self) -> str:
        return self.config.store if "://" in self.config.store else str(self.path(self.config.store))

    def keyring_path(self, name: str) -> Path:
        return self.folder / "keys" / f"{name}.json"

    def keyring(self, name: str) -> Keyring:
        if name not in self._keyrings:
            self._keyrings[name] = Keyring(self.keyring_path(name))
        return self._keyrings[name]

    def secret(self, name: str) -> bytes:
        """32 secret bytes for one purpose. All derive from one file, so a read-only copy of the folder has them all."""
        if self._root_secret is None:
            path = self.folder / "keys" / "secret"
            content = private_files.read_or_create(path, lambda: secrets.token_hex(32).encode()).strip()
            if len(content) != 64:
                raise InputError(f"{path} is damaged: restore it from a backup")
            self._root_secret = content
        return hmac.digest(self._root_secret, name.encode(), "sha256")

    @cached_property
    def issuer(self) -> LocalIssuer:
        return LocalIssuer(self.keyring("issuer"), self.config.trust_domain)

    @cached_property
    def authority(self) -> Authority:
        return Authority(self.folder / "tls", self.config.trust_domain)

    @property
    def ca_path(self) -> Path:
        """The certificates by which a client knows this broker."""
        tls = self.config.tls
        if not tls.certificate:
            return self.authority.roots_path
        return self.path(tls.ca or certifi.where())

    @property
    def server_chain_path(self) -> Path:
        return self.path(self.config.tls.certificate or "tls/server.pem")

    @property
    def client_ca_path(self) -> Path:
        return self.path(self.config.tls.client_ca or "tls/ca.pem")

    @property
    def register_path(self) -> Path:
        """The folder that notes what each enrolled agent was given."""
        return self.folder / "keys" / "enrolled"

    def server_tls(self, *, renew: bool = False) -> ServerTls:
        """What to serve with now. A certificate from the local CA is renewed first if it is due."""
        tls = self.config.tls
        key_path = chain_path = self.server_chain_path
        if tls.key:
            key_path = self.path(tls.key)
        else:
            keep_current(chain_path, self.authority, tls.server_names, force=renew)
        client_ca_path = self.client_ca_path if tls.client_ca else self.authority.roots_path
        return read_tls(key_path, chain_path, client_ca_path, self.ca_path)

    def enroll(
        self,
        agent: str,
        jwt: bool = False,
        *,
        spiffe_id: str | None = None,
        lifetime: timedelta = ENROLLED_LIFETIME,
        renews: bool | None = None,
    ) -> Path:
        """Write an agent's credentials to agents/NAME, in place of any that are there, and return that folder.

        A running broker renews them there, by default only if they have the usual lifetime.
        """
        spiffe_id = spiffe_id or spiffe.default_id(self.config.trust_domain, agent)
        renews = lifetime == ENROLLED_LIFETIME if renews is None else renews
        terms = enrolment.Enrolment(spiffe_id, jwt, lifetime.total_seconds(), renews)
        return enrolment.enroll(self, spiffe.checked_name(agent), terms)


def _absolute(folder: Path | str) -> Path:
    path = Path(folder).expanduser().absolute()
    if path.exists() and not path.is_dir():
        raise InputError(f"{folder} is a file, not a folder")
    return path


def _named_from(folder: Path, policy: Path) -> str:
    """Relative if it can be, so that a project may move. The file must load, or a mistyped name would be kept."""
    load_policy(policy)
    with suppress(ValueError):  # on another drive
        return os.path.relpath(policy.parent.resolve() / policy.name, folder.resolve())
    return str(policy)


def _claim(folder: Path) -> None:
    """Make the folder private, unless it already holds things or is someone else's."""
    private_files.make_folder(folder)
    if not os.listdir(folder):
        with suppress(PermissionError):
            folder.chmod(0o700)
