from broker.core.ledger import Row


class Counter(Row, kw_only=True):
    kind = "counter:"
    value: int = 0
    padding: str = ""


def add_one(ledger, id="a"):
    row = ledger.get(Counter, id) or Counter(id=id)
    row.value += 1
    ledger.put(row)
    return row.value


def value_of(ledger, id="a"):
    row = ledger.get(Counter, id)
    return row and row.value
