"""Fuzz targets for what operators and auditors are handed: cards, keys, policies and evidence."""

import itertools
import json
import posixpath
import re
from contextlib import suppress
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from broker import yamltext
from broker.audit import evidence, evidence_file, merkle
from broker.audit.notes import Checkpoint, Signer, parse_keys, to_base64
from broker.cards.endpoints import choose_endpoint
from broker.cards.keys import read_keys
from broker.cards.parsing import BadCard, parse_card
from broker.cards.reading import read_card
from broker.cards.signing import CardSigner
from broker.cards.verify import verify_card
from broker.core import jsontext
from broker.core.authority import Authority
from broker.core.documents import canonical, differences
from broker.core.reasons import Refusal
from broker.core.records import record_hash, text_digest
from broker.core.rulebook import Rulebook
from broker.errors import InputError
from broker.policy import load_policy, policy_from_document
from tests.fuzz.target import Target, Unusable
from tests.support.fleet import POLICY, Embedded
from tests.support.history import auditor, busy_task

ROOT = Path(__file__).parents[2]
VECTORS = ROOT / "tests/cards/vectors"
KEY = Ed25519PrivateKey.from_private_bytes(bytes(32))
FACTS = dict.fromkeys(("user.id", "user.tenant", "task.id", "agent.name", "conversation"), "42")
ARGUMENTS = {"lines": [{"more": {}}], "shop": "a", "path": "a", "query": "SELECT region FROM sales.orders"}


class Cards(Target):
    """As served, and again with a good signature, since a vendor can sign whatever it likes."""

    errors = (BadCard,)

    def __init__(self, folder):
        super().__init__(folder)
        self.seeds = [path.read_bytes() for path in sorted([*VECTORS.glob("h*.json"), *ROOT.glob("agentcards/*.json")])]
        self._signer, self._remote = CardSigner.of(KEY), load_policy(POLICY).agents["travel"].remote
        self._keys = read_keys(json.dumps(self._signer.public_jwk).encode(), "")
        for path in sorted(VECTORS.glob("jwks/*.json")):
            self._keys |= read_keys(path.read_bytes(), "")

    def read(self, data):
        content = {name: value for name, value in parse_card(data).items() if name != "signatures"}
        card = read_card(content)
        jsontext.encode([card, card.schemes, differences(json.loads(self.seeds[0]), json.loads(canonical(content)))])
        self.survives(lambda: verify_card(data, self._keys))
        self.survives(lambda: choose_endpoint(card, self._remote))
        signed = content | {"signatures": [self._signer.signature(canonical(content))]}
        assert canonical(verify_card(json.dumps(signed).encode(), self._keys).payload) == canonical(content)


class CardKeys(Target):
    errors = (InputError,)

    def __init__(self, folder):
        super().__init__(folder)
        self.seeds = [path.read_bytes() for path in sorted(VECTORS.glob("jwks/*.json"))]

    def read(self, data):
        for key in (key for variants in read_keys(data, "keys").values() for key in variants.values()):
            assert not key.Algorithm.verify(b"never signed", key.key, b"\1" * 64)


class Policies(Target):
    """One that loads must also come back from the store the same, and give agents rules that can judge a call."""

    errors = (InputError,)

    def __init__(self, folder):
        super().__init__(folder)
        paths = [POLICY, ROOT / "broker/starter_policy.yaml", ROOT / "tests/policy/example.yaml"]
        paths += [
            ROOT / "policies/acme.yaml",
            ROOT / "policies/coding-agent.yaml",
            Path(__file__).with_name("seed.yaml"),
        ]
        texts = [re.sub(rb"https://[\w.-]+", b"https://localhost", path.read_bytes()) for path in paths]
        self.seeds = texts[:2] + [json.dumps(yamltext.parse(text).value()).encode() for text in texts]

    def read(self, data):
        (path := self.folder / "policy.yaml").write_bytes(data)
        policy = load_policy(path)
        try:
            assert policy_from_document(policy.document).digest == policy.digest
        except InputError as error:
            raise AssertionError("it loads from its file, and not from the store") from error
        authority, roles = Authority(policy), tuple(policy.roles)
        for agent in policy.agents.values():
            if agent.entry and any(agent.name in role.agents for role in policy.roles.values()):
                root = authority.for_root(roles, agent.name)
                for held in (root, *(authority.for_child(root, name, None) for name in root.delegates_to)):
                    rules = Rulebook.decode(authority.rulebook(held).encode())
                    for tool, args in itertools.product(list(rules.tools)[:10], ({}, ARGUMENTS)):
                        with suppress(Refusal):
                            rules.check(tool, args, FACTS, posixpath.normpath)


class Evidence(Target):
    """No change to a file's content may verify."""

    errors = (InputError,)

    def __init__(self, folder):
        super().__init__(folder)
        with Embedded(folder) as hub:
            self.seeds = [auditor(hub).evidence(busy_task(hub))]
            self.keys = parse_keys(auditor(hub).public_key())
        self.genuine = json.loads(self.seeds[0])

    def read(self, data):
        report = evidence.verify(data, self.keys)
        jsontext.encode(report)
        if report.verdict != "verified":
            raise Unusable
        assert json.loads(data) == self.genuine


class SignedEvidence(Evidence):
    """Whoever holds the broker's key can sign anything. An input is records and documents, to be chained and signed."""

    errors = ()

    def __init__(self, folder):
        super().__init__(folder)
        records = [
            json.loads(each["body"]) | {"text": each["text"] and json.loads(each["text"])}
            for each in self.genuine["context"] + self.genuine["records"]
        ]
        documents = {digest: json.loads(content) for digest, content in self.genuine["documents"].items()}
        self.seeds = [json.dumps({"records": records, "documents": documents}).encode()]
        self._signer = Signer("fuzz", KEY)

    def read(self, data):
        try:
            file = self._signed(**json.loads(data))
        except ValueError, TypeError, AttributeError, LookupError, RecursionError:
            raise Unusable from None
        report = evidence.verify(file, [self._signer.public])
        jsontext.encode(report)
        if report.verdict != "verified":
            raise Unusable

    def _signed(self, records, documents):
        contents, written = {}, json.dumps(records)
        for digest, document in documents.items():
            content = self.genuine["documents"].get(digest, "null")
            content = content if json.loads(content) == document else json.dumps(document)
            contents[jsontext.digest(content.encode())] = content
            written = written.replace(digest, jsontext.digest(content.encode()))
        context, *records = json.loads(written)
        tree, head, proven = merkle.TiledTree(0, None), "", [{"body": json.dumps(context | {"text": ""}), "text": None}]
        for seq, record in enumerate(records):
            text = json.dumps(record["text"]) if record.get("text") is not None else None
            if record.get("kind") == "task_closed":
                record["facts"] |= {"records": seq, "head": head}
            body = json.dumps(record | {"seq": seq, "prev": head, "text": text_digest(text.encode()) if text else ""})
            head = record_hash(body.encode())
            proven.append({"body": body, "text": text})
        for each in proven:
            tree.append(merkle.leaf_hash(each["body"].encode()))
        for leaf, each in enumerate(proven):
            each |= {"leaf": leaf, "proof": [to_base64(step) for step in tree.inclusion(leaf)]}
        checkpoint = Checkpoint(self._signer.name, tree.size, tree.root())
        statement = evidence_file.statement(self.genuine["trace_id"], len(records), 0, head, checkpoint)
        signed = {"checkpoint": self._signer.sign(checkpoint.text), "statement": self._signer.sign(statement)}
        parts = {"context": proven[:1], "records": proven[1:], "documents": contents}
        return json.dumps(self.genuine | signed | parts).encode()
