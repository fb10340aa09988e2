"""From a YAML file to the frozen objects of `broker.core.policy`."""

import os
from collections.abc import Collection
from pathlib import Path

import msgspec

from broker.core import jsontext
from broker.core.policy import Policy
from broker.errors import InputError
from broker.files import Document, Fault
from broker.policy import braces
from broker.policy.model import PolicyModel
from broker.policy.references import faults_in

__all__ = ["acme_policy_path", "load_policy", "policy_from_document", "role_names"]


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """Raises InputError, which names the line and field of each fault."""
    source = Document.read(path)
    try:
        if isinstance(source.data, dict):
            braces.write_out(source.data)
    except Fault as fault:
        raise source.error([fault]) from None
    return _build(source)


def role_names(path: str | os.PathLike[str]) -> Collection[str]:
    """Without the cost of checking and building the rest of the policy."""
    source = Document.read(path)
    roles = source.data.get("roles") if isinstance(source.data, dict) else None
    return roles if isinstance(roles, dict) else _build(source).roles


def policy_from_document(document: bytes) -> Policy:
    """The policy whose `.document` this is. Raises InputError."""
    if jsontext.too_deep(document):
        raise InputError("policy document: nested too deeply")
    try:
        data = msgspec.json.decode(document)
    except ValueError as error:
        raise InputError(f"policy document: {error}") from None
    return _build(Document("policy document", data))


def acme_policy_path() -> Path:
    """The example policy: inside the package when installed from a wheel, else in the repository's policies/."""
    here = Path(__file__).parent
    packaged = here / "examples" / "acme.yaml"
    return packaged if packaged.exists() else here.parents[1] / "policies" / "acme.yaml"


def _build(source: Document) -> Policy:
    model = source.validate(PolicyModel)
    if faults := list(faults_in(model)):
        raise source.error(faults)
    return model.build(jsontext.encode(source.data))
