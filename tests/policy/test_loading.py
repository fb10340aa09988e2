import codecs
import json

import jsonschema_rs
import msgspec
import pytest
import yaml

from broker.core.policy import Policy, Rate, TaskLimits
from broker.errors import InputError
from broker.files import MAX_FILE_BYTES, parse_duration, parse_rate
from broker.policy import acme_policy_path, load_policy, policy_from_document
from broker.policy.editor import editor_schema

EVERY_KEY = """\
version: 1
trifecta: deny
limits: {max_depth: 3, max_lifetime: 2h, max_refusals: 5, max_pending_approvals: 4, task_rate: 9/s, max_repeats: 3,
         max_idle_steps: 7, budget: {cost_usd: 0.07}}
breaker: {failures: 2, window: 8, failures_in_window: 4, reset_after: 1m 30s}
trusted_destinations: {names: [general], url_hosts: ["Docs.Acme.Example:443"]}
tools:
  pay:
    tier: external
    returns: [sensitive]
    destinations: {payee: name}
    approval: {reviewers: 2, expires: 5m, unless: {amount: {max: 5, max_total: 19.99}}}
    max_total: {amount: 0.1}
    rate: 5/30s
    timeout: 500ms
    channels: [web]
    secret: {env: PAY_TOKEN}
    redact: [card.number]
    result: {type: object}
    max_result_bytes: 100
  note: {tier: write, returns: [], shared: false, approval: always}
rules:
  small: {tools: [pay], args: {amount: {max: 1}}, agents: [nightly], roles: [clerk], then: ask, mode: shadow}
roles:
  clerk: {tools: [pay], agents: [nightly]}
agents:
  nightly:
    identity: {issuer: "https://issuer.example", subject: cron}
    entry: true
    channel: web
    acts_as: {roles: [clerk], tenant: "42"}
    limits: {budget: {steps: 5}}
  reader:
    identity: spiffe://acme.example/ns/a/sa/reader
    isolated: true
    result: {type: object, properties: {spam: {type: boolean}}}
    budget: {tokens: 10, time: 1s}
    timeout: 1m
"""


def test_the_example_states_the_defaults(example):
    assert example.limits == TaskLimits()
    refund = example.tools["issue_refund"]
    assert refund.max_total_micros == {"amount_usd": 100_000_000}
    assert refund.approval.required and refund.approval.not_requester
    assert refund.approval.unless_total_micros == {"amount_usd": 20_000_000}
    assert example.people["operator"].all_tenants and not example.people["auditor"].all_tenants
    assert example.agents["travel"].remote.owner == "travel-desk@acme.example"


def test_every_key_reaches_the_core(write):
    policy = load_policy(write(EVERY_KEY))
    limits, pay, (rule,) = policy.limits, policy.tools["pay"], policy.rules
    nightly, reader = policy.agents["nightly"], policy.agents["reader"]
    assert (limits.max_lifetime_ms, limits.max_refusals, limits.max_pending_approvals) == (7_200_000, 5, 4)
    assert (limits.task_rate, limits.max_repeats, limits.max_idle_steps) == (Rate(9, 1000), 3, 7)
    assert msgspec.structs.astuple(policy.breaker) == (2, 8, 4, 90_000)
    assert (policy.trifecta, policy.trusted.url_hosts, policy.trusted.names) == (
        "deny",
        ("docs.acme.example",),
        {"general"},
    )
    assert (pay.approval.reviewers, pay.approval.expires_ms) == (2, 300_000)
    assert pay.approval.unless_total_micros == {"amount": 19_990_000}
    assert not pay.approval.unless_args.allows({"amount": 6})
    assert (pay.max_total_micros, pay.rate, pay.timeout_ms) == ({"amount": 100_000}, Rate(5, 30_000), 500)
    assert (pay.channels, pay.secret.env, pay.redact, pay.max_result_bytes) == (
        {"web"},
        "PAY_TOKEN",
        ("card.number",),
        100,
    )
    assert policy.tools["note"].approval.required and not policy.tools["note"].shared
    assert (rule.name, rule.agents, rule.roles, rule.then, rule.mode) == (
        "small",
        {"nightly"},
        {"clerk"},
        "ask",
        "shadow",
    )
    assert (nightly.subject, nightly.channel, nightly.acts_as.tenant) == ("cron", "web", "42")
    assert (nightly.limits.max_depth, nightly.limits.budget.steps, nightly.limits.budget.cost_micros) == (3, 5, 70_000)
    assert reader.isolated and reader.spiffe_id.endswith("/reader")
    assert (reader.budget.tokens, reader.budget.steps, reader.budget.time_ms, reader.timeout_ms) == (
        10,
        None,
        1000,
        60_000,
    )


def test_round_trips_and_the_editor_schema(write, example_path):
    editor = jsonschema_rs.validator_for(editor_schema())
    for path in (write(EVERY_KEY), example_path, acme_policy_path()):
        policy = load_policy(path)
        assert policy_from_document(policy.document) == policy
        assert msgspec.json.decode(msgspec.json.encode(policy), type=Policy) == policy
        editor.validate(json.loads(policy.document))
    assert not editor.is_valid({"version": 1, "tools": {"t": {"tier": "read"}}})


def test_the_committed_editor_schema_is_fresh():
    committed = json.loads(acme_policy_path().with_name("policy.schema.json").read_bytes())
    assert committed == editor_schema(), "run: broker policy schema > policies/policy.schema.json"


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: f"---\n{text}\n...\n",
        lambda text: f"{text}\n---\n",
        lambda text: text.replace("tier: read", "tier: READ").replace("version: 1", 'version: "1"'),
        lambda text: text.replace("true", "True").replace("\n", "  \n"),
        lambda text: json.dumps(yaml.safe_load(text), sort_keys=True),
    ],
)
def test_how_a_file_was_saved_changes_nothing(write, example, example_path, save):
    assert load_policy(write(save(example_path.read_text(encoding="utf-8")))) == example


def test_yaml_traps_stay_text(write):
    policy = load_policy(
        write("""
        version: 1
        tools:
          on: {tier: read, returns: [], shared: no, args: {x: {one_of: [no, 010, 1:30, 2024-01-02, 1_0, 7, true]}}}
        roles: {007: {tools: [on]}, 1.10: }
        agents: {a: {entry: yes, acts_as: {roles: [007, 1.10], tenant: 42}}}
        """)
    )
    assert policy.tools["on"].args.by_name["x"].one_of == ("no", "010", "1:30", "2024-01-02", "1_0", 7, True)
    assert not policy.tools["on"].shared and policy.agents["a"].entry
    assert msgspec.structs.astuple(policy.agents["a"].acts_as) == (("007", "1.10"), "42")
    assert policy_from_document(policy.document) == policy


def test_braces_are_written_out_in_a_file_and_a_stored_policy_keeps_its_meaning(write):
    sandbox = {"runs": "python", "workspace": "/w", "hidden": ["*.{pem,key}"]}
    document = {"version": 1, "tools": {"t": {"tier": "read", "returns": [], "sandbox": sandbox}}}
    read, stored = load_policy(write(document)), policy_from_document(json.dumps(document).encode())
    assert read.sandboxed["t"].settings.hidden == ("*.{pem,key}", "*.key", "*.pem")
    assert stored.sandboxed["t"].settings.hidden == ("*.{pem,key}",)
    assert policy_from_document(read.document) == read


def test_anchors_and_merges(write):
    text = "version: 1\ntools:\n  a: &base {tier: read, returns: [], max_calls: 1}\n  b: {max_calls: 2, <<: *base}"
    assert [(tool.tier, tool.max_calls) for tool in load_policy(write(text)).tools.values()] == [
        ("read", 1),
        ("read", 2),
    ]


def tool(keys):
    return f"tools:\n  t: {{tier: read, returns: [], {keys}}}"


def limit(keys):
    return tool(f"args: {{x: {{{keys}}}}}")


def isolated(result):
    return f"agents:\n  a: {{isolated: true, result: {result}}}"


REMOTE = "remote: {owner: o, card: 'https://vendor.example/card.json'}"
BOMB = "".join(f"x{level}: &x{level} [{', '.join([f'*x{level - 1}'] * 9)}]\n" for level in range(1, 12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tool: {}", ":2: tool: unknown key 'tool'; did you mean 'tools'?"),
        (tool("Max_Calls: 1"), ":3: tools.t.Max_Calls: unknown key 'Max_Calls'; did you mean 'max_calls'?"),
        ("roles:\n  a: {}\n  a: {}", ":4: repeated key 'a', first on line 3"),
        ("tools:\n  t:\n    tier: read", ":3: tools.t.returns: this key is required"),
        ("tools:\n  t: {tier: reed, returns: []}", ":3: tools.t.tier: expected 'read', 'write'"),
        ("tools:\n  t: {tier: read, returns: untrusted}", "expected a list"),
        ("tools:\n\tt: {}", "indent with spaces"),
        ("```\n", "remove the ``` lines"),
        ("limits:\u00a0\n  max_depth: 1", "no-break space"),
        ("limits:\u00a01\n\n# a\n# b\n# c\ntools: {}", "replace the no-break space"),
        ("tools: [a", "not valid YAML"),
        ("---\nversion: 1", "a second YAML document"),
        ("tools: !!python/object:os.system x", "is not supported"),
        ("tools: &a {t: *a}", "refers to no earlier anchor"),
        ("x0: &x0 lol\n" + BOMB, "too large"),
        ("tools: " + "[" * 100 + "]" * 100, "nested more than"),
        ("tools: " + "[" * 100_000, "nest"),
        ("x0: &x0 a\n" + "".join(f"x{n}: &x{n} [*x{n - 1}]\n" for n in range(1, 99)), "nested more than"),
        ("#" * MAX_FILE_BYTES, "too large"),
        ("limits: {max_depth: true}", "limits.max_depth: expected a whole number"),
        ("limits: {max_fan_out: -1}", "greater than or equal to 0"),
        ("limits: {budget: {time: 30}}", "with a unit"),
        ("limits: {budget: {time: 1:30}}", "with a unit"),
        ("limits: {budget: {cost_usd: $2}}", "expected a plain number"),
        ("limits: {budget: {cost_usd: 0.0000001}}", "six decimal places"),
        ("breaker: {window: 5}", "do not fit in a window of 5"),
        (limit("max: "), "tools.t.args.x.max: has no value"),
        (tool("schema: "), "tools.t.schema: has no value"),
        (tool("args: {x: }"), "tools.t.args.x: expected a mapping"),
        (limit("max: .nan"), "expected a plain number"),
        (limit("max: 010"), "expected a plain number"),
        (limit("max: 1,000"), "unknown key '000'"),
        (limit("min: 2, max: 1"), "min is above max"),
        (limit("max: 2, max_length: 1"), "no value can meet both max and max_length"),
        (limit("one_of: []"), "at least 1 item"),
        (limit("one_of: [null]"), "use `optional`"),
        (limit("pattern: '(?=a)'"), "not an RE2 pattern"),
        (limit("url_hosts: ['https://a.example']"), "write a host alone"),
        (limit("url_hosts: ['*']"), "write a host alone"),
        (limit("url_hosts: ['*.0.2.1']"), "not an IP address"),
        (limit("email_domains: ['@a.example']"), "write a domain alone"),
        (limit("path_under: reports"), "expected an absolute path"),
        (limit(f"path_under: /a, path_except: ['{'{a,b}' * 40}']"), "path_except[0]: its braces stand for more"),
        (tool("args: {'rows[0].id': {}}"), "lists need no index"),
        (tool("inject: {who: user.ids}"), "did you mean 'user.id'?"),
        (tool("approval: never"), "expected `always`"),
        (tool("approval: {unless: {}}"), "at least 1 item"),
        (tool("secret: {env: A, file: b}"), "either `env` or `file`"),
        (tool("schema: {properties: {a: {maxLenght: 1}}}"), "schema.properties.a.maxLenght: unknown schema keyword"),
        (tool("schema: {type: [string, null]}"), 'write "null" in quotes'),
        (tool("schema: {$ref: 'https://a.invalid/s'}"), "must point inside"),
        (tool("schema: {properties: {amount: {}}}, max_total: {amont: 1}"), "did you mean 'amount'?"),
        (tool("") + "\nroles:\n  r:\n    tools:\n      - t\n      - tt", ":8: roles.r.tools[1]: unknown tool 'tt'"),
        (tool("") + "\nroles: {r: {tools: [{t: {}, x: {}}]}}", "one name with limits"),
        (tool("") + "\nroles: {r: {tools: [{t: {x: {mx: 1}}}]}}", "roles.r.tools[0].t.x.mx: unknown key"),
        ("roles: {manager: {}}\npeople: {approver: {roles: [manger]}}", "did you mean 'manager'?"),
        ("people: {aprover: {}}", "expected 'approver'"),
        ("rules: {r: {tools: [t]}}", "unknown tool 't'"),
        ("agents: {a: {delegates_to: [b]}}", "unknown agent 'b'"),
        ("agents: {a/b: {}}", "ASCII letters"),
        ("agents: {a: {limits: {}}}", "only an agent with `entry: true`"),
        ("agents: {a: {skills: [s]}}", "only an agent with `remote`"),
        (f"agents: {{a: {{{REMOTE}, entry: true}}}}", "agents.a.entry: a remote agent"),
        (f"agents: {{a: {{{REMOTE}, isolated: true}}}}", "agents.a.isolated: a remote agent"),
        (f"agents: {{a: {{{REMOTE}, returns: []}}}}", "always untrusted"),
        ("agents: {a: {identity: search}}", "expected a SPIFFE ID"),
        ("agents: {a: {identity: {issuer: i}}}", "agents.a.identity.subject: this key is required"),
        ("agents: {a: {identity: &i {issuer: i, subject: s}}, b: {identity: *i}}", "'a' has this identity too"),
        ("agents: {a: {}, b: {identity: 'spiffe://x.example/agent/a'}}", "'a' has this identity too"),
        ("agents: {a: {isolated: true}}", "needs a `result` schema"),
        (isolated("{type: object}"), "only enums"),
        (isolated("{properties: {n: {type: number}}}"), "needs a `type`"),
        (isolated("{type: object, properties: {s: {type: string, maxLength: 3}}}"), "result.properties.s: an isolated"),
        (isolated("{type: object, properties: {}, additionalProperties: {type: boolean}}"), "only enums"),
        (isolated("{type: object, properties: {}, patternProperties: {'.*': {type: boolean}}}"), "only enums"),
        (isolated("{type: array}"), "only enums"),
        (isolated("{type: array, items: {type: number}, prefixItems: [true]}"), "only enums"),
        (isolated("{anyOf: [{type: number}, {$ref: '#/$defs/s'}], $defs: {s: {type: string}}}"), "only enums"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_fault_gets_file_line_field_and_cause(write, text, message):
    path = write(f"version: 1\n{text}\n".encode())
    with pytest.raises(InputError) as caught:
        load_policy(path)
    assert str(caught.value).startswith(f"{path}:")
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"# nothing\n", "the file is empty"),
        (b"[]", "expected a mapping"),
        (b"version: 2", "version: expected 1"),
        (b"version: 1\n# caf\xe9\n", ":2: not valid text"),
    ],
)
def test_files_that_are_no_policy(write, content, message):
    with pytest.raises(InputError, match=message):
        load_policy(write(content))


def test_a_missing_file_and_a_broken_document(tmp_path):
    with pytest.raises(InputError, match="cannot be read"):
        load_policy(tmp_path / "absent.yaml")
    for document in (b"{", b"[" * 10_000, b'{"version": 1, "tool": {}}'):
        with pytest.raises(InputError, match="policy document"):
            policy_from_document(document)


def test_a_closed_result_may_nest(write):
    result = (
        "{type: object, properties: {rows: {type: array, items: {anyOf: [{enum: [a]}, {type: [integer, 'null']}]}}}}"
    )
    assert load_policy(write(f"version: 1\n{isolated(result)}")).agents["a"].isolated


def test_durations_and_rates():
    assert [parse_duration(text) for text in ("30m", "1h30m", "1.5 Hours", "250ms")] == [1.8e6, 5.4e6, 5.4e6, 250]
    assert [parse_rate(text) for text in ("10/m", "10 per minute", "10 / 60s")] == [Rate(10, 60_000)] * 3
    for text in ("0s", "-1s", "1m 5", "5 fortnights", "1,5h"):
        with pytest.raises(ValueError):
            parse_duration(text)


def test_a_secret_pasted_in_place_of_its_name_is_not_repeated(write):
    with pytest.raises(InputError, match="not its value") as caught:
        load_policy(write(f"version: 1\n{tool('secret: {env: sk-MARKER}')}"))
    assert "MARKER" not in str(caught.value)


def spoiled(value, junk):
    """`value` with each of its parts in turn replaced by `junk`."""
    yield junk
    if isinstance(value, dict):
        for key in value:
            yield from ({**value, key: changed} for changed in spoiled(value[key], junk))
    elif isinstance(value, list) and value:
        yield from ([changed, *value[1:]] for changed in spoiled(value[0], junk))


@pytest.mark.parametrize("junk", [None, True, -1.5, "", "[", [[]], [None], {}, {"a": {"b": 1}}], ids=repr)
def test_junk_anywhere_loads_or_is_an_input_error(example_path, junk):
    refused = 0
    for source in (EVERY_KEY, example_path.read_bytes()):
        for document in spoiled(yaml.safe_load(source), junk):
            try:
                policy_from_document(json.dumps(document).encode())
            except InputError:
                refused += 1
    assert refused > 100
