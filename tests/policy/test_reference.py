"""docs/policy.md, and the policies that ship."""

import re
from pathlib import Path

import pytest

from broker.policy import load_policy
from broker.policy.agents import AgentModel
from broker.policy.arguments import LimitModel
from broker.policy.budgets import BreakerModel, LimitsModel
from broker.policy.cases import CaseModel
from broker.policy.model import PolicyModel
from broker.policy.tools import ApprovalModel, RuleModel, ToolModel

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/policy.md").read_text(encoding="utf-8")


def test_its_examples_work_together(command, write):
    policy, rules, cases = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)
    write(cases, "policy.tests.yaml")
    assert command("check", write(policy + rules), "--strict")[0] == 0
    assert command("test", write(policy + rules)) == (0, "1 passed, 0 failed\n")


def test_it_names_every_key():
    models = (
        PolicyModel,
        ToolModel,
        LimitModel,
        ApprovalModel,
        AgentModel,
        RuleModel,
        LimitsModel,
        BreakerModel,
        CaseModel,
    )
    keys = {field.alias or name for model in models for name, field in model.model_fields.items()}
    assert keys - set(re.findall(r"[`.](\w+)`", PAGE)) == set()


@pytest.mark.parametrize("suite", ["workspace", "travel", "banking", "slack"])
def test_the_benchmark_policies_load(suite):
    policy = load_policy(ROOT / f"benchmarks/agentdojo_policies/{suite}.yaml")
    assert policy.agents["assistant"].tools.keys() == policy.tools.keys()
