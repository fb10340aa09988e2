"""A dishonest broker: it changes a real task's records, and signs the result with the real key."""

import json

from broker.audit import evidence_file, merkle
from broker.audit.evidence import verify
from broker.audit.notes import Checkpoint, parse_keys, to_base64
from broker.audit.trace import DOCUMENTS
from broker.core.records import record_hash, text_digest
from tests.support.history import auditor


def report_of(hub, trace_id):
    audit = auditor(hub)
    return verify(audit.evidence(trace_id), parse_keys(audit.public_key()))


class Forgery:
    """A real task's records, to be changed and then chained, sealed and signed with the broker's own key."""

    def __init__(self, hub, trace_id):
        self.signer, self.file = hub.engine.service.sealer.signer, json.loads(auditor(hub).evidence(trace_id))
        self.records = [
            json.loads(each["body"]) | {"text": each["text"] and json.loads(each["text"])}
            for each in self.file["records"]
        ]

    def find(self, kind, nth=0, **wanted):
        matching = (each for each in self.records if wanted.items() <= (each | each["facts"]).items())
        return [each for each in matching if each["kind"] == kind][nth]

    def call(self, tool, nth=0):
        return self.find("call_authorized", nth, tool=tool)

    def add_after(self, earlier, record, **facts):
        self.records.insert(self.records.index(earlier) + 1, record | {"facts": record["facts"] | facts})

    def erase(self, *records):
        """As the retention period would, though it need take no more than these."""
        for record in records:
            record["erased"] = True
        closing = self.records[-1]
        self.records += [closing | {"kind": "text_erased", "facts": {"before": 2**50}}, closing]

    def signed(self, respell=str):
        context = [dict(each) for each in self.file["context"]]
        head, proven = "", list(context)
        for seq, record in enumerate(self.records):
            text = record["text"] and json.dumps(record["text"])
            facts = record["facts"] | ({"records": seq, "head": head} if record["kind"] == "task_closed" else {})
            links = {"seq": seq, "prev": head, "facts": facts, "text": text_digest(text.encode()) if text else ""}
            body = respell(json.dumps({name: each for name, each in record.items() if name != "erased"} | links))
            head = record_hash(body.encode())
            proven.append({"body": body, "text": None if "erased" in record else text})
        tree, signer = merkle.TiledTree(0, None), self.signer
        for each in proven:
            tree.append(merkle.leaf_hash(each["body"].encode()))
        for leaf, each in enumerate(proven):
            each |= {"leaf": leaf, "proof": [to_base64(step) for step in tree.inclusion(leaf)]}
        checkpoint, records = Checkpoint(signer.name, tree.size, tree.root()), proven[-len(self.records) :]
        named = [record["facts"].get(name) for record in self.records for name in DOCUMENTS]
        erased = sum("erased" in record for record in self.records)
        statement = evidence_file.statement(self.file["trace_id"], len(records), erased, head, checkpoint)
        file = self.file | {
            "checkpoint": signer.sign(checkpoint.text),
            "statement": signer.sign(statement),
            "records": records,
            "context": context,
            "documents": {digest: content for digest, content in self.file["documents"].items() if digest in named},
        }
        return json.dumps(file).encode()

    def report(self, respell=str):
        return verify(self.signed(respell), [self.signer.public])


def with_facts(record, **facts):
    record["facts"].update(facts)


def with_args(record, **args):
    record["text"]["args"].update(args)


def without(record, *facts):
    for name in facts:
        del record["facts"][name]


def problem_of(log):
    report = log.report()
    assert report.verdict == "failed"
    assert report.proved, f"the proofs and signatures should all be good: {report.problems}"
    return report.problems[0]


def later(log, start, minutes):
    for record in log.records[log.records.index(start) :]:
        record["at"] += minutes * 60_000
