"""Whatever the config and the policy say to connect to, and nothing else."""

import asyncio
import time
from email.utils import parsedate_to_datetime

import grpc
import httpx
from grpc_health.v1 import health_pb2, health_pb2_grpc

from broker.cards.parsing import MAX_CARD_BYTES
from broker.cards.sources import read_source
from broker.config import split_address
from broker.config.issuers import KINDS, Issuer
from broker.core.policy import Policy
from broker.core.remote import Remote
from broker.doctor.certificates import SET_THE_CLOCK
from broker.doctor.findings import Finding, fail, ok, warn
from broker.errors import InputError
from broker.identity import client_tls, pem
from broker.identity.jwks import KeySet
from broker.identity.tokens import CLOCK_SKEW_SECONDS
from broker.outbound.guard import OutboundError
from broker.service.registry import client_for
from broker.workspace import Workspace

TIMEOUT_SECONDS = 5
_WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


async def issuers(workspace: Workspace, policy: Policy | None) -> list[Finding]:
    settings = workspace.config.issuers
    checks = [_issuer(workspace, kind, issuer) for kind in KINDS for issuer in settings.outside(kind)]
    findings = [finding for found in await asyncio.gather(*checks) for finding in found]
    for kind in KINDS:
        if kind != "workloads" and kind not in settings.local and not settings.outside(kind):
            findings.append(warn("issuers", f"no issuer is accepted for {kind}", f"Add one to issuers.{kind}."))
    for agent in policy.agents.values() if policy else ():
        if agent.issuer and agent.issuer not in [issuer.issuer for issuer in settings.workloads]:
            message = f"the policy knows {agent.name} by {agent.issuer}, whose tokens are not accepted"
            findings.append(fail("issuers", message, "Add it to issuers.workloads in broker.yaml, spelled the same."))
    return findings


async def _issuer(workspace: Workspace, kind: str, issuer: Issuer) -> list[Finding]:
    what, key_set = f"{issuer.issuer} ({kind})", KeySet(issuer, workspace.path)
    try:
        usable = await key_set.fetch()
    except ValueError as error:
        return [fail("issuers", f"{what}: {error}", "Check its `issuer`, `jwks_url` and `ca`, and the way there.")]
    if not usable.keys:
        fix = "Put the algorithm that it signs with in its `algorithms`."
        return [fail("issuers", f"{what} has no key for {', '.join(issuer.algorithms)}: {usable.why_none}", fix)]
    findings = [ok("issuers", f"{what}: its keys can be read")]
    if abs(skew := _skew_seconds(key_set.answered_at)) > CLOCK_SKEW_SECONDS:
        findings.append(fail("clock", f"this clock differs from that of {what} by {skew:+.0f} s", SET_THE_CLOCK))
    return findings


def _skew_seconds(http_date: str) -> float:
    try:
        return time.time() - parsedate_to_datetime(http_date).timestamp()
    except ValueError:
        return 0


async def vendors(workspace: Workspace, policy: Policy | None) -> list[Finding]:
    agents = policy.agents.values() if policy else ()
    return await asyncio.gather(*(_vendor(workspace, agent.name, agent.remote) for agent in agents if agent.remote))


async def _vendor(workspace: Workspace, name: str, remote: Remote) -> Finding:
    client = client_for(workspace.folder, remote)
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            await read_source(remote.card, MAX_CARD_BYTES, client, authenticate=remote.card_needs_credential)
    except (OutboundError, InputError, TimeoutError) as error:
        fix = f"Check agents.{name}.remote in the policy, and the way there. A private address needs `allow_networks`."
        return fail("vendors", f"the card of {name} cannot be fetched: {str(error) or 'no answer'}", fix)
    finally:
        await client.close()
    return ok("vendors", f"the card of {name} can be fetched")


async def listeners(workspace: Workspace) -> list[Finding]:
    addresses = workspace.config.listen.addresses()
    if not workspace.config.tls.enabled:
        addresses.pop("mtls", None)
    if not addresses:
        return [fail("listeners", "every listener is off", "Give an address under `listen` in broker.yaml.")]
    fixed = {name: address for name, address in addresses.items() if split_address(address)[1]}
    return await asyncio.gather(*(_listener(workspace, name, address) for name, address in fixed.items()))


async def _listener(workspace: Workspace, name: str, address: str) -> Finding:
    what, (host, port) = f"{name} on {address}", split_address(address)
    host = _WILDCARDS.get(host, host)
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            try:
                (await asyncio.open_connection(host, port))[1].close()
            except ConnectionRefusedError:
                return warn("listeners", f"nothing answers at {what}", "broker serve")
            healthy = await _probe(workspace, name, host, port)
    except (OSError, InputError, grpc.RpcError, httpx.HTTPError) as error:
        cause = error.details() if isinstance(error, grpc.aio.AioRpcError) else str(error) or "no answer"
        fix = "If another program or folder's broker has that port, change `listen`. Otherwise see its certificates."
        return fail("listeners", f"{what} does not answer as this folder's broker: {cause}", fix)
    if not healthy:
        return fail("listeners", f"{what} reports that it cannot serve", "See its log: the store may be down.")
    return ok("listeners", f"{what} answers")


async def _probe(workspace: Workspace, name: str, host: str, port: int) -> bool:
    target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    trust, server_name = _trust(workspace) if workspace.config.tls.enabled and name != "console" else (None, "")
    if name == "mtls":  # without a workload's certificate, only the broker's half of the handshake can be tried
        context = client_tls.trusting(cadata=trust)
        context.set_alpn_protocols(["h2"])
        (await asyncio.open_connection(host, port, ssl=context, server_hostname=server_name))[1].transport.abort()
        return True
    if name in ("http", "console"):
        async with httpx.AsyncClient(verify=client_tls.trusting(cadata=trust), trust_env=False) as client:
            url = f"{'https' if trust else 'http'}://{target}/healthz"
            response = await client.get(url, extensions={"sni_hostname": server_name})
            return response.status_code != 503 and response.raise_for_status().is_success
    options: list[tuple[str, object]] = [("grpc.enable_http_proxy", 0)]
    if trust:
        options.append(("grpc.ssl_target_name_override", server_name))
        channel = grpc.aio.secure_channel(target, grpc.ssl_channel_credentials(trust.encode()), options)
    else:
        channel = grpc.aio.insecure_channel(target, options)
    async with channel:
        answer = await health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    return bool(answer.status == answer.SERVING)


def _trust(workspace: Workspace) -> tuple[str, str]:
    """The roots that clients have, and a name that the broker's certificate should bear."""
    path = workspace.server_chain_path
    leaf = pem.certificates(path.read_bytes(), path)[0]
    names = [str(name.value) for name in pem.alternative_names(leaf) if str(name.value) not in pem.uris(leaf)]
    return pem.read_bundle(workspace.ca_path).decode(), (names or ["localhost"])[0].replace("*", "broker")
