"""One workload's way in: starting tasks, and accepting grants."""

from collections.abc import Iterable, Mapping
from typing import Any

from broker.core.reasons import Reason
from broker.gate import values
from broker.gate.clients import AgentClient
from broker.gate.gates import Gate
from broker.gate.holding import Holding, new_id
from broker.gate.values import sendable
from broker.text import bare_token
from broker.v1 import broker_pb2 as pb


class Agent(AgentClient):
    """Holds no user's state, so one Agent serves any number of users at once."""

    @classmethod
    def styled(cls, workload: AgentClient, *, blocking: bool) -> Agent:
        """A workload of either style, on the same connection. See `Gate.styled`."""
        agent = cls(workload._link.transport)
        agent._link = workload._link.styled(blocking=blocking)
        return agent

    async def start_task(
        self,
        user: str | None = None,
        request: str = "",
        *,
        conversation: str | None,
        labels: Iterable[str] = (),
        channel: str | None = None,
        budget: Mapping[str, Any] | None = None,
        traceparent: str | None = None,
        id: str | None = None,
    ) -> Gate:
        """Open a task for the user whose token this is; an agent with `acts_as` passes None.

        Labels carry over within a `conversation`, as the model's context does; None is a one-off. `labels` says what
        the request itself contains: "untrusted" for a forwarded email, say.
        """
        message = pb.StartTaskRequest(
            id=sendable(id or new_id(), "id"),
            user_token=bare_token(sendable(user or "", "the user's token", Reason.INVALID_USER)),
            request=sendable(request, "request"),
            conversation=sendable("" if conversation is None else conversation, "conversation"),
            labels=values.names(labels, "labels"),
            channel=sendable(channel or "", "channel"),
            traceparent=traceparent if traceparent and traceparent.isascii() else "",
            budget=values.cap_message(budget),
        )
        return await self._gate("Broker.StartTask", message)

    async def accept(self, grant: str) -> Gate:
        """Take up a grant that was issued to this workload."""
        return await self._gate(
            "Broker.Accept", pb.GrantRequest(grant=bare_token(sendable(grant, "grant", Reason.INVALID_GRANT)))
        )

    async def _gate(self, method: str, request: Any) -> Gate:
        return Gate(self._link, await Holding.of(self._link, await self._link.ask(method, request)))
