"""The files of deploy/, checked by the tools that read them. Outside CI, a test whose tool is missing is skipped."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

DEPLOY = Path(__file__).parents[2] / "deploy"


def run(tool, *arguments):
    # .ci/run unpacks tools beside the interpreter.
    if not (program := shutil.which(tool, path=Path(sys.executable).parent) or shutil.which(tool)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{tool} is not installed; .ci/run installs it")
    done = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_alerts_fire_on_faults_and_only_then():
    run("promtool", "check", "rules", DEPLOY / "alerts.yaml")
    run("promtool", "test", "rules", Path(__file__).with_name("alerts.test.yaml"))


def test_compose_publishes_on_loopback_only():
    services = yaml.safe_load((DEPLOY / "compose/compose.yaml").read_text())["services"].values()
    assert {port.partition(":")[0] for service in services for port in service.get("ports", [])} == {"127.0.0.1"}
    assert not any("network_mode" in service for service in services)


def test_the_manifests_fit_the_kubernetes_schema(tmp_path):
    (built := tmp_path / "built.yaml").write_text(run("kubectl", "kustomize", DEPLOY / "kubernetes").stdout)
    checked = run("kubernetes-validate", "--strict", built, DEPLOY / "kubernetes/example-agent.yaml")
    assert checked.stdout.count("passed for") == 7


def test_systemd_takes_the_unit(tmp_path):
    unit = tmp_path / "broker.service"
    unit.write_text((DEPLOY / unit.name).read_text().replace("/opt/broker/bin/broker", sys.executable))
    assert "broker.service" not in run("systemd-analyze", "verify", "--man=no", unit).stderr
    run("systemd-analyze", "security", "--offline=true", "--threshold=25", unit)
