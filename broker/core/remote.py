"""How the broker reaches an agent that someone else runs."""

import msgspec


class Credential(msgspec.Struct, frozen=True, omit_defaults=True):
    bearer_env: str = ""


class Remote(msgspec.Struct, frozen=True, omit_defaults=True):
    owner: str
    card: str
    credential: Credential | None = None
