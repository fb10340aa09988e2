import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from broker.errors import InputError
from broker.sandbox import Sandbox, SandboxSettings, layout
from broker.sandbox.workspace import Workspace
from broker.workspace import Workspace as WorkingFolder

GUARDS = {"protected": [".git/hooks", ".editor/tasks.json"], "hidden": ["**/.env", "**/*.{key,pem}", "keys"]}


@pytest.fixture
def workspace(host):
    root = host / "workspace"
    for name, text in {
        "main.py": "answer = 42",
        ".git/hooks/pre-commit": "hook",
        "my app/.env": "canary",
        "my app/tls/Server.PEM": "canary",
        "keys/id": "canary",
    }.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def test_it_is_read_only_unless_said_otherwise(run, workspace):
    outcome = run("import main; print(main.answer); open('main.py', 'w')", workspace=workspace)
    assert outcome["stdout"] == "42\n"
    assert "Read-only file system" in outcome["stderr"]


def test_what_is_written_belongs_to_the_owner_of_the_workspace(run, workspace):
    assert run(["sh", "-c", "echo 1 >new; echo 2 >main.py"], workspace=workspace, writable=True)["exit_code"] == 0
    assert (workspace / "main.py").read_text() == "2\n"
    assert (workspace / "new").stat().st_uid == workspace.stat().st_uid


@pytest.mark.parametrize("writable", [False, True])
def test_what_hidden_files_hold_is_not_shown(run, workspace, writable):
    search = ["grep", "-rl", "canary", "."]
    assert len(run(search, workspace=workspace)["stdout"].splitlines()) == 3
    outcome = run(search, workspace=workspace, writable=writable, **GUARDS)
    assert (outcome["stdout"], outcome["stderr"].count("Permission denied")) == ("", 3 if writable else 0)


def test_protected_files_cannot_be_changed_or_moved(run, workspace):
    script = """cat .git/hooks/pre-commit; echo x >.git/hooks/pre-commit; echo x >.git/hooks/new; rm -rf .git keys
                mv .git a; mv 'my app' b; mv 'my app/.env' c; ln .git/hooks/pre-commit d; grep -rs canary ."""
    assert run(["sh", "-c", script], workspace=workspace, writable=True, **GUARDS)["stdout"] == "hook"
    assert [path.read_text() for path in (workspace / ".git/hooks").iterdir()] == ["hook"]
    assert (workspace / "keys/id").read_text() == (workspace / "my app/.env").read_text() == "canary"
    assert not (workspace / "d").exists()


@pytest.mark.parametrize(
    "script",
    [
        "mkdir .editor; echo x >.editor/tasks.json",
        "mkdir .editor; echo x >.editor/tasks.json; chmod 100 .editor",
        "mkdir other; echo x >other/tasks.json; ln -s other .editor",
    ],
)
def test_a_protected_name_that_code_creates_is_set_aside(run, workspace, script):
    outcome = run(["sh", "-c", script], workspace=workspace, writable=True, **GUARDS)
    assert not (workspace / ".editor/tasks.json").exists()
    assert "is protected" in outcome["notes"][0]


@pytest.mark.parametrize(
    "shield",
    [
        "open('大' * 80 + '.pem', 'w')",
        "while len(os.getcwd()) < 4085: os.mkdir(name := 'z' * min(200, 4090 - len(os.getcwd()))); os.chdir(name)\n"
        "open('long-name.pem', 'w')",
    ],
)
def test_a_name_that_is_hard_to_move_is_set_aside_and_shields_no_other(run, workspace, shield):
    code = f"import os; os.mkdir('.editor'); open('.editor/tasks.json', 'w')\n{shield}"
    outcome = run(code, workspace=workspace, writable=True, **GUARDS)
    assert len(outcome["notes"]) == 2
    assert not (workspace / ".editor/tasks.json").exists()


def test_two_runs_at_once_cannot_plant_a_protected_path(workspace, isolation):
    sandbox = Sandbox(SandboxSettings(workspace=str(workspace), writable=True, protected=("hook",)))
    with ThreadPoolExecutor() as threads:
        first = threads.submit(sandbox.run_command, ["sh", "-c", "touch hook started; sleep 0.5"])
        while not ((workspace / "started").exists() or first.done()):
            time.sleep(0.01)
        sandbox.run_command(["sh", "-c", "while [ -e hook ]; do sleep 0.05; done; touch hook"])
    assert len(list(workspace.glob("refused-*"))) == 2 and not (workspace / "hook").exists()


def test_a_link_left_by_one_run_does_not_open_the_host_to_the_next(run, host, workspace):
    (host / "tasks.json").write_text("canary")
    run(["ln", "-s", str(host), ".editor"], workspace=workspace, writable=True)
    outcome = run(["cat", ".editor/tasks.json", f"{host}/tasks.json"], workspace=workspace, writable=True, **GUARDS)
    assert outcome["stdout"] == ""
    assert (host / "tasks.json").read_text() == "canary"


def test_closing_a_folder_in_one_run_does_not_reveal_it_in_the_next(run, workspace):
    run(["chmod", "0", "my app"], workspace=workspace, writable=True, **GUARDS)
    outcome = run(
        ["sh", "-c", "chmod 700 'my app' && ls -A 'my app'; cat 'my app/.env'"],
        workspace=workspace,
        writable=True,
        **GUARDS,
    )
    assert outcome["stdout"] == ".env\ntls\n"


def test_a_toolchain_in_the_workspace_stays_read_only(run, workspace):
    outcome = run(["touch", "keys/id"], workspace=workspace, writable=True, read=[workspace / "keys"])
    assert "Read-only file system" in outcome["stderr"]


@pytest.mark.parametrize("path", ["/", "/tmp", "/no/such/folder"])
def test_a_workspace_must_be_a_folder_of_its_own(path):
    with pytest.raises(InputError, match="workspace"):
        Workspace(SandboxSettings(workspace=path), [])


@pytest.mark.parametrize("key", ["hidden", "protected"])
@pytest.mark.parametrize("patterns", ["keys", ("./keys",), ("/srv/project/keys",), ("keys\\id",)], ids=str)
def test_a_pattern_that_would_guard_nothing_is_an_error(workspace, key, patterns):
    with pytest.raises(InputError, match="cannot guard"):
        Workspace(SandboxSettings(workspace=str(workspace), **{key: patterns}), [])


def test_any_brokers_folder_in_the_workspace_is_hidden_unasked(workspace, isolation):
    folder = WorkingFolder.create(workspace / "my app/state").folder
    (workspace / "broker.yaml").write_text("no keys beside it")
    outcome = Sandbox(SandboxSettings(workspace=str(workspace))).run_command(["sh", "-c", "ls */state; cat *.yaml"])
    assert (outcome["stdout"], outcome["stderr"]) == ("no keys beside it", "")
    with pytest.raises(InputError, match="working folder"):
        Sandbox(SandboxSettings(workspace=str(folder))).run_command(["true"])


def test_the_brokers_own_folder_is_hidden_or_the_sandbox_refused(tmp_path, monkeypatch):
    folder = tmp_path / "state[1]"
    assert layout.keeping_out(SandboxSettings(workspace=str(tmp_path)), folder).hidden == ("state[[]1]",)
    for settings in (SandboxSettings(workspace=str(folder)), SandboxSettings(read=(str(tmp_path),))):
        with pytest.raises(InputError, match="working folder"):
            layout.keeping_out(settings, folder)
    monkeypatch.setattr(layout, "_SYSTEM", (str(tmp_path),))
    with pytest.raises(InputError, match="working folder"):
        layout.keeping_out(SandboxSettings(), folder)
