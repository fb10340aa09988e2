"""Changes to an input that mostly keep it well-formed, so that they reach the checks behind the syntax."""

import json
from contextlib import suppress

MAX_BYTES = 256 * 1024
ODD_VALUES = [
    *(None, True, False, 0, 1, -1, 0.5, -0.0, 1e-320, 1e308, 2**31, 2**53 + 1, 2**63, 2**64, -(2**63) - 1, 10**400),
    *("", " ", "\0", "\n", "\ud800", "\U0010ffff", "\u202e", "İ", "ß", "²", "٣", "*", "*.", ".", "..", "/", "#", "%"),
    *("(", "[", "\\", "{}", "a.b", "0", "-1", "1e999", "NaN", "true", "9" * 5000, "1.0", "0.3", "=", "QQ", "1s", "0/s"),
    *("http://[", "http://localhost:99999", "//", "a@", "0001-01-01T00:00:00+23:59", "9999-12-31T23:59:60Z"),
    *([], {}, [[]], [{}], [None], [""], [0], {"": None}, {"": {}}, [1, "a"]),
]
ODD_BYTES = [
    *(b"\xef\xbb\xbf", b"\xff\xfe", b"\0", b"\xff", b"\xed\xa0\x80", b"\xc2\x85", b"\xe2\x80\xa8", b"\r", b"\t", b"\n"),
    *(b'"', b"'", b"\\", b"\\ud800", b"\\U00110000", b"\\x00", b"[", b"]", b"{", b"}", b",", b": ", b"- ", b"? ", b"#"),
    *(b"&a ", b"*a", b"<<: ", b"!!str ", b"! ", b"!%ff ", b"---\n", b"%YAML 9.9\n", b"|\n", b"1e999", b"-", b"NaN"),
]


class Mutator:
    """Takes its vocabulary, of names and of values, from the seeds."""

    def __init__(self, seeds):
        self._seeds = seeds
        places = [place for seed in seeds for place in _places([_parsed(seed)])]
        self._values = [json.dumps(holder[key]) for holder, key in places]
        self._members = [(key, json.dumps(holder[key])) for holder, key in places if isinstance(key, str)]

    def mutate(self, data, dice):
        root = [_parsed(data)]
        if root[0] is None or dice.random() < 0.1:
            return self._splice(data, dice)[:MAX_BYTES]
        try:
            for _ in range(dice.choice((1, 1, 1, 2, 3))):
                self._change(*dice.choice(_places(root)), dice)
            mutated = json.dumps(root[0] if root else None).encode()
        except RecursionError, IndexError:
            return data
        return mutated if len(mutated) <= MAX_BYTES else data

    def _change(self, holder, key, dice):
        value, size = holder[key], dice.choice((2, 2, 70, 300, 2000, 5000))
        match dice.randrange(11):
            case 0:
                del holder[key]
            case 1 if isinstance(holder, dict):
                holder[dice.choice((dice.choice(self._members)[0], str(dice.choice(ODD_VALUES))))] = holder.pop(key)
            case 2 | 3 if isinstance(holder, dict):
                name, text = dice.choice(self._members)
                holder[name] = json.loads(text)
            case 4:
                holder[key] = json.loads(dice.choice(self._values))
            case 5:
                for _ in range(dice.choice((1, 1, 30, 45, 60, 100))):
                    value = {str(key): value} if size == 2 else [value]
                holder[key] = value
            case 6 if isinstance(value, str | list) and len(json.dumps(value)) * size < MAX_BYTES:
                holder[key] = json.loads(json.dumps(value * size))
            case 7 if isinstance(value, str):
                holder[key] = self._splice(value.encode(errors="replace"), dice).decode(errors="replace")
            case 8 if len(text := json.dumps(value)) * size < MAX_BYTES:  # many siblings, each with a name of its own
                if isinstance(holder, dict):
                    holder |= {f"{key}{number}": json.loads(text) for number in range(size)}
                elif isinstance(value, str):
                    holder += [f"{value}{number}" for number in range(size)]
            case _:
                holder[key] = json.loads(json.dumps(dice.choice(ODD_VALUES)))

    def _splice(self, data, dice):
        start = dice.randint(0, len(data))
        end, other = start + dice.choice((0, 0, 1, 4, 40)), dice.choice(self._seeds)
        middle = dice.choice(
            (b"", dice.randbytes(1), dice.choice(ODD_BYTES), other[dice.randint(0, len(other)) :][:40])
        )
        return data[:start] + middle * dice.choice((1, 1, 1, 1, 1, 2, 3000)) + data[end:]


def _parsed(data):
    with suppress(ValueError, RecursionError):
        return json.loads(data)
    return None


def _places(holder):
    """Every value at any depth, as its container and its key."""
    places, pending = [], [holder]
    while pending:
        holder = pending.pop()
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            places.append((holder, key))
            if isinstance(holder[key], dict | list):
                pending.append(holder[key])
    return places
