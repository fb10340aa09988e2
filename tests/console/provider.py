"""An identity provider that signs people in: a login page, single-use codes, PKCE and client authentication."""

import base64
import hashlib
import json
import secrets
import time
from urllib.parse import parse_qsl, unquote_plus, urlencode, urlsplit

from tests.support.idp import DISCOVERY, IdentityProvider

CLIENT, SECRET = "broker-console", "s3cret with: odd+characters"


class Provider(IdentityProvider):
    """`claims` changes the next ID tokens, and `metadata` the discovery document."""

    def __init__(self):
        super().__init__()
        self.claims, self.metadata, self.codes, self.discoveries, self.client_proofs = {}, {}, {}, 0, []

    def honest(self, path):
        parts = urlsplit(path)
        if path == DISCOVERY:
            self.discoveries += 1
            # Another site than the console's 127.0.0.1, as a real provider is.
            login = self.url.replace("127.0.0.1", "localhost") + "/authorize?policy=staff"
            endpoints = {"authorization_endpoint": login, "token_endpoint": f"{self.url}/token"}
            endpoints["authorization_response_iss_parameter_supported"] = True
            return 200, {}, json.dumps(json.loads(super().honest(path)[2]) | endpoints | self.metadata).encode()
        if parts.path == "/authorize":
            back = self.authorize(path)
            return 200, {"content-type": "text/html"}, f'<a href="{back}">Log in</a>'.encode()
        return super().honest(path)

    def authorize(self, url, **changes):
        """Where the browser is sent back to."""
        asked, code = dict(parse_qsl(urlsplit(url).query)), secrets.token_urlsafe()
        fixed = {"policy": "staff", "response_type": "code", "client_id": CLIENT, "code_challenge_method": "S256"}
        assert fixed.items() <= asked.items() and "openid" in asked["scope"].split()
        self.codes[code] = asked
        answer = {"code": code, "state": asked["state"], "iss": self.url} | changes
        return f"{asked['redirect_uri']}?{urlencode({name: value for name, value in answer.items() if value})}"

    def posted(self, path, headers, body):
        form = dict(parse_qsl(body.decode()))
        if basic := headers.get("authorization"):
            proof = "basic", *map(unquote_plus, base64.b64decode(basic.removeprefix("Basic ")).decode().split(":"))
        else:
            proof = "form", form.get("client_id"), form.get("client_secret")
        self.client_proofs.append(proof)
        asked = self.codes.pop(form["code"], {})
        challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).rstrip(b"=")
        sent = path, form["grant_type"], challenge.decode(), form["redirect_uri"]
        if sent != ("/token", "authorization_code", asked.get("code_challenge"), asked.get("redirect_uri")):
            return 400, {}, b'{"error": "invalid_grant"}'
        claims = {
            "sub": "carol",
            "aud": CLIENT,
            "iat": int(time.time()),
            "nonce": asked["nonce"],
            "groups": ["Managers"],
        }
        return 200, {}, json.dumps({"id_token": self.token(**claims | self.claims), "token_type": "Bearer"}).encode()

    def config(self, **oidc):
        people = {"issuer": self.url, "audience": CLIENT, "tenants": ["42"], "claims": {"roles": "groups"}}
        return {
            "issuers": {
                "people": [people | {"roles": {"Managers": "manager"}}],
                "users": [{"issuer": self.url, "audience": "assistant"}],
            },
            "console": {"oidc": {"issuer": self.url, "client_id": CLIENT} | oidc},
        }
