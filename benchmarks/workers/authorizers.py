"""The precheck benchmark's rule in Cedar, tenuo and Biscuit. Reads [name, amount, repeats]; answers [allowed, ns]."""

import json
import sys
import time
from collections.abc import Callable
from datetime import timedelta

import biscuit_auth as biscuit
import cedarpy
import tenuo

CAPS = (50, 40, 30)  # the root, and two hops
Check = Callable[[int], bool]


def cedar() -> Check:
    caps = " && ".join(f"context.amount <= {cap}" for cap in CAPS)
    scope = 'principal == Agent::"leaf", action == Action::"refund", resource'
    policies = cedarpy.PolicySet.from_str(f"permit({scope}) when {{ context.amount >= 0 && {caps} }};")
    entities = cedarpy.Entities.from_json_str("[]")
    names = {"principal": ("Agent", "leaf"), "action": ("Action", "refund"), "resource": ("Tool", "refund")}
    request = {part: {"type": kind, "id": name} for part, (kind, name) in names.items()}
    return lambda amount: cedarpy.is_authorized(request | {"context": {"amount": amount}}, policies, entities).allowed


def warrants() -> dict[str, Check]:
    issuer, *holders = (tenuo.SigningKey.generate() for _ in range(len(CAPS) + 1))
    chain = []
    for signer, holder, cap in zip([issuer, *holders], holders, CAPS, strict=False):
        builder = chain[-1].grant_builder() if chain else tenuo.Warrant.mint_builder()
        builder = builder.capability("refund", amount=tenuo.Range(min=0, max=cap)).holder(holder.public_key)
        chain.append(builder.ttl(3000).grant(signer) if chain else builder.ttl(3600).mint(signer))
    authorizer, leaf = tenuo.Authorizer(trusted_roots=[issuer.public_key]), chain[-1]

    def signed(amount: int) -> bool:
        args = {"amount": amount}
        try:
            authorizer.check_chain(chain, "refund", args, leaf.sign(holders[-1], "refund", args, int(time.time())))
        except tenuo.exceptions.TenuoError:
            return False
        return True

    return {
        "tenuo_last_hop": lambda amount: leaf.check_constraints("refund", {"amount": amount}) is None,
        "tenuo_signed": signed,
    }


def biscuits() -> Check:
    root, *hops = (f"check if amount($a), $a >= 0, $a <= {cap};" for cap in CAPS)
    token = biscuit.BiscuitBuilder(f'right("refund"); {root}').build(biscuit.PrivateKey.random())
    for hop in hops:
        token = token.append(biscuit.BlockBuilder(hop))
    policy, tool = biscuit.Policy("allow if tool($t), right($t)"), biscuit.Fact('tool("refund")')
    limits = biscuit.AuthorizerBuilder().limits()
    limits.max_time = timedelta(seconds=5)  # the default of 1 ms trips on a busy machine

    def check(amount: int) -> bool:
        builder = biscuit.AuthorizerBuilder()
        builder.set_limits(limits)
        builder.add_fact(tool)
        builder.add_fact(biscuit.Fact("amount({a})", {"a": amount}))
        builder.add_policy(policy)
        try:
            builder.build(token).authorize()
        except biscuit.AuthorizationError:
            return False
        return True

    return check


checks = {"cedarpy": cedar(), **warrants(), "biscuit": biscuits()}
for line in sys.stdin:
    name, amount, repeats = json.loads(line)
    check = checks[name]
    started = time.thread_time_ns()
    for _ in range(repeats):
        allowed = check(amount)
    print(json.dumps([allowed, (time.thread_time_ns() - started) / repeats]), flush=True)
