"""A bounded queue in which each tenant waits in a line of its own, and the lines are served in turn."""

from collections import OrderedDict, deque
from typing import Generic, TypeVar

T = TypeVar("T")


class FairQueue(Generic[T]):
    def __init__(self) -> None:
        self._lines: OrderedDict[str, deque[T]] = OrderedDict()
        self._returned: deque[T] = deque()
        self._waiting = 0

    def __len__(self) -> int:
        return self._waiting + len(self._returned)

    def offer(self, tenant: str, item: T, capacity: int) -> bool:
        """A line may be as long as the room that is left. So one gets half at most, and a newcomer finds a place."""
        line = self._lines.get(tenant)
        if len(line or ()) >= capacity - self._waiting:
            return False
        if line is None:
            line = self._lines[tenant] = deque()
        line.append(item)
        self._waiting += 1
        return True

    def take(self) -> T:
        if self._returned:
            return self._returned.popleft()
        tenant, line = self._lines.popitem(last=False)
        item = line.popleft()
        if line:
            self._lines[tenant] = line
        self._waiting -= 1
        return item

    def put_back(self, items: list[T]) -> None:
        """They have had their wait, and come first."""
        self._returned.extendleft(reversed(items))
