"""Who is acting. Only `broker.identity` makes these from credentials; an identity in a request body is a claim."""

import msgspec


class User(msgspec.Struct, frozen=True):
    """Someone on whose behalf agents work. Agents hold this user's token, so a User decides nothing."""

    id: str
    roles: tuple[str, ...]  # sorted
    tenant: str


class Person(msgspec.Struct, frozen=True):
    """Someone who signed in to the broker itself, with a token that no agent holds."""

    id: str
    roles: tuple[str, ...]
    tenant: str
    owns_folder: bool = False  # runs the CLI on the working folder: may see and operate everything, but not approve


def own_user_id(agent: str) -> str:
    """The user in the tasks of an agent with `acts_as`."""
    return f"agent:{agent}"
