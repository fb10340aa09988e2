"""Loop detection: an agent that learns nothing new is warned once, and then stopped.

A call is stale if the same agent recently made the same call and got the same result. So polling that progresses,
paging and edit-then-test all go on. History belongs to an agent within a task: delegating again does not reset it.
"""

import re

from broker.core import jsontext
from broker.core.chain import Chain
from broker.core.ledger import Row
from broker.core.reasons import Reason, Refusal

WINDOW = 32
MAX_REPLAYS = 100  # well above what a program with many threads and retries asks for
SEARCHED_BYTES = 256 * 1024
_DIGEST_LENGTH = 10
# A member whose value is there to be different.
_FRESH_EACH_TIME = re.compile(
    rb'"(?:x[_-])?(?:(?:req|(?:client[_-]?)?request|correlation|trace|span|(?:tool[_-]?)?call)[_-]?(?:id|uuid|token)'
    rb'|idempotency[_-]?(?:key|token|id)?|nonce|cache[_-]?bust(?:er)?|attempt|retry(?:[_-]?count)?|timestamp)":'
    rb'(?:"[^"]*+"|[^,}]*+)'
)


class History(Row, kw_only=True):
    kind = "history:"
    recent: list[str] = []  # a call's signature followed by its result's digest
    stale: int = 0  # calls in a row
    idle_steps: int = 0
    warned: bool = False
    replays: dict[str, int] = {}  # by call, since the last action


def signature(tool: str, args: bytes) -> str:
    """The same for canonical JSON that differs in spacing, case, punctuation or an argument made to be different."""
    if len(args) > SEARCHED_BYTES:  # no model writes this much, again and again, with small changes
        return jsontext.digest(tool.encode() + args)[:_DIGEST_LENGTH]
    args = args.lower()
    essence = _FRESH_EACH_TIME.sub(b"", args).translate(None, b" .;?!")
    if essence == b"{}" and b'id":' in args:  # an ID that is the only argument says what the call is about
        essence = args
    for spacing in (rb"\n", rb"\r", rb"\t"):
        essence = essence.replace(spacing, b"")
    return jsontext.digest(tool.encode() + essence)[:_DIGEST_LENGTH]


def check_call(chain: Chain, call_signature: str) -> None:
    history = _history(chain)
    if history.stale < chain.limits.max_repeats:
        return
    cycle = set(history.recent[-history.stale :])
    # Going over several things a second time is ordinary. A third time, with nothing changed, is a loop.
    if history.stale >= 2 * len(cycle) and any(seen.startswith(call_signature) for seen in cycle):
        _warn_or_stop(chain, history, "calls", "These calls keep giving the same results.")


def check_step(chain: Chain) -> None:
    history = _history(chain)
    if history.idle_steps >= chain.limits.max_idle_steps:
        _warn_or_stop(chain, history, "steps", "Many steps have passed without any action.")


def count_replay(chain: Chain, call_id: str) -> None:
    """A stored result costs nothing, and programs that retry ask for it too, so it may be asked for more often."""
    history, key = _history(chain), call_id[-_DIGEST_LENGTH:]
    count = history.replays.pop(key, 0) + 1
    history.replays = dict([*list(history.replays.items())[1 - WINDOW :], (key, count)])
    chain.ledger.put(history)
    if (excess := count - MAX_REPLAYS) > 0:
        raise _refusal("calls", "This was already done.", warned=excess > 1)


def note_result(chain: Chain, call_signature: str, result_digest: str) -> None:
    history = _history(chain)
    seen = call_signature + chain.private_digest(result_digest)[:_DIGEST_LENGTH]
    if seen in history.recent:
        history.stale += 1
    else:
        history.stale, history.warned = 0, False
    history.recent = [*history.recent[1 - WINDOW :], seen]
    chain.ledger.put(history)


def note_step(chain: Chain) -> None:
    history = _history(chain)
    history.idle_steps += 1
    chain.ledger.put(history)


def note_action(chain: Chain) -> None:
    history = _history(chain)
    if history.replays:
        history.replays = {}
        chain.ledger.put(history)
    if history.idle_steps:
        history.idle_steps = 0
        history.warned = history.warned and history.stale > 0
        chain.ledger.put(history)


def _history(chain: Chain) -> History:
    key = f"{chain.task.id}-{chain.grant.agent}"
    return chain.ledger.get(History, key) or History(id=key)


def _warn_or_stop(chain: Chain, history: History, cause: str, symptom: str) -> None:
    refusal = _refusal(cause, symptom, warned=history.warned)
    if not history.warned:
        history.warned = True
        if cause == "steps":
            history.idle_steps -= 1  # one more step, in which to act on the warning
        chain.ledger.put(history)
    raise refusal


def _refusal(cause: str, symptom: str, *, warned: bool) -> Refusal:
    reason = Reason.LOOP_DETECTED if warned else Reason.LOOP_WARNING
    advice = "Stop, and say so." if warned else "Try something else, or stop."
    return Refusal(reason, f"repeated {cause}", hint=f"{symptom} {advice}", cause=cause)
