"""A signed-in person's way in. Answers are the messages of protos/broker/v1/admin.proto."""

from collections.abc import Mapping
from typing import Any

from google.protobuf.message import Message

from broker.core.reasons import Reason
from broker.gate.clients import PersonClient
from broker.gate.values import to_json
from broker.v1 import admin_pb2 as pb
from broker.v1 import registry_pb2
from broker.v1.broker_pb2 import Empty
from broker.v1.switches_pb2 import DisabledList, Switched, SwitchRequest
lazy from broker.audit.client import Audit

Decide = pb.DecideApprovalRequest


class Admin(PersonClient):
    async def rpc(self, method: str, request: Message) -> Any:
        """Any RPC for people, by a name such as "Admin.GetTask". It is sent once: a person can see what to repeat."""
        return await self._link.ask(method, request, retry=False)

    @property
    def audit(self) -> Audit:
        """The log, for auditors."""
        return Audit(self.rpc)

    async def approvals(self) -> list[pb.Approval]:
        """All that is pending. Long arguments are left out: `approval` has them."""
        page = await self.rpc("Admin.ListApprovals", pb.ListApprovalsRequest())
        found = list(page.approvals)
        while page.next:
            page = await self.rpc("Admin.ListApprovals", pb.ListApprovalsRequest(after=page.next))
            found += page.approvals
        return found

    async def approval(self, id: str) -> pb.Approval:
        found: pb.Approval = await self.rpc("Admin.GetApproval", pb.ApprovalRequest(id=id))
        return found

    async def approve(self, id: str, *, payload: str = "", note: str = "") -> pb.Approval:
        """`payload` is the one that you saw; it is required if another reviewer has edited the arguments."""
        return await self._decide(Decide(id=id, verdict=Decide.VERDICT_APPROVE, payload=payload, note=note))

    async def edit(self, id: str, args: Mapping[str, Any], *, payload: str = "", note: str = "") -> pb.Approval:
        """Approve these arguments, in whole, in place of the ones asked for, if they pass every check."""
        text = to_json(args, "arguments", Reason.INVALID_ARGUMENTS)
        return await self._decide(
            Decide(id=id, verdict=Decide.VERDICT_EDIT, args_json=text, payload=payload, note=note)
        )

    async def reject(self, id: str, *, note: str = "") -> pb.Approval:
        return await self._decide(Decide(id=id, verdict=Decide.VERDICT_REJECT, note=note))

    async def task(self, trace_id: str) -> pb.Task:
        found: pb.Task = await self.rpc("Admin.GetTask", pb.TaskRequest(trace_id=trace_id))
        return found

    async def revoke(self, grant_id: str, *, note: str = "") -> None:
        """End a grant and its subtree; a trace ID ends the whole task."""
        await self.rpc("Admin.Revoke", pb.RevokeRequest(grant_id=grant_id, note=note))

    async def settle(self, call_id: str, *, happened: bool, result: Any = None, note: str = "", run: int = 1) -> None:
        """Say what became of a call whose outcome is unknown. If it did not happen, it may run again."""
        text = to_json(result, "result", Reason.INVALID_REQUEST)
        request = pb.SettleCallRequest(call_id=call_id, happened=happened, result_json=text, note=note, run=run)
        await self.rpc("Admin.SettleCall", request)

    async def clear_labels(self, conversation: str, *, tenant: str = "", note: str = "") -> None:
        await self.rpc("Admin.ClearLabels", pb.ClearLabelsRequest(conversation=conversation, tenant=tenant, note=note))

    async def disable(self, *, agent: str = "", user: str = "", tenant: str = "", note: str = "") -> Switched:
        """End every grant of an agent or of a user, and refuse new ones."""
        return await self._switch("Disable", SwitchRequest(agent=agent, user=user, tenant=tenant, note=note))

    async def enable(self, *, agent: str = "", user: str = "", tenant: str = "", note: str = "") -> Switched:
        return await self._switch("Enable", SwitchRequest(agent=agent, user=user, tenant=tenant, note=note))

    async def disabled(self) -> list[DisabledList.Entry]:
        return list((await self.rpc("Switches.ListDisabled", Empty())).disabled)

    async def breakers(self) -> list[pb.Breaker]:
        return list((await self.rpc("Admin.ListBreakers", Empty())).breakers)

    async def reset_breaker(self, peer: str, *, tenant: str = "") -> None:
        await self.rpc("Admin.ResetBreaker", pb.ResetBreakerRequest(peer=peer, tenant=tenant))

    async def fetch_card(self, agent: str) -> registry_pb2.Card:
        """Register a remote agent's card, or fetch it again, for review."""
        return await self._card("FetchCard", registry_pb2.CardRequest(agent=agent))

    async def approve_card(self, agent: str, hash: str) -> registry_pb2.Card:
        """`hash` is the one that you reviewed."""
        return await self._card("ApproveCard", registry_pb2.ApproveCardRequest(agent=agent, hash=hash))

    async def revoke_card(self, agent: str, *, note: str = "") -> registry_pb2.Card:
        return await self._card("RevokeCard", registry_pb2.RevokeCardRequest(agent=agent, note=note))

    async def _card(self, method: str, request: Message) -> registry_pb2.Card:
        card: registry_pb2.Card = await self.rpc(f"Registry.{method}", request)
        return card

    async def _switch(self, method: str, request: SwitchRequest) -> Switched:
        done: Switched = await self.rpc(f"Switches.{method}", request)
        return done

    async def _decide(self, request: Decide) -> pb.Approval:
        decided: pb.Approval = await self.rpc("Admin.DecideApproval", request)
        return decided
