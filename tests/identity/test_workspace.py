import os
import stat
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, Encoding, PrivateFormat

from broker.config import Config
from broker.errors import InputError
from broker.gate.credentials import Credentials
from broker.identity import pem
from broker.workspace import Workspace


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def test_everything_is_private_whatever_the_umask(tmp_path):
    before = os.umask(0)
    try:
        workspace = Workspace.create(tmp_path / "deep" / "state")
        workspace.enroll("tickets")
        workspace.enroll("search", jwt=True)
    finally:
        os.umask(before)
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in tmp_path.rglob("*")}
    assert modes == {(True, 0o700), (False, 0o600)}


def test_create_overwrites_nothing(workspace, tmp_path):
    before = snapshot(workspace.folder)
    with pytest.raises(InputError, match="already"):
        Workspace.create(workspace.folder)
    assert snapshot(workspace.folder) == before

    (tmp_path / "policy.yaml").write_text("version: 1\n")
    with pytest.raises(InputError, match="differs"):
        Workspace.create(tmp_path, workspace.policy_path)
    assert Workspace.create(tmp_path).policy_path.read_text() == "version: 1\n"


def test_a_faulty_policy_leaves_no_folder(tmp_path):
    (tmp_path / "bad.yaml").write_text("version: 1\ntoolz: {}\n")
    with pytest.raises(InputError, match="toolz"):
        Workspace.create(tmp_path / "state", tmp_path / "bad.yaml")
    assert not (tmp_path / "state").exists()


def test_a_created_folder_needs_no_further_writes(workspace):
    before = snapshot(workspace.folder)
    opened = Workspace.open(workspace.folder)
    assert opened.secret("a") == workspace.secret("a") != opened.secret("b")
    assert len(opened.secret("a")) == 32
    assert len({opened.keyring(name).current[0] for name in ("grants", "audit", "cards")}) == 3
    assert opened.server_tls() == workspace.server_tls()
    assert snapshot(workspace.folder) == before


RACER = """
import sys
from broker.workspace import Workspace
print(flush=True), input()
workspace = Workspace.ensure(sys.argv[1])
print(workspace.keyring("grants").current[0], workspace.secret("salt").hex(), workspace.server_tls())
"""


def test_racing_processes_and_threads_agree_on_every_key(tmp_path):
    def in_thread(_):
        workspace = Workspace.ensure(tmp_path / "state")
        return f"{workspace.keyring('grants').current[0]} {workspace.secret('salt').hex()} {workspace.server_tls()}\n"

    command, pipe = [sys.executable, "-c", RACER, tmp_path / "state"], subprocess.PIPE
    racers = [subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) for _ in range(3)]
    for racer in racers:
        racer.stdout.readline()
    with ThreadPoolExecutor(9) as pool:
        from_processes = pool.map(lambda racer: racer.communicate("\n")[0], racers)
        assert len({*pool.map(in_thread, range(6)), *from_processes}) == 1
    assert not (tmp_path / "state" / "policy.yaml").exists()


@pytest.mark.parametrize("name", ["", "..", "../x", "a/b", ".hidden", "a b", "a\n"])
def test_an_agents_name_cannot_leave_its_folder(workspace, name):
    with pytest.raises(InputError, match="cannot name an agent"):
        workspace.enroll(name)


def test_new_server_names_reach_the_certificate(workspace):
    renamed = Workspace(workspace.folder, Config.model_validate({"tls": {"server_names": ["Broker.Acme.example"]}}))
    tls = renamed.server_tls()
    names = [name.value for name in pem.alternative_names(pem.certificates(tls.chain, tls.chain_path)[0])]
    assert names == ["broker.acme.example", "spiffe://broker.local/broker"]


def test_own_certificates_replace_the_local_ca(workspace, tmp_path):
    theirs = workspace.server_tls()
    own = {"certificate": theirs.chain_path, "key": theirs.key_path, "ca": theirs.ca_path, "client_ca": theirs.ca_path}
    config = Config.model_validate({"tls": {name: str(path) for name, path in own.items()}})
    other = Workspace.create(tmp_path / "other", config=config)
    assert other.server_tls() == theirs
    assert not (other.folder / "tls").exists()
    with pytest.raises(InputError, match="client_ca"):
        other.enroll("tickets")


def test_rotation_keeps_old_keys_and_other_processes_notice(workspace, later):
    here, there = workspace.keyring("audit"), Workspace.open(workspace.folder).keyring("audit")
    old, key = there.current
    new = here.rotate()
    assert there.public(new) == here.current[1].public_key()
    assert there.current[0] == new
    there.public(old).verify(key.sign(b"record"), b"record")
    assert [stored.private is None for stored in there.stored()] == [True, False]

    here.retire()
    later(2)
    assert there.public(old) is None


def test_a_delayed_key_verifies_before_it_signs(workspace, later):
    keyring = workspace.keyring("grants")
    old, new = keyring.current[0], keyring.rotate(after_seconds=300)
    keyring.retire()
    assert (keyring.current[0], list(keyring.public_keys())) == (old, [old, new])
    later(301)
    assert keyring.current[0] == new


@pytest.mark.parametrize("content", [b"", b"[]", b'[{"kid": "a", "public": "AA==", "signs_from": 0}]'])
def test_a_damaged_keyring_is_never_replaced(workspace, content):
    path = workspace.keyring("audit").path
    path.write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        Workspace.open(workspace.folder).keyring("audit")
    assert path.read_bytes() == content


def test_credentials_follow_a_renewal_but_never_half_of_one(workspace, later):
    folder = workspace.enroll("tickets")
    credentials = Credentials.load(folder)
    old = credentials.certificate, credentials.key
    assert (credentials.ca, credentials.token()) == (workspace.ca_path.read_bytes(), None)

    other = workspace.enroll("search")
    (other / "tls.key").replace(folder / "tls.key")
    later(2)
    assert not credentials.changed()
    assert (credentials.certificate, credentials.key) == old

    (other / "tls.crt").replace(folder / "tls.crt")
    later(2)
    assert credentials.changed()
    assert credentials.certificate == (folder / "tls.crt").read_bytes()
    later(2)
    assert not credentials.changed()


def test_a_token_file_is_followed(workspace):
    workspace.enroll("tickets")
    folder = workspace.enroll("tickets", jwt=True)
    credentials = Credentials.load(folder)
    assert (credentials.certificate, credentials.token()) == (None, (folder / "token").read_text())
    (folder / "token").write_bytes(b"\xef\xbb\xbfa.b.c\r\n")
    assert credentials.token() == "a.b.c"
    (folder / "token").write_text("")
    assert credentials.token() == "a.b.c"


def test_pem_files_as_windows_saves_them(workspace):
    folder = workspace.enroll("tickets")
    clean = Credentials.load(folder)
    for path in folder.iterdir():
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    saved = Credentials.load(folder)
    assert (saved.ca, saved.certificate, saved.key) == (clean.ca, clean.certificate, clean.key)


def test_a_pem_file_that_cannot_be_used_is_named_with_the_likely_cause(workspace):
    path, tls = workspace.server_chain_path, workspace.server_tls()
    text, key = path.read_text(), pem.private_key(tls.key, path)
    locked = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, BestAvailableEncryption(b"x"))
    own = Workspace(workspace.folder, Config(tls={"certificate": str(path), "key": str(path)}))
    for content, cause in (
        (text.encode("utf-16"), "not UTF-16"),
        (textwrap.indent(text, "    ").encode(), "no indented"),
        (tls.chain + locked, "password"),
    ):
        path.write_bytes(content)
        with pytest.raises(InputError, match=rf"server\.pem.*{cause}"):
            own.server_tls().context()


def test_missing_credentials_say_what_to_do(tmp_path):
    with pytest.raises(InputError, match="broker agent enroll"):
        Credentials.load(tmp_path)
    with pytest.raises(InputError, match="nowhere"):
        Credentials(token_file=tmp_path / "nowhere")


@pytest.mark.parametrize("name", ["keys/secret", "keys/audit.json", "broker.yaml", "agents/search/ca.crt"])
def test_a_file_that_is_out_of_reach_is_not_taken_for_a_missing_one(workspace, name):
    credentials = workspace.enroll("search")
    path = workspace.folder / name
    path.unlink()
    path.symlink_to("x" * 300)  # fails even for root, as a folder that is closed does for others
    with pytest.raises(OSError, match="too long"):
        opened = Workspace.open(workspace.folder)
        opened.secret("")
        opened.keyring("audit")
        Credentials.load(credentials)
    assert path.is_symlink()
