"""An OpenID Connect provider that checks PKCE and the client's secret, and whose answers a test can spoil."""

import base64
import hashlib
import json
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from joserfc import jwt
from joserfc.jwk import ECKey

SECRET = "a-secret-of-no-known-shape"


def new_key(kid="one"):
    return ECKey.generate_key("P-256", {"kid": kid})


class SmallProvider(ThreadingHTTPServer):
    """Whoever comes is signed on at once, as ann@example.com of the group `platform`."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.settings = {
            "oidc_issuer": self.url,
            "oidc_client_id": "runguard",
            "oidc_client_secret": SECRET,
            "oidc_roles": "platform=admin, on-call=operator, staff=viewer",
        }
        self.reset()

    def reset(self):
        self.key = new_key()
        self.sign = lambda claims: jwt.encode({"alg": "ES256", "kid": self.key.kid}, claims, self.key)
        self.claims = {}  # changes to the ID token's; None leaves one out
        self.metadata = {}
        self.userinfo = {"sub": "ann"}
        self.answers = {}  # by path: a status and a body to send instead
        self.requests = {}  # the authorization requests, by their code
        self.secrets = [SECRET]  # and every code, verifier and token so far

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def discovery(self):
        return {
            "issuer": self.url,
            **{f"{name}_endpoint": f"{self.url}/{name}" for name in ("authorization", "token", "userinfo")},
            "jwks_uri": f"{self.url}/jwks",
            "id_token_signing_alg_values_supported": ["ES256", "HS256", "none"],
            "token_endpoint_auth_methods_supported": ["client_secret_basic"],
        } | self.metadata

    def authorize(self, request):
        self.secrets.append(code := secrets.token_hex(8))
        self.requests[code] = request
        return f"{request['redirect_uri']}?{urlencode({'code': code, 'state': request['state']})}"

    def token(self, form, authorization):
        if "client_secret_basic" in self.discovery()["token_endpoint_auth_methods_supported"]:
            is_client = authorization == f"Basic {base64.b64encode(f'runguard:{SECRET}'.encode()).decode()}"
        else:
            is_client = form.get("client_secret") == SECRET
        if not is_client:
            return 401, {"error": "invalid_client"}
        request, verifier = self.requests.pop(form["code"], {}), form.get("code_verifier", "")
        challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode().rstrip("=")
        proof = {
            "code_challenge": challenge,
            "code_challenge_method": "S256",
            "redirect_uri": form["redirect_uri"],
        }
        if not proof.items() <= request.items():
            return 400, {"error": "invalid_grant", "error_description": f"Not for {form}"}
        now = int(time.time())
        claims = {"iss": self.url, "aud": "runguard", "iat": now, "exp": now + 300, "nonce": request["nonce"]}
        claims |= {"sub": "ann", "email": "ann@example.com", "groups": ["platform"]} | self.claims
        tokens = {"access_token": secrets.token_hex(8)}
        if id_token := self.sign({name: value for name, value in claims.items() if value is not None}):
            tokens["id_token"] = id_token
        self.secrets += [verifier, *tokens.values()]
        return 200, tokens | {"token_type": "Bearer"}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        provider, url = self.server, urlsplit(self.path)
        if url.path == "/authorization":
            return self._send(302, {}, provider.authorize(dict(parse_qsl(url.query))))
        documents = {"/jwks": {"keys": [provider.key.as_dict(private=False)]}, "/userinfo": provider.userinfo}
        return self._send(200, documents.get(url.path) or provider.discovery())

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["content-length"])).decode()))
        self._send(*self.server.token(form, self.headers["authorization"]))

    def _send(self, status, body, location=""):
        status, body = self.server.answers.get(self.path, (status, body))
        content = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Location", location)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
