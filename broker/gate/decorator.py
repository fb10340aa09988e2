"""`@gated`: makes a function a tool that runs only through the gate of the enclosing `with gate:` block."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, overload

from broker.core.reasons import Refusal
from broker.gate.calling import Call, refuse_generator
from broker.gate.gates import current_gate
from broker.gate.holding import Wait
from broker.gate.link import run_inline
lazy from broker.gate.signatures import TypedSignature

Hook = Callable[..., Any] | None


@overload
def gated[F: Callable[..., Any]](fn: F, /) -> F: ...
@overload
def gated[F: Callable[..., Any]](
    name: str | None = None, *, wait: Wait = None, preview: Hook = None, reconcile: Hook = None
) -> Callable[[F], F]: ...
def gated(name: Any = None, *, wait: Wait = None, preview: Hook = None, reconcile: Hook = None) -> Any:
    """Use it bare, or with the tool's name in the policy and the options of `Gate.call`.

    The function's type hints, Pydantic models included, validate its arguments. Outside a gate it refuses to run.
    """
    if callable(name):
        return gated()(name)

    def decorate(fn: Callable[..., Any]) -> Callable[..., Any]:
        refuse_generator(fn)
        tool = name or fn.__name__

        @functools.cache
        def signature() -> TypedSignature:
            """On first use, when the hints' names exist and importing Pydantic is worth it."""
            return TypedSignature(fn)

        async def call(positional: tuple[Any, ...], named: dict[str, Any], *, blocking: bool) -> Any:
            gate, typed = current_gate(), signature()
            owner, args, refusal = positional[: typed.owners], {}, None
            try:
                args = typed.to_json(positional[typed.owners :], named, gate._holding.rules.tools.get(tool))
            except Refusal as invalid:
                refusal = invalid
            run, dry_run, look_up = (
                hook and functools.partial(typed.apply, hook, owner) for hook in (fn, preview, reconcile)
            )
            link = gate._link.styled(blocking=blocking)
            return await Call(link, gate._holding, tool, args, None, refusal).run(run, wait, dry_run, look_up)  # type: ignore[arg-type]

        @functools.wraps(fn)
        async def awaited(*positional: Any, **named: Any) -> Any:
            return await call(positional, named, blocking=False)

        @functools.wraps(fn)
        def plain(*positional: Any, **named: Any) -> Any:
            return run_inline(call(positional, named, blocking=True))

        return awaited if inspect.iscoroutinefunction(fn) else plain

    return decorate
