"""The one door: turns a credential into a workload, a user or a person, or refuses."""

import time
from collections import OrderedDict
from collections.abc import Callable, Coroutine
from functools import lru_cache
from typing import Any

lazy from cryptography import x509

from broker.config.issuers import Kind, WorkloadIssuer
from broker.core.policy import Policy
from broker.core.principals import Person, User
from broker.core.reasons import Reason, Refusal
from broker.identity import spiffe
from broker.identity.claims import read_human, read_name
from broker.identity.tokens import BadToken, TokenVerifier
from broker.workspace import Workspace
lazy from broker.identity import pem

MAX_CACHED = 10_000
MAX_CACHED_CHARS = 4 * 1024 * 1024  # of each kind's tokens: one that lists many groups is large
RECHECK_SECONDS = 60  # a cached token is verified again this often, so that withdrawing its key takes effect

Identity = str | tuple[str, str]
"""A SPIFFE ID, or an issuer and a subject."""


class _Door[Caller]:
    """Verifies the tokens of one kind of caller, and remembers the good ones."""

    def __init__(
        self,
        workspace: Workspace,
        is_sound: Callable[[], bool],
        kind: Kind,
        reason: Reason,
        read: Callable[[Any, dict[str, Any]], Caller],
    ) -> None:
        self.verifier = TokenVerifier(workspace, kind)
        self._is_sound = is_sound
        self._reason = reason
        self._read = read
        self._known: OrderedDict[str, tuple[float, Caller, str | None]] = OrderedDict()
        self._chars = 0

    async def admit(self, token: str) -> Caller:
        known = self._known.get(token)
        if known and time.time() < known[0] and not self.verifier.retired(known[2]):
            return known[1]
        try:
            issuer, claims, local_kid = await self.verifier.verify(token.strip())
            caller = self._read(issuer, claims)
        except BadToken as error:
            _require(self._is_sound)
            raise Refusal(self._reason, str(error)) from None
        if token == token.strip():  # or padding could make one good token fill the cache
            self._chars += 0 if self._known.pop(token, None) else len(token)
            self._known[token] = min(claims["exp"], time.time() + RECHECK_SECONDS), caller, local_kid
            while len(self._known) > MAX_CACHED or self._chars > MAX_CACHED_CHARS:
                self._chars -= len(self._known.popitem(last=False)[0])
        return caller


class Authenticator:
    """For use on one event loop."""

    def __init__(self, workspace: Workspace, is_sound: Callable[[], bool] = lambda: True) -> None:
        """`is_sound` is false while this broker cannot decide anything, perhaps because its clock is wrong."""
        self._is_sound = is_sound
        self._trust_domain = workspace.config.trust_domain
        self._indexed: tuple[Policy | None, dict[Identity, str | None]] = None, {}
        self._workloads = _Door(workspace, is_sound, "workloads", Reason.UNAUTHENTICATED, _read_workload)
        self._users = _Door(workspace, is_sound, "users", Reason.INVALID_USER, lambda *token: User(*read_human(*token)))
        self._people = _Door(
            workspace, is_sound, "people", Reason.UNAUTHENTICATED, lambda *token: Person(*read_human(*token))
        )

    def workload_from_certificate(self, policy: Policy, certificate: bytes) -> str:
        """The agent's name. `certificate` is the PEM that TLS has already verified against the client CA."""
        spiffe_id, starts, expires = _read_certificate(certificate)
        if not starts <= time.time() <= expires:  # a connection outlives its certificate
            _require(self._is_sound)
            raise Refusal(Reason.UNAUTHENTICATED, "the certificate has expired, or is not valid yet")
        return self._agent(policy, spiffe_id)

    async def workload_from_token(self, policy: Policy, token: str) -> str:
        identities, names = await self._workloads.admit(token), self._index(policy)
        for identity in identities:
            if identity in names:
                break
        return self._agent(policy, identity)

    def user(self, token: str) -> Coroutine[Any, Any, User]:
        return self._users.admit(token)

    async def person(self, token: str) -> Person:
        return await self._people.admit(token)

    async def aclose(self) -> None:
        for door in (self._workloads, self._users, self._people):
            await door.verifier.aclose()

    def _agent(self, policy: Policy, identity: Identity) -> str:
        if name := self._index(policy).get(identity):
            return name
        if isinstance(identity, str) and not spiffe.in_domain(identity, self._trust_domain):
            raise Refusal(Reason.UNAUTHENTICATED, f"{identity!r} is outside this broker's trust domain")
        raise Refusal(Reason.UNAUTHENTICATED, f"{identity!r} is not the identity of one local agent in the policy")

    def _index(self, policy: Policy) -> dict[Identity, str | None]:
        indexed, names = self._indexed
        if indexed is not policy:
            names = {}
            for agent in policy.agents.values():
                spiffe_id = spiffe.id_of(agent, self._trust_domain)
                identities: list[Identity] = [(agent.issuer, agent.subject)] if agent.issuer else []
                if spiffe_id and spiffe.in_domain(spiffe_id, self._trust_domain):
                    identities.append(spiffe_id)
                for identity in () if agent.remote else identities:
                    names[identity] = None if identity in names else agent.name  # one that two share is neither's
            self._indexed = policy, names
        return names


def _require(is_sound: Callable[[], bool]) -> None:
    """Blaming the credential would keep its holder from trying another broker."""
    if not is_sound():
        raise Refusal(Reason.UNAVAILABLE, "the broker cannot check credentials just now") from None


def _read_workload(issuer: WorkloadIssuer, claims: dict[str, Any]) -> tuple[Identity, ...]:
    """The ways in which a policy may name this token's workload."""
    subject = read_name(claims, "sub")
    return ((issuer.issuer, subject), subject) if issuer.spiffe else ((issuer.issuer, subject),)


@lru_cache(maxsize=MAX_CACHED)
def _read_certificate(content: bytes) -> tuple[str, float, float]:
    try:
        certificate = x509.load_pem_x509_certificate(content)
        uris = pem.uris(certificate)
        extensions = [item.value for item in certificate.extensions]
    except ValueError, x509.DuplicateExtension, x509.UnsupportedGeneralNameType, x509.InvalidVersion:
        raise Refusal(Reason.UNAUTHENTICATED, "no certificate that can be read") from None
    if len(uris) != 1:
        raise Refusal(Reason.UNAUTHENTICATED, f"the certificate has {len(uris)} URI names, and needs exactly one")
    if any(
        (isinstance(each, x509.BasicConstraints) and each.ca)
        or (isinstance(each, x509.KeyUsage) and (each.key_cert_sign or each.crl_sign))
        for each in extensions
    ):
        raise Refusal(Reason.UNAUTHENTICATED, "the certificate is a CA's, not a workload's")
    return uris[0], certificate.not_valid_before_utc.timestamp(), certificate.not_valid_after_utc.timestamp()
