"""Examines a working folder and what it points to. It creates no key and decides nothing; each fault has its fix."""

import asyncio
from pathlib import Path

from broker.doctor import certificates, database, folder, network, stored
from broker.doctor.findings import Finding, fail, ok
from broker.errors import InputError
from broker.policy import load_policy
from broker.workspace import Workspace


async def examine(path: Path, policy_path: Path | None = None, sql: database.Database | None = None) -> list[Finding]:
    sql = sql or database.Database()
    try:
        workspace = Workspace.open(path)
    except InputError as error:
        return [
            fail("config", str(error), "Correct that. Most other checks need the config."),
            *database.examine(sql, None),
        ]
    findings = [ok("config", f"trust domain {workspace.config.trust_domain}")]
    try:
        policy = load_policy(policy_path or workspace.policy_path)
        findings.append(ok("policy", f"{len(policy.agents)} agents, {len(policy.tools)} tools"))
    except InputError as error:
        policy = None
        findings.append(
            fail("policy", str(error), "Correct that. For an embedded broker, name its file with --policy.")
        )

    findings += [*folder.privacy(workspace), *folder.signing_keys(workspace), *certificates.broker(workspace)]
    if policy:
        findings += [*certificates.agents(workspace, policy), *folder.secrets(workspace, policy)]
    slow = [stored.examine(workspace, policy), network.issuers(workspace, policy), network.listeners(workspace)]
    for found in await asyncio.gather(*slow, network.vendors(workspace, policy)):
        findings += found
    return findings + await asyncio.to_thread(database.examine, sql, policy)
