"""A bounded copy of the rows that were lately used or written, by any broker. None stands for a row that is absent."""

MAX_BYTES = 16 * 1024 * 1024
ENTRY_BYTES = 200


class Mirror:
    """Two generations: when the young one is full the old one goes, with whatever has not been used meanwhile."""

    def __init__(self) -> None:
        self._young: dict[str, bytes | None] = {}
        self._old: dict[str, bytes | None] = {}
        self._weight = 0

    def __contains__(self, key: str) -> bool:
        return key in self._young or key in self._old

    def __getitem__(self, key: str) -> bytes | None:
        if key not in self._young:
            self[key] = self._old[key]
        return self._young[key]

    def __setitem__(self, key: str, value: bytes | None) -> None:
        if self._weight > MAX_BYTES // 2:
            self._old, self._young, self._weight = self._young, {}, 0
        self._young[key] = value
        self._weight += ENTRY_BYTES + len(key) + len(value or b"")

    def forget(self, key: str) -> None:
        self._young.pop(key, None)
        self._old.pop(key, None)
