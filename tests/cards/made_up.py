"""Cards with every member that signers disagree about, made from the SDK's descriptors and a seed."""

from a2a.types import AgentCard

TEXTS = ["", "a", "Zoë \u2028 \U0001f600", 'q"\\/\n\x7f\x1f', "<a&b>", "\ufb33"]
NUMBERS = [0, 5, -1.5, 1e-7, 1e21, 1e16, 0.1, 2**53 + 1, 333333333.33333329]
ENDPOINT = {"url": "https://vendor.example/a2a", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}


def made_up_card(random):
    card = _message(random, AgentCard.DESCRIPTOR)
    card.pop("signatures", None)
    return card | {"supportedInterfaces": [ENDPOINT, *card.get("supportedInterfaces", [])]}


def free_form(random, depth=0):
    def value():
        nested = [[value() for _ in range(random.randrange(2))], free_form(random, depth + 1)] if depth < 2 else []
        return random.choice([random.choice(TEXTS), random.choice(NUMBERS), None, True, False, [], *nested])

    return {name: value() for name in random.sample([*TEXTS, "url", "10", "9"], random.randrange(4))}


def _message(random, descriptor):
    if descriptor.name == "Struct":
        return free_form(random)
    choices = [oneof.fields for oneof in descriptor.oneofs if len(oneof.fields) > 1]
    fields = [random.choice(choices[0])] if choices else [each for each in descriptor.fields if random.random() < 0.7]
    return {field.json_name: _member(random, field) for field in fields}


def _member(random, field):
    if field.message_type and field.message_type.GetOptions().map_entry:
        item = field.message_type.fields_by_name["value"]
        return {name: _item(random, item) for name in random.sample(TEXTS[1:], random.randrange(3))}
    if field.default_value == []:
        return [_item(random, field) for _ in range(random.randrange(3))]
    return _item(random, field)


def _item(random, field):
    if field.message_type:
        return _message(random, field.message_type)
    return random.choice([True, False] if field.type == field.TYPE_BOOL else TEXTS)
