"""Only servers that these tests start are ever dialled. Other addresses are put to the rule alone, with no socket."""

import asyncio
import base64
import ssl
from contextlib import asynccontextmanager, suppress
from datetime import timedelta

import grpc
import pytest
from a2a.types import Task
from aiohttp import web
from aiohttp.abc import AbstractResolver
from msgspec.structs import replace

from broker.cards.reading import Endpoint
from broker.core.policy import Secret
from broker.core.remote import Credential, Egress, OAuthClient, Remote
from broker.doctor import network
from broker.identity import pem
from broker.identity.authority import new_key
from broker.outbound.credentials import Credentials
from broker.outbound.grpc_peer import GrpcPeer
from broker.outbound.guard import Blocked, OutboundError, check_address
from broker.outbound.http import GuardedClient, read_body, read_events
from broker.outbound.peers import Exchange
from broker.protocol import messages, protobuf
from broker.workspace import Workspace
from tests.support.company import company_tls

LOOPBACK = Egress(allow_loopback=True)
NOT_PUBLIC = """10.1.2.3 172.16.0.1 192.168.1.1 169.254.10.10 100.64.0.1 0.0.0.0 224.0.0.1 255.255.255.255 192.0.0.170
:: fe80::1 fe80::1%lo fd00::1 fec0::1 ff02::1 ::ffff:10.1.2.3 ::ffff:127.0.0.1 64:ff9b::a01:203 64:ff9b::7f00:1
2002:a01:203:: 2001:1::1 192.0.0.9 ::10.1.2.3 127.0.0.1 127.8.8.8 ::1"""


@pytest.mark.parametrize("address", NOT_PUBLIC.split())
def test_by_default_only_public_addresses_pass(address):
    with pytest.raises(Blocked):
        check_address(address, Egress(), encrypted=True)


@pytest.mark.parametrize("address", ["93.184.216.34", "2606:2800:220::1", "64:ff9b::5db8:d822", "10.20.0.9"])
def test_public_and_allowed_addresses_pass_over_tls_only(address):
    egress = Egress(allow_loopback=True, allow_networks=("10.20.0.0/16", "fd12::/16"))
    check_address(address, egress, encrypted=True)
    with pytest.raises(Blocked, match="plain HTTP"):
        check_address(address, egress, encrypted=False)
    with pytest.raises(Blocked):
        check_address("10.21.0.9", egress, encrypted=True)


class ToLoopback(AbstractResolver):
    async def resolve(self, host, port=0, family=0):
        return [{"hostname": host, "host": "127.0.0.1", "port": port, "family": 2, "proto": 0, "flags": 0}]

    async def close(self):
        pass


class NoNames(ToLoopback):
    async def resolve(self, host, port=0, family=0):
        raise OSError("no such name")


@pytest.fixture(autouse=True)
def no_proxy_settings(monkeypatch):
    for name in ("https_proxy", "all_proxy", "no_proxy", "no_grpc_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    workspace = Workspace.create(tmp_path_factory.mktemp("pki") / "state")
    key, hour, folder = new_key(), timedelta(hours=1), workspace.folder
    server = workspace.authority.server_chain(key.public_key(), ["vendor.test"], hour)
    client = workspace.authority.workload_chain(key.public_key(), "spiffe://broker.local/agent/us", hour)
    (folder / "server.pem").write_bytes(server + pem.encode_key(key))
    (folder / "client.pem").write_bytes(client + pem.encode_key(key))
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=workspace.ca_path)
    context.load_cert_chain(folder / "server.pem")
    context.verify_mode = ssl.CERT_OPTIONAL
    return folder, str(workspace.ca_path), context


@asynccontextmanager
async def serving(handler, tls=None):
    runner = web.ServerRunner(web.Server(handler), shutdown_timeout=0.01)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    try:
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


@pytest.fixture
async def client():
    made = []

    def make(egress=LOOPBACK, credential=None, **options):
        made.append(GuardedClient(egress, credential, **{"resolver": ToLoopback(), **options}))
        return made[-1]

    yield make
    for each in made:
        await each.close()


async def hello(request):
    return web.Response(text="hello")


@pytest.mark.parametrize("host", ["vendor.test", "127.0.0.1"])
async def test_the_address_behind_a_name_is_what_counts(client, pki, host):
    async with serving(hello, pki[2]) as port:
        allowed = client(Egress(allow_loopback=True, ca_file=pki[1]))
        assert await allowed.fetch(f"https://vendor.test:{port}/", 100) == b"hello"
        with pytest.raises(OutboundError, match="loopback address") as error:
            await client(Egress(ca_file=pki[1])).fetch(f"https://{host}:{port}/", 100)
    assert not error.value.sent


async def test_plain_http_and_unknown_authorities_are_refused(client, pki, monkeypatch):
    async with serving(hello) as port:
        with pytest.raises(OutboundError, match="only HTTPS"):
            await client(Egress()).fetch(f"http://127.0.0.1:{port}/", 100)
    async with serving(hello, pki[2]) as port:
        with pytest.raises(OutboundError, match="CERTIFICATE_VERIFY_FAILED"):
            await client().fetch(f"https://vendor.test:{port}/", 100)
        monkeypatch.setenv("SSL_CERT_FILE", pki[1])
        assert await client().fetch(f"https://vendor.test:{port}/", 100) == b"hello"


async def test_redirects_and_cookies_are_ignored(client):
    seen = []

    async def handler(request):
        seen.append((request.path, request.headers.get("Cookie")))
        return web.Response(status=307, headers={"Location": "/elsewhere", "Set-Cookie": "session=alice"})

    one = client()
    async with serving(handler) as port:
        for _ in range(2):
            with pytest.raises(OutboundError, match="redirects"):
                await one.fetch(f"http://vendor.test:{port}/", 100)
    assert seen == [("/", None), ("/", None)]


async def test_a_send_that_may_have_arrived_is_not_repeated(client):
    seen = []

    async def handler(request):
        seen.append(request.path)
        if request.path == "/drop":
            request.transport.abort()
        return web.Response()

    one = client()
    async with serving(handler) as port:
        await one.fetch(f"http://vendor.test:{port}/warm", 100)
        with pytest.raises(OutboundError) as error:
            async with one.request("POST", f"http://vendor.test:{port}/drop", b"{}", timeout_s=30):
                pass
    assert error.value.sent
    assert seen == ["/warm", "/drop"]


async def test_bodies_events_and_time_are_capped(client):
    async def handler(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"data: " + b"x" * 200)
        await asyncio.sleep(60)

    async with serving(handler) as port:
        url = f"http://vendor.test:{port}/"
        with pytest.raises(OutboundError, match="larger than 100"):
            await client().fetch(url, 100)
        with pytest.raises(OutboundError, match="larger than 100"):
            async with client().request("GET", url, timeout_s=30) as response:
                await anext(read_events(response, 100))
        with pytest.raises(OutboundError, match="in time"):
            await client().fetch(url, 1000, timeout_s=0.1)


@pytest.mark.parametrize("size", [1, 2, 3, 7, 1000])
async def test_events_are_read_however_they_are_cut(size):
    text = b"\xef\xbb\xbfdata: a\r\ndata:b\r\n\r\n: ping\n\nevent: x\rdata: c\r\rdata: unfinished"
    chunks = [text[start : start + size] for start in range(0, len(text), size)]

    class Response:
        async def read(self):
            return chunks.pop(0) if chunks else b""

    assert [data async for data in read_events(Response(), 30)] == [b"a\nb", b"c"]


async def test_bearer_api_key_and_client_certificate(client, pki, monkeypatch):
    folder, ca_file, tls = pki
    monkeypatch.setenv("VENDOR_TOKEN", "s3cret")
    (folder / "key.txt").write_text("\ufeffk3y\r\n")

    async def handler(request):
        [(_, name)] = request.transport.get_extra_info("peercert")["subjectAltName"]
        return web.Response(text=f"{request.headers['Authorization']} {request.headers['X-API-Key']} {name}")

    credential = Credential(Secret(env="VENDOR_TOKEN"), Secret(file="key.txt"), certificate_file="client.pem")
    one = client(Egress(allow_loopback=True, ca_file=ca_file), credential, folder=folder)
    async with serving(handler, tls) as port:
        answer = await one.fetch(f"https://vendor.test:{port}/", 200, authenticate=True)
    assert answer == b"Bearer s3cret k3y spiffe://broker.local/agent/us"


async def test_a_missing_secret_stops_the_request(client):
    async with serving(hello) as port:
        with pytest.raises(OutboundError, match=r"\$NO_SUCH_TOKEN") as error:
            one = client(credential=Credential(Secret(env="NO_SUCH_TOKEN")))
            await one.fetch(f"http://vendor.test:{port}/", 100, authenticate=True)
    assert not error.value.sent


@pytest.mark.parametrize(
    ("endpoint", "resource"),
    [("", "http://127.0.0.1:{port}/card"), ("vendor.test:443", "https://vendor.test:443")],
)
async def test_the_doctor_asks_for_a_token_for_an_absolute_resource_with_no_fragment(tmp_path, endpoint, resource):
    asked = []

    async def handler(request):
        if request.path == "/token":
            asked.append((await request.post()).get("resource"))
        return web.json_response({"access_token": "token"})

    async with serving(handler) as port:
        credential = Credential(oauth=OAuthClient(f"http://127.0.0.1:{port}/token", "us"))
        card = f"http://127.0.0.1:{port}/card#top"
        remote = Remote(
            "us", card, card_needs_credential=True, endpoint=endpoint, credential=credential, egress=LOOPBACK
        )
        await network._vendor(Workspace.create(tmp_path / "state"), "travel", remote)
    assert asked == [resource.format(port=port)]


async def test_oauth_tokens_are_cached_and_renewed_when_turned_away(client, monkeypatch):
    monkeypatch.setenv("CLIENT_SECRET", "a:b")
    grants, valid = [], ["token-1"]

    async def handler(request):
        if request.path == "/token":
            grants.append((dict(await request.post()), base64.b64decode(request.headers["Authorization"][6:])))
            return web.json_response({"access_token": f"token-{len(grants)}", "expires_in": "3600"})
        return web.Response(status=200 if request.headers["Authorization"] == f"Bearer {valid[0]}" else 401)

    async with serving(handler) as port:
        url = f"http://vendor.test:{port}"
        oauth = OAuthClient(f"{url}/token", "us", Secret(env="CLIENT_SECRET"), ("a", "b"), "https://vendor.test")
        one = client(credential=Credential(oauth=oauth))
        await asyncio.gather(*(one.fetch(url, 100, authenticate=True) for _ in range(10)))
        form = {"grant_type": "client_credentials", "scope": "a b", "resource": "https://vendor.test"}
        assert grants == [(form, b"us:a%3Ab")]
        valid[0] = "token-2"
        await asyncio.gather(*(one.fetch(url, 100, authenticate=True) for _ in range(10)))
        assert len(grants) == 2
        valid[0] = "token-3"
        await client(credential=Credential(oauth=replace(oauth, send_resource=False))).fetch(
            url, 100, authenticate=True
        )
        assert grants[2][0].keys() == {"grant_type", "scope"}


@pytest.mark.parametrize(
    ("status", "answer", "said"),
    [
        (400, b'{"error": "invalid_target", "error_description": "hush"}', "HTTP 400 .*send_resource: false"),
        (401, b'{"error": "hush"}', "HTTP 401$"),
        (200, b'{"access_token": ""}', "no bearer token"),
    ],
)
async def test_a_token_endpoints_refusal_is_explained_but_not_quoted(tmp_path, status, answer, said):
    async def post_form(*_):
        return status, answer

    oauth = OAuthClient("https://vendor.test/token", "us", None, (), "")
    with pytest.raises(OutboundError, match=said) as error:
        await Credentials(Credential(oauth=oauth), tmp_path, post_form).headers()
    assert "hush" not in str(error.value)


async def test_secrets_as_people_save_them(tmp_path, monkeypatch):
    async def sent(**source):
        return await Credentials(Credential(bearer=Secret(**source)), tmp_path / "state", None).headers()

    monkeypatch.setenv("HOME", str(tmp_path))
    for text in ("abc", "\ufeffabc\r\n", " abc \n\n", "Bearer abc"):
        monkeypatch.setenv("TOKEN", text)
        (tmp_path / "token").write_bytes(text.encode())
        assert await sent(env="TOKEN") == await sent(file="~/token") == {"Authorization": "Bearer abc"}
    (tmp_path / "token").write_text("abc", "utf-16")
    with pytest.raises(OutboundError, match="save it as UTF-8"):
        await sent(file="~/token")


@asynccontextmanager
async def company_proxy(monkeypatch, port):
    """It tunnels to this port of loopback, whatever it is asked for. Gives the list of what it was asked for."""
    tunnels = []

    async def copy(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        tunnels.append((await reader.readuntil(b"\r\n\r\n")).split()[1].decode())
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    proxy = await asyncio.start_server(tunnel, "127.0.0.1", 0)
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
    yield tunnels
    proxy.close()


async def test_a_company_proxy_is_used_and_the_target_is_still_checked(client, pki, monkeypatch):
    async with serving(hello, pki[2]) as port, company_proxy(monkeypatch, port) as tunnels:
        url, egress = f"https://vendor.test:{port}/", Egress(ca_file=pki[1])
        assert await client(egress, resolver=NoNames()).fetch(url, 100) == b"hello"
        with pytest.raises(OutboundError, match="loopback address"):
            await client(egress).fetch(url, 100)
    assert tunnels == [f"vendor.test:{port}"]


@pytest.mark.parametrize("host", ["127.0.0.2", "[::ffff:127.0.0.1]", "[0:0:0:0:0:0:0:1]", "2130706433", "0x7f.1"])
async def test_an_address_is_checked_behind_a_proxy_even_if_no_resolver_takes_it(client, pki, monkeypatch, host):
    async with serving(hello, pki[2]) as port, company_proxy(monkeypatch, port) as tunnels:
        with pytest.raises(OutboundError) as error:
            await client(Egress(ca_file=pki[1]), resolver=NoNames()).fetch(f"https://{host}:{port}/", 100)
    assert (tunnels, error.value.sent) == ([], False)


@pytest.mark.parametrize("host", ["2130706433", "127.1", "0177.0.0.1", "a..b"])
async def test_an_odd_host_is_refused_as_never_sent(client, host):
    class LikeTheSystems(ToLoopback):
        async def resolve(self, host, port=0, family=0):
            return await super().resolve(host.encode("idna").decode(), port)

    async with serving(hello) as port:
        with pytest.raises(OutboundError) as error:
            await client(Egress(), resolver=LikeTheSystems()).fetch(f"https://{host}:{port}/", 100)
    assert not error.value.sent


async def test_a_slow_reader_gets_all_of_an_answer_whose_server_has_left(client, pki):
    sent = asyncio.Event()

    async def answer_and_leave(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        chunks = (b"3e8\r\n" + b"x" * 1000 + b"\r\n") * 560  # a little more than aiohttp reads ahead
        writer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + chunks + b"0\r\n\r\n")
        writer.close()
        await asyncio.sleep(0.05)
        sent.set()

    async with await asyncio.start_server(answer_and_leave, "127.0.0.1", 0, ssl=pki[2]) as server:
        url = f"https://vendor.test:{server.sockets[0].getsockname()[1]}/"
        async with client(replace(LOOPBACK, ca_file=pki[1])).request("GET", url, timeout_s=30) as response:
            await sent.wait()
            assert len(await read_body(response, 1_000_000)) == 560_000


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
async def test_a_company_ca_bundle_is_trusted(client, tmp_path, monkeypatch, variable):
    ca_file, tls = company_tls(tmp_path, "vendor.test")
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv(variable, ca_file)
    async with serving(hello, tls) as port:
        assert await client().fetch(f"https://vendor.test:{port}/", 100) == b"hello"
        with pytest.raises(OutboundError, match="mismatch"):
            await client().fetch(f"https://127.0.0.1:{port}/", 100)


async def test_grpc_takes_the_same_credentials_authorities_and_proxy(client, pki, monkeypatch):
    folder, ca_file, _ = pki
    monkeypatch.setenv("VENDOR_TOKEN", "s3cret")

    async def get_task(request, context):
        [name] = context.auth_context()["peer_spiffe_id"]
        return Task(id=name, context_id=dict(context.invocation_metadata())["authorization"]).SerializeToString()

    async def ask(egress, host="vendor.test", **options):
        credential = Credential(Secret(env="VENDOR_TOKEN"), certificate_file="client.pem")
        peer = GrpcPeer(client(egress, credential, folder=folder, **options), Endpoint(f"{host}:{port}", "GRPC", "1.0"))
        try:
            return await peer.call(Exchange(messages.GET, {"id": "t"}, 30))
        except OutboundError as error:
            return "sent" if error.sent else "not sent"
        finally:
            await peer.close()

    methods = {messages.GET: grpc.unary_unary_rpc_method_handler(get_task)}
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler(protobuf.SERVICE, methods)])
    ours, authorities = (folder / "server.pem").read_bytes(), (folder / ca_file).read_bytes()
    port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([(ours, ours)], authorities, True))
    await server.start()
    seen = {"id": "spiffe://broker.local/agent/us", "contextId": "Bearer s3cret"}
    assert await ask(Egress(allow_loopback=True, ca_file=ca_file)) == seen
    assert await ask(Egress(allow_loopback=True, ca_file=ca_file), "other.test") == "not sent"
    assert await ask(LOOPBACK) == await ask(Egress(ca_file=ca_file)) == "not sent"
    async with company_proxy(monkeypatch, port) as tunnels:
        assert await ask(Egress(ca_file=ca_file), resolver=NoNames()) == seen
    assert tunnels == [f"vendor.test:{port}"]
    await server.stop(0)
