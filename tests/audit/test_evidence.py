import base64
import copy
import json
import os
import re

import pytest

from broker.audit.evidence import verify
from broker.audit.notes import parse_keys
from broker.errors import InputError
from tests.support.fleet import Embedded, cli
from tests.support.history import auditor, busy_task


@pytest.fixture(scope="module")
def exported(history):
    audit = auditor(history)
    return json.loads(audit.evidence(history.trace_id)), parse_keys(audit.public_key())


def verdict(document, keys):
    try:
        return verify(json.dumps(document).encode(), keys).verdict
    except InputError:
        return "unreadable"


def spoiled(value):
    """Every value with one leaf changed, or with one member or item added, removed, repeated or moved."""
    if isinstance(value, dict):
        yield value | {"extra": "1"}
        for name, member in value.items():
            yield {other: kept for other, kept in value.items() if other != name}
            yield from (value | {name: changed} for changed in spoiled(member))
    elif isinstance(value, list):
        yield from ([*value, extra] for extra in (value[0], value[-1], ""))
        for at, item in enumerate(value):
            before, after = value[:at], value[at + 1 :]
            yield before + after
            if after:
                yield [*before, after[0], item, *after[1:]]
            yield from ([*before, changed, *after] for changed in spoiled(item))
    elif isinstance(value, str):
        middle = len(value) // 2
        yield from (value + " ", value[:middle] + chr(ord(value[middle]) ^ 1) + value[middle + 1 :])
    elif isinstance(value, int):
        yield from (value + 1, value - 1, -1, str(value), float(value), bool(value))
    else:
        yield from ("", "{}")
    if value is not None:
        yield None


def test_an_honest_task_is_verified(exported):
    report = verify(json.dumps(exported[0]).encode(), exported[1])
    assert (report.verdict, report.problems) == ("verified", [])
    assert "2 approved actions; decided by carol" in report.proved[-1]
    assert not any("Not replayed" in line for line in report.not_proved)


def test_any_change_to_the_file_fails(exported):
    document, keys = exported
    tried = 0
    for changed in spoiled(document):
        assert verdict(changed, keys) == "failed"
        tried += 1
    assert tried > 1500


@pytest.mark.parametrize("member", ["checkpoint", "statement"])
def test_every_character_of_a_signed_note_counts(exported, member):
    document, keys = exported
    note = document[member]
    for at, char in enumerate(note):
        assert verdict(document | {member: note[:at] + chr(ord(char) ^ 1) + note[at + 1 :]}, keys) == "failed"
    cosigned = note + f"— another {base64.b64encode(bytes(68)).decode()}\n"
    assert verdict(document | {member: cosigned}, keys) == "failed"


def test_in_an_erased_task_no_text_can_be_put_back(hub):
    trace_id, audit = busy_task(hub), auditor(hub)
    before = json.loads(audit.evidence(trace_id))
    hub.operator.audit.erase("alice", tenant="42")
    after, keys = json.loads(audit.evidence(trace_id)), parse_keys(audit.public_key())
    assert verdict(after, keys) == "verified"
    after["records"][0]["text"] = before["records"][0]["text"]
    assert verdict(after, keys) == "failed"


def test_a_hash_has_one_spelling(exported):
    document = copy.deepcopy(exported[0])
    proof = document["records"][0]["proof"]
    respelled = proof[0][:-2] + chr(ord(proof[0][-2]) + 1) + "="
    assert base64.b64decode(respelled) == base64.b64decode(proof[0])
    proof[0] = respelled
    assert verdict(document, exported[1]) == "failed"


def test_a_repeated_member_is_refused(exported):
    with pytest.raises(InputError, match="repeated"):
        verify(json.dumps(exported[0]).replace("{", '{"trace_id": "other", ', 1).encode(), exported[1])


def test_an_open_task_is_incomplete_and_another_brokers_key_fails(hub, exported):
    audit = auditor(hub)
    keys = parse_keys(audit.public_key())
    assert verify(audit.evidence(hub.start().trace_id), keys).verdict == "incomplete"
    assert verdict(exported[0], keys) == "failed"


def test_a_file_shows_nothing_of_other_tasks_or_tenants(hub):
    others = [busy_task(hub, "A secret merger", user="mallory", tenant="77")]
    mine = busy_task(hub)
    others.append(busy_task(hub, "A secret merger", user="bob"))
    audit = auditor(hub)
    content = audit.evidence(mine)
    assert verify(content, parse_keys(audit.public_key())).verdict == "verified"
    assert not re.search("|".join([*others, "mallory", '"bob', "secret merger", r'"77\\"']), content.decode())


def test_export_and_verify_with_the_broker_gone(tmp_path, command):
    with Embedded(tmp_path) as hub:
        trace_id = busy_task(hub, "Line\u2028separators, \x85 and \U0001f600")
    file, key = tmp_path / "evidence.json", tmp_path / "audit.pub"
    assert command("export", trace_id, "--dir", hub.folder, "-o", file).returncode == 0
    key.write_text(command("key", "--dir", hub.folder).stdout, "utf-16", newline="\r\n")
    assert command("checkpoint", "--since", file, "--key", key, "--dir", hub.folder).returncode == 0
    hub.folder.rename(tmp_path / "elsewhere")
    file.write_text(json.dumps(json.loads(file.read_bytes()), sort_keys=True, indent=4), "utf-8-sig", newline="\r\n")
    good = cli("audit", "verify", file, "--key", key, "--show", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (good.returncode, good.stdout.split()[0]) == (0, "VERIFIED")
    file.write_bytes(file.read_bytes().replace(b"DOC-2", b"DOC-3"))
    bad = command("verify", file, "--key", key, "--json")
    assert (bad.returncode, json.loads(bad.stdout)["verdict"]) == (1, "failed")
