"""The broker inside your own process: the same service and store, on a thread of its own, with no listener."""

import asyncio
import atexit
import concurrent.futures
import logging
import os
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, Self

from google.protobuf.message import Message

from broker.core.principals import Person
from broker.core.reasons import Reason, Refusal
from broker.errors import InputError
from broker.eventloop import new_event_loop
from broker.gate import admin, agents, blocking
from broker.gate.clients import AgentClient, PersonClient
lazy from broker.service.api import handlers
lazy from broker.service.runtime import Service
lazy from broker.store import Store
lazy from broker.telemetry.tracing import exporting
lazy from broker.workspace import Workspace

StrPath = str | os.PathLike[str]

log = logging.getLogger("broker")


class Engine:
    """A running service, which any thread or event loop may send requests to."""

    def __init__(self, workspace: Workspace, policy_path: Path | None, store: Store | None = None) -> None:
        self._pid = os.getpid()
        self._closed = False
        started: concurrent.futures.Future[None] = concurrent.futures.Future()

        def run() -> None:
            try:
                with asyncio.Runner(loop_factory=new_event_loop) as runner:
                    runner.run(self._serve(workspace, policy_path, store, started))
            except BaseException as error:
                if started.done():
                    raise
                started.set_exception(error)

        self._thread = threading.Thread(target=run, name="broker", daemon=True)
        self._thread.start()
        started.result()
        atexit.register(self.close)

    def submit(self, caller: str | Person, method: str, request: Message) -> concurrent.futures.Future[Any]:
        handler = self._handlers[method]
        if self._closed or self._pid != os.getpid():
            raise Refusal(Reason.UNAVAILABLE, "the embedded broker is closed, or was opened before this process forked")
        if handler.for_workloads != isinstance(caller, str):
            raise Refusal(Reason.UNAUTHENTICATED, "workloads and people each have their own services")
        return asyncio.run_coroutine_threadsafe(_refusing(handler.call(caller, request)), self.loop)

    def close(self) -> None:
        atexit.unregister(self.close)
        if not self._closed and self._pid == os.getpid():
            self._closed = True
            self.loop.call_soon_threadsafe(self._stop.set)
            self._thread.join()

    async def _serve(
        self,
        workspace: Workspace,
        policy_path: Path | None,
        store: Store | None,
        started: concurrent.futures.Future[None],
    ) -> None:
        self.loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        async with Service.running(workspace, policy_path, store) as self.service, exporting(self.service):
            self._handlers = handlers(self.service)
            started.set_result(None)
            await self._stop.wait()


async def _refusing(work: Any) -> Any:
    try:
        return await work
    except Refusal:
        raise
    except Exception:
        log.exception("a request failed")
        raise Refusal(Reason.INTERNAL, "the broker failed; its log says why") from None


def _no_answer() -> Refusal:
    return Refusal(Reason.UNAVAILABLE, "no answer from the embedded broker")


class InProcess:
    """The transport to an Engine. Whoever can open the state folder holds the keys, so a name is credential enough."""

    spares = 0

    def __init__(self, engine: Engine, caller: str | Person) -> None:
        self._engine = engine
        self._caller = caller

    def call(self, method: str, request: Message, seconds: float) -> Any:
        answer = self._engine.submit(self._caller, method, request)
        try:
            return answer.result(seconds)
        except TimeoutError, concurrent.futures.CancelledError:
            with suppress(RuntimeError):  # the loop has closed
                answer.cancel()
            raise _no_answer() from None

    async def call_async(self, method: str, request: Message, seconds: float) -> Any:
        try:
            async with asyncio.timeout(seconds):
                return await asyncio.wrap_future(self._engine.submit(self._caller, method, request))
        except TimeoutError:
            raise _no_answer() from None
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise _no_answer() from None  # it was the broker that stopped, and not the caller

    def close(self) -> None:
        """The engine belongs to the Broker."""


class Hub[A: AgentClient, P: PersonClient]:
    AGENT: ClassVar[type[Any]]
    ADMIN: ClassVar[type[Any]]

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    @classmethod
    def embedded(cls, policy: StrPath, state: StrPath) -> Self:
        """Run a broker in this process. `state` is created if need be, and other processes may share it."""
        path = Path(policy).absolute()
        return cls(Engine(Workspace.ensure(Path(state), path), path))

    def agent(self, name: str) -> A:
        definition = self.engine.service.policy.agents.get(name)
        if definition is None or definition.remote:
            raise InputError(f"the policy has no local agent named {name!r}")
        agent: A = self.AGENT(InProcess(self.engine, name))
        return agent

    def user(self, id: str, roles: Iterable[str] = (), tenant: str = "default") -> str:
        """A user's token from the local issuer, good for an hour. In production it comes from your OIDC provider."""
        return self.engine.service.workspace.issuer.user_token(id, _roles(roles), str(tenant))

    def person(self, id: str, roles: Iterable[str] = (), tenant: str = "default") -> P:
        """An approver, auditor or operator, as the policy's `people` has it. Keep this from your agents."""
        person: P = self.ADMIN(InProcess(self.engine, Person(id, _roles(roles), str(tenant))))
        return person

    def close(self) -> None:
        self.engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _roles(roles: Iterable[str]) -> tuple[str, ...]:
    return (roles,) if isinstance(roles, str) else tuple(sorted(roles))


class Broker(Hub[blocking.Agent, blocking.Admin]):
    AGENT, ADMIN = blocking.Agent, blocking.Admin


class AsyncBroker(Hub[agents.Agent, admin.Admin]):
    AGENT, ADMIN = agents.Agent, admin.Admin

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.close)
