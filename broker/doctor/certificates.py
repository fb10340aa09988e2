"""The broker's certificate and its agents' credentials, tried in real handshakes that never leave memory."""

import ssl
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509

from broker.config import split_address
from broker.core.policy import Policy
from broker.core.reasons import Refusal
from broker.doctor.findings import Finding, fail, ok, warn
from broker.errors import InputError
from broker.gate.credentials import Credentials
from broker.identity import client_tls, enrolment, pem, private_files, spiffe
from broker.identity.authenticator import Authenticator
from broker.loopback import is_loopback
from broker.workspace import Workspace

SET_THE_CLOCK = "Set this machine's clock, and keep it right with NTP."


def broker(workspace: Workspace) -> Iterator[Finding]:
    tls, path = workspace.config.tls, workspace.server_chain_path
    if not tls.enabled:
        yield warn("certificates", "TLS is off: local programs can pose as the broker", "Set tls.enabled: true.")
        return
    fix = "Replace the files that `tls` in broker.yaml names." if tls.certificate else "broker keys rotate server"
    try:
        if not tls.certificate and not private_files.exists(path):
            yield ok("certificates", "none yet; the local CA issues one when the broker starts")
            return
        chain = pem.certificates(pem.read_pair(_key_path(workspace), path)[1], path)
        roots = pem.certificates(workspace.client_ca_path.read_bytes(), workspace.client_ca_path)
        yield _lifetime("the broker's certificate", chain[0], fix)
        newest = max(roots, key=lambda root: root.not_valid_after_utc)
        yield _lifetime("the workloads' CA", newest, fix if tls.client_ca else "broker keys rotate ca")
        _handshake(workspace, workspace.ca_path)
    except (InputError, OSError) as error:
        yield fail("certificates", f"the broker's certificate cannot be used: {error}", fix)
        return
    names = [name for name in pem.alternative_names(chain[0]) if isinstance(name, x509.DNSName | x509.IPAddress)]
    exposed = not all(
        is_loopback(split_address(address)[0]) for address in workspace.config.listen.addresses().values()
    )
    if not names or (exposed and all(is_loopback(str(name.value)) for name in names)):
        hint = fix if tls.certificate else "Add the names that clients use to tls.server_names, and restart."
        yield fail("certificates", "the broker's certificate has no name that other machines could use", hint)


def agents(workspace: Workspace, policy: Policy) -> Iterator[Finding]:
    try:
        enrolled = enrolment.enrolled(workspace)
    except (InputError, OSError) as error:
        yield fail("agents", str(error), "Enroll that agent again.")
        return
    for name, terms in enrolled.items():
        folder, fix = workspace.folder / "agents" / name, f"broker agent enroll {name}{' --jwt' * terms.jwt}"
        if name not in policy.agents:
            yield warn("agents", f"{name} is enrolled, but not in the policy", f"Add it, or delete {folder}.")
        elif fault := _fault(workspace, policy, name, terms):
            yield fail("agents", f"{name}: {fault}", fix)
        elif terms.expires - time.time() < terms.lifetime_seconds / 4:
            yield warn("agents", f"{name}: its credentials expire {_when(terms.expires)}", fix)
        else:
            yield ok("agents", f"{name}: valid until {_when(terms.expires)}")
    tls = workspace.config.tls
    if not tls.client_ca and not any(issuer.spiffe for issuer in workspace.config.issuers.workloads):
        local = [name for name, agent in policy.agents.items() if spiffe.id_of(agent, workspace.config.trust_domain)]
        if missing := [name for name in local if name not in enrolled]:
            fix = f"broker agent enroll {missing[0]}, unless it is embedded or has its credentials already"
            yield warn("agents", f"not enrolled here: {', '.join(missing)}", fix)


def _fault(workspace: Workspace, policy: Policy, name: str, terms: enrolment.Enrolment) -> str:
    try:
        credentials = Credentials.load(workspace.folder / "agents" / name)
        if terms.expires < time.time():
            return f"its credentials expired {_when(terms.expires)}"
        if spiffe.issuable_id(policy, name, workspace.config.trust_domain) != terms.spiffe_id:
            return f"it was enrolled as {terms.spiffe_id}, which is no longer its identity"
        if credentials.certificate:
            if Authenticator(workspace).workload_from_certificate(policy, credentials.certificate) != name:
                return "its folder holds another agent's certificate"
        elif "workloads" not in workspace.config.issuers.local:
            return "it has a local token, and issuers.local does not list workloads"
        if workspace.config.tls.enabled and workspace.server_chain_path.exists():
            _handshake(workspace, credentials.ca_path, credentials)
    except (InputError, OSError, Refusal) as error:
        return str(error)
    return ""


def _lifetime(what: str, certificate: x509.Certificate, fix: str) -> Finding:
    starts, expires, now = certificate.not_valid_before_utc, certificate.not_valid_after_utc, datetime.now(UTC)
    if now < starts:
        return fail("clock", f"{what} was issued in the future, on {_when(starts.timestamp())}", SET_THE_CLOCK)
    if now > expires:
        return fail("certificates", f"{what} expired {_when(expires.timestamp())}", fix)
    if expires - now < (expires - starts) / 6:
        return warn("certificates", f"{what} expires {_when(expires.timestamp())}", fix)
    return ok("certificates", f"{what} is valid until {_when(expires.timestamp())}")


def _handshake(workspace: Workspace, ca_path: Path | None, agent: Credentials | None = None) -> None:
    """Raises ssl.SSLError if either side would refuse the other. Host names are left to the check of the listeners."""
    server, client = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), client_tls.trusting(ca_path)
    server.load_cert_chain(workspace.server_chain_path, _key_path(workspace))
    client.check_hostname = False
    if agent and agent.certificate_path:
        client.load_cert_chain(agent.certificate_path, agent.key_path)
        server.load_verify_locations(workspace.client_ca_path)
        server.verify_mode = ssl.CERT_REQUIRED
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    for side in [client.wrap_bio(down, up), server.wrap_bio(up, down, server_side=True)] * 3:
        with suppress(ssl.SSLWantReadError):
            side.do_handshake()


def _key_path(workspace: Workspace) -> Path:
    key = workspace.config.tls.key
    return workspace.path(key) if key else workspace.server_chain_path


def _when(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M} UTC"
