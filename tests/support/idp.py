"""An OIDC issuer on loopback, with real keys. It serves discovery and its key set, and counts the fetches."""

import json
import threading
import time
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

DISCOVERY = "/.well-known/openid-configuration"


@cache
def rsa_key(bits=2048):
    return rsa.generate_private_key(65537, bits)


def new_key(algorithm):
    if algorithm == "EdDSA":
        return ed25519.Ed25519PrivateKey.generate()
    return ec.generate_private_key(ec.SECP256R1()) if algorithm == "ES256" else rsa_key()


class IdentityProvider:
    def __init__(self, tls=None):
        self.keys = {}  # kid to (algorithm, private key, extra JWK members)
        self.answers = {}  # path to (status, headers, body), in place of the honest answer
        self.fetches = 0
        self.gate = threading.Event()  # clear it to hold requests
        self.gate.set()
        self.add_key("first")
        provider = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                provider.fetches += self.path == "/keys"
                provider.gate.wait(30)
                self.answer(*provider.answers.get(self.path) or provider.honest(self.path))

            def do_POST(self):
                self.answer(
                    *provider.posted(self.path, self.headers, self.rfile.read(int(self.headers["content-length"])))
                )

            def answer(self, status, headers, body):
                self.send_response_only(status)
                for name, value in {"content-length": len(body), "date": self.date_time_string(), **headers}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # clients hang up on purpose
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.gate.set()
        self._server.shutdown()
        self._server.server_close()

    def add_key(self, kid, algorithm="ES256", key=None, **members):
        self.keys[kid] = algorithm, key or new_key(algorithm), members

    def jwks(self):
        return {
            "keys": [
                {**jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True), "kid": kid, **members}
                for kid, (algorithm, key, members) in self.keys.items()
            ]
        }

    def honest(self, path):
        documents = {DISCOVERY: {"issuer": self.url, "jwks_uri": f"{self.url}/keys"}, "/keys": self.jwks()}
        return (200, {}, json.dumps(documents[path]).encode()) if path in documents else (404, {}, b"")

    def posted(self, path, headers, body):
        return 404, {}, b""

    def token(self, kid="first", header=None, **claims):
        """A claim or header member given as None is left out."""
        algorithm, key, _ = self.keys[kid]
        claims = {"iss": self.url, "sub": "alice", "exp": int(time.time()) + 600, **claims}
        payload = json.dumps(_present(claims)).encode()
        return jwt.PyJWS().encode(
            payload, jwt.Key.load(key, algorithm), algorithm, _present({"kid": kid, **(header or {})})
        )


def _present(members):
    return {name: value for name, value in members.items() if value is not None}
