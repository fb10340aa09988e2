"""The manual's code runs, prints what it says that it prints, and its links lead somewhere."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from broker.cli import main
from broker.config import Config
from broker.files import Document
from tests.support.commands import COMMANDS
from tests.support.fleet import ANY_PORT, cli
from tests.support.vendor import Vendor

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md"), *ROOT.glob("deploy/*.md")])
SELF_CONTAINED = ["docs/python.md", "docs/approvals.md", "docs/sanitizer.md", "docs/sql.md"]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def save_files(page, folder):
    for block in blocks(page, "yaml"):
        if named := re.match(r"# (\S+\.yaml)\n", block):
            (folder / named[1]).write_text(block)


def run(program, folder):
    done = subprocess.run([sys.executable, "-c", program], cwd=folder, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    promised = re.findall(r"^ *print\(.*\)  # (.*)$", program, re.MULTILINE)
    assert promised or "assert " in program
    assert done.stdout.splitlines()[: len(promised)] == promised
    return done.stdout.splitlines()


@pytest.mark.parametrize("page", SELF_CONTAINED)
def test_a_page_runs_from_top_to_bottom(page, tmp_path):
    save_files(page, tmp_path)
    run("\n".join(blocks(page, "python")), tmp_path)


def test_the_readme(tmp_path):
    save_files("README.md", tmp_path)
    embedded, connected = blocks("README.md", "python")
    trace_id = run(embedded, tmp_path)[-1]
    assert "argument_not_allowed" in cli("audit", "show", trace_id, cwd=tmp_path).stdout

    *setup, serve = (
        line.replace("broker", f"{shlex.quote(sys.executable)} -m broker", 1)
        for line in blocks("README.md", "sh")[1].splitlines()
    )
    subprocess.run(" && ".join(setup), shell=True, cwd=tmp_path, check=True, capture_output=True)
    config = tmp_path / "prod/broker.yaml"
    settings = yaml.safe_load(config.read_text())
    assert settings["listen"]["mtls"] == "127.0.0.1:7443"
    config.write_text(json.dumps(settings | {"listen": ANY_PORT.model_dump()}))
    with subprocess.Popen(shlex.split(serve), cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = re.search(r"mtls on 127.0.0.1:(\d+)", server.stdout.readline())[1]
            run(connected.replace("7443", port), tmp_path)
        finally:
            server.terminate()


def test_adding_a_vendor(tmp_path):
    page = "docs/vendors.md"
    with Vendor() as vendor:
        policy = blocks(page, "yaml")[0].replace("https://travel.vendor.example", vendor.url)
        (tmp_path / "policy.yaml").write_text(policy.replace("# allow_loopback", "allow_loopback"))
        said = ""
        for line in blocks(page, "sh")[0].splitlines():
            words = [said.split()[-1] if word == "HASH" else word for word in shlex.split(line, comments=True)]
            said = cli(*words[1:], cwd=tmp_path).stdout
        command, env = [sys.executable, "-c", blocks(page, "python")[0]], os.environ | {"TRAVEL_TOKEN": "secret"}
        assert "did Find a flight to Lisbon" in subprocess.check_output(command, cwd=tmp_path, env=env, text=True)


def test_each_page_with_code_has_a_test():
    tests = "".join(path.read_text() for path in ROOT.glob("tests/**/test_*.py"))
    pages = [page.relative_to(ROOT).as_posix() for page in PAGES if blocks(page, "python")]
    assert [page for page in pages if f'"{page}"' not in tests] == []


def test_commands_and_flags_exist():
    faults, seen = [], 0
    for page in PAGES:
        code = "".join(blocks(page, "sh")).replace("\\\n", " ") + code_spans(page.read_text())
        for line in re.findall(r"^broker ([a-z][^\n#|]*)", code, re.MULTILINE):
            words, seen = line.partition(" -- ")[0].split(), seen + 1
            command = COMMANDS.get(words[0]) or COMMANDS.get(" ".join(words[:2]))
            if command is None:
                known = len(words) == 1 and words[0] in main.COMMANDS
            else:
                flags = {"--help", *(flag for each in command.params for flag in (*each.opts, *each.secondary_opts))}
                known = flags >= set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", " ".join(words)))
            if not known:
                faults.append(f"{page.name}: broker {line}")
    assert faults == []
    assert seen > 100


def code_spans(text):
    prose = re.sub(r"```.*?```", "", text, flags=re.DOTALL)
    return "".join(" ".join(span.split()) + "\n" for span in re.findall(r"`([^`]+)`", prose))


def test_settings_are_valid():
    checked = 0
    for page in PAGES:
        for block in blocks(page, "yaml"):
            settings = yaml.safe_load(block)
            if isinstance(settings, dict) and settings.keys() <= Config.model_fields.keys():
                Document(page.name, settings).validate(Config)
                checked += 1
    assert checked > 4


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{os.path.relpath(page, ROOT)}: {path}#{anchor}")
    assert broken == []


def test_each_guarantee_names_tests_that_exist():
    page = ROOT / "docs/security.md"
    guarantees = re.split(r"^\d\. ", page.read_text(), flags=re.MULTILINE)[1:]
    assert len(guarantees) == 8
    for guarantee in guarantees:
        named = re.findall(r"\[(test_\w+)\]\((\S+?)\)", guarantee)
        assert named
        assert [name for name, path in named if f"def {name}(" not in (page.parent / path).read_text()] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []
