"""For agents that call others with a2a-sdk's client."""

from collections.abc import Callable

from a2a.client import ClientCallContext, ClientCallInterceptor
from a2a.client.interceptors import AfterArgs, BeforeArgs
from a2a.types import Message, SendMessageRequest, Task
from google.protobuf.json_format import ParseDict

from broker.core.handoffs import Content
from broker.gate.gates import GateView, current_gate
from broker.gate.jobs import JobView
from broker.protocol import extension, handoff
from broker.text import bare_token

Token = str | Callable[[], str]


class BrokerInterceptor(ClientCallInterceptor):
    """Adds a grant and its trace to each request to the gateway: `gate`'s, or that of the enclosing `with gate:`.

    An entry agent that has no grant gives `user_token`, or `standing=True` if it has `acts_as`, and joins its standing
    task. `token` is the workload's own, unless the HTTP client has a certificate or sends it already.
    """

    def __init__(
        self, gate: GateView | None = None, *, token: Token = "", user_token: Token = "", standing: bool = False
    ) -> None:
        if gate and (user_token or standing):
            raise ValueError("give a gate, or join a standing task, but not both")
        self._gate = gate
        self._token = token
        self._user_token = user_token
        self._standing = standing or bool(user_token)

    async def before(self, args: BeforeArgs) -> None:
        headers = {}
        if token := _value(self._token):
            headers["Authorization"] = f"Bearer {token}"
        if not self._standing:
            gate = self._gate or current_gate()
            headers |= {extension.GRANT_HEADER: gate.grant, "traceparent": gate.traceparent}
        elif user_token := _value(self._user_token):
            headers[extension.USER_HEADER] = user_token
        # A copy, since a caller may share one context between users.
        context = args.context or ClientCallContext()
        args.context = context.model_copy(update={"service_parameters": (context.service_parameters or {}) | headers})

    async def after(self, args: AfterArgs) -> None:
        pass


def handoff_request(job: JobView, reply: str = "", *, task: Task | None = None) -> SendMessageRequest:
    """The message that gives a job to one of your own agents, served with `broker.a2a.server.GatedExecutor`.

    With `reply` and `task`, it answers that agent's question.
    """
    if not job.grant:
        raise ValueError(f"{job.agent} is a remote agent: the broker has sent it the hand-off already")
    message = handoff.with_terms(handoff.message_of(Content(reply or f"A job for {job.agent}")), {"grant": job.grant})
    if task:
        message |= {"taskId": task.id, "contextId": task.context_id}
    return SendMessageRequest(message=ParseDict({**message, "extensions": [extension.URI]}, Message()))


def _value(token: Token) -> str:
    return bare_token(token() if callable(token) else token)
