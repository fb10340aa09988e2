"""A bounded queue in which each tenant waits in a line of its own, and the lines are served in turn."""

import time
from collections import Counter, OrderedDict, deque
from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from broker.core.reasons import Reason, Refusal

SMALL_BYTES = 16 * 1024  # for such requests, the length of the queue is bound enough
_FREE = nullcontext()
LONG_LINE, PATIENCE_SECONDS = 256, 2.0


class FairQueue[T]:
    def __init__(self) -> None:
        self._lines: OrderedDict[str, deque[tuple[float, T]]] = OrderedDict()
        self._returned: deque[T] = deque()
        self._waiting = 0

    def __len__(self) -> int:
        return self._waiting + len(self._returned)

    def offer(self, tenant: str, item: T, capacity: int) -> bool:
        """A line may be as long as the room that is left. So one gets half at most, and a newcomer finds a place."""
        line, now = self._lines.get(tenant), time.monotonic()
        if len(line or ()) >= capacity - self._waiting:
            return False
        if line is None:
            line = self._lines[tenant] = deque()
        elif len(line) >= LONG_LINE and now - line[0][0] > PATIENCE_SECONDS:
            return False  # its caller would give up before it was served
        line.append((now, item))
        self._waiting += 1
        return True

    def take(self) -> T:
        if self._returned:
            return self._returned.popleft()
        tenant, line = self._lines.popitem(last=False)
        _, item = line.popleft()
        if line:
            self._lines[tenant] = line
        self._waiting -= 1
        return item

    def put_back(self, items: list[T]) -> None:
        """They have had their wait, and come first."""
        self._returned.extendleft(reversed(items))


class FairRoom:
    """Bounds the bytes of the requests under way, by the queue's rule: nobody holds more than is left for others."""

    def __init__(self, capacity: int) -> None:
        self._left = capacity
        self._held: Counter[Hashable] = Counter()

    def holding(self, who: Hashable, size: int) -> AbstractContextManager[None]:
        return self._holding(who, size) if size > SMALL_BYTES else _FREE

    @contextmanager
    def _holding(self, who: Hashable, size: int) -> Iterator[None]:
        if self._held[who] + size > self._left - size:
            raise Refusal(Reason.OVERLOADED, "too many large requests are under way")
        self._held[who] += size
        self._left -= size
        try:
            yield
        finally:
            self._left += size
            self._held -= Counter({who: size})
