"""The Merkle tree of RFC 6962, section 2.1: roots, and proofs of inclusion and of consistency."""

from collections.abc import Callable, Iterator, Sequence
from hashlib import sha256

EMPTY_ROOT = sha256().digest()
HASH_BYTES = 32
TILE_HEIGHT = 8
TILE_WIDTH = 1 << TILE_HEIGHT
_TILE_BYTES = TILE_WIDTH * HASH_BYTES

Span = tuple[int, int]  # of leaves; the end is not included


def leaf_hash(data: bytes) -> bytes:
    return sha256(b"\x00" + data).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


class Frontier:
    """Gives the root of all the leaves so far, and keeps only one hash for each level."""

    def __init__(self) -> None:
        self.size = 0
        self._peaks: list[bytes] = []

    def append(self, leaf: bytes) -> None:
        size = self.size
        while size & 1:
            leaf, size = node_hash(self._peaks.pop(), leaf), size >> 1
        self._peaks.append(leaf)
        self.size += 1

    def root(self) -> bytes:
        root = self._peaks[-1] if self._peaks else EMPTY_ROOT
        for peak in self._peaks[-2::-1]:
            root = node_hash(peak, root)
        return root


class TiledTree:
    """A tree of which every eighth level is stored, 256 hashes to a tile. The levels between are hashed on demand."""

    def __init__(self, size: int, read_tile: Callable[[int, int], bytes]) -> None:
        self.size = size
        self.changed: dict[tuple[int, int], bytes] = {}
        self._read_tile = read_tile
        self._tiles: dict[tuple[int, int], bytes] = {}
        self._hashes: dict[Span, bytes] = {}
        self._last_paths: dict[int, tuple[tuple[int, int], list[bytes]]] = {}

    def append(self, *leaves: bytes) -> None:
        level, index, hashes = 0, self.size, b"".join(leaves)
        self.size += len(leaves)
        while hashes:
            first, place = divmod(index, TILE_WIDTH)
            hashes, roots = (self._tile(level, first)[: place * HASH_BYTES] if place else b"") + hashes, []
            for number, start in enumerate(range(0, len(hashes), _TILE_BYTES), first):
                tile = self._tiles[level, number] = self.changed[level, number] = hashes[start : start + _TILE_BYTES]
                if len(tile) == _TILE_BYTES:
                    roots.append(_root_of(tile))
            level, index, hashes = level + 1, first, b"".join(roots)

    def root(self) -> bytes:
        return self.hash((0, self.size)) if self.size else EMPTY_ROOT

    def inclusion(self, index: int) -> list[bytes]:
        return self._path(0, index)

    def consistency(self, old_size: int) -> list[bytes]:
        return [self.hash(span) for span in _consistency_spans(old_size, self.size)]

    def hash(self, span: Span) -> bytes:
        if span not in self._hashes:
            start, end = span
            level, between = divmod((end - start).bit_length() - 1, TILE_HEIGHT)
            if (end - start).bit_count() == 1 and not between:
                number, place = divmod(start >> level * TILE_HEIGHT, TILE_WIDTH)
                return self._tile(level, number)[place * HASH_BYTES : (place + 1) * HASH_BYTES]
            middle = _middle(start, end)
            self._hashes[span] = node_hash(self.hash((start, middle)), self.hash((middle, end)))
        return self._hashes[span]

    def _path(self, height: int, number: int) -> list[bytes]:
        """From a subtree up to the root. Neighbouring leaves share most of it, so each height's last one is kept."""
        if 1 << height >= self.size:
            return []
        place, path = self._last_paths.get(height, (None, []))
        if place != (self.size, number):
            path, start = self._path(height + 1, number >> 1), (number ^ 1) << height
            if start < self.size:
                path = [self.hash((start, min(start + (1 << height), self.size))), *path]
            self._last_paths[height] = (self.size, number), path
        return path

    def _tile(self, level: int, number: int) -> bytes:
        if (level, number) not in self._tiles:
            self._tiles[level, number] = self._read_tile(level, number)
        return self._tiles[level, number]


class Root:
    """Checks proofs of inclusion. Where one joins the last that held, the rest must be the same, and is not hashed."""

    def __init__(self, root: bytes, size: int) -> None:
        self._size = size
        self._proven: dict[int, tuple[int, bytes, list[bytes]]] = {max(0, size - 1).bit_length(): (0, root, [])}

    def includes(self, index: int, leaf: bytes, proof: list[bytes]) -> bool:
        if not 0 <= index < self._size:
            return False
        height, walked = 0, {}
        while (known := self._proven.get(height)) is None or known[0] != index:
            walked[height] = index, leaf, proof
            if (index ^ 1) << height < self._size:  # the last subtree of a height may have no sibling
                if not proof or len(proof[0]) != HASH_BYTES:
                    return False
                leaf, proof = node_hash(proof[0], leaf) if index & 1 else node_hash(leaf, proof[0]), proof[1:]
            height, index = height + 1, index >> 1
        if known != (index, leaf, proof):
            return False
        self._proven |= walked
        return True


def extends(root: bytes, size: int, old_root: bytes, old_size: int, proof: Sequence[bytes]) -> bool:
    spans = _consistency_spans(old_size, size)
    if old_size > size or [len(each) for each in proof] != [HASH_BYTES] * len(spans):
        return False
    if not old_size:
        return old_root == EMPTY_ROOT
    old = new = old_root
    for (_, end), subtree in zip(spans, proof, strict=True):
        if end == old_size:
            old = new = subtree
        elif end < old_size:
            old, new = node_hash(subtree, old), node_hash(subtree, new)
        else:
            new = node_hash(new, subtree)
    return (old, new) == (old_root, root)


def _middle(start: int, end: int) -> int:
    return start + (1 << (end - start - 1).bit_length() - 1)


def _descend(index: int, size: int) -> Iterator[tuple[Span, Span]]:
    """From the root to a leaf: at each level, the subtree that holds it, and the sibling."""
    start, end = 0, size
    while end - start > 1:
        middle = _middle(start, end)
        left, right = (start, middle), (middle, end)
        yield (left, right) if index < middle else (right, left)
        start, end = left if index < middle else right


def _consistency_spans(old_size: int, size: int) -> list[Span]:
    spans = []
    for (start, end), sibling in _descend(old_size - 1, size) if 0 < old_size < size else ():
        spans.append(sibling)
        if end == old_size:
            if start:  # the whole old tree is left out, since the verifier has its root
                spans.append((start, end))
            break
    return spans[::-1]


def _root_of(tile: bytes) -> bytes:
    while len(tile) > HASH_BYTES:
        pairs = range(0, len(tile), 2 * HASH_BYTES)
        tile = b"".join([sha256(b"\x01" + tile[start : start + 2 * HASH_BYTES]).digest() for start in pairs])
    return tile
