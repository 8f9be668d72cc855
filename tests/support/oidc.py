"""A real OpenID Connect provider on loopback: `oidc-provider-mock`.

    with running_provider() as provider, ThreadServer(data_dir=..., **provider.settings) as server:
        provider.sign_on(page, "admin")  # from RunGuard's sign-in page, in Playwright

Its pages link to a style sheet on a CDN, so launch the browser with NO_LOOKUPS.
"""

import contextlib
import json
import subprocess
from pathlib import Path

import httpx

from tests.support.backends import free_port, wait_until
from tests.support.own_env import ensure_environment

_HOME = Path(__file__).parents[2] / ".cache/oidc"
_PACKAGES = ["oidc-provider-mock==0.3.4", "authlib==1.6.12"]  # it fails on the Authlib that RunGuard uses

NO_LOOKUPS = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"
# Each person's groups, by `sub`. Their address is SUB@example.com.
PEOPLE = {
    "admin": ["staff", "platform"],
    "operator": ["staff", "on-call"],
    "viewer": ["staff"],
    "outsider": ["sales"],
}


class Provider:
    def __init__(self, url):
        self.url = url
        # For ThreadServer or ProcessServer. People join the account `default`.
        self.settings = {
            "oidc_issuer": url,
            "oidc_client_id": "runguard",
            "oidc_client_secret": "the-secret-of-the-client",
            "oidc_roles": "platform=admin, on-call=operator, staff=viewer",
        }

    def set_groups(self, sub, groups):
        httpx.put(f"{self.url}/users/{sub}", json=_claims(sub, groups), trust_env=False).raise_for_status()

    def sign_on(self, page, sub):
        """Takes a Playwright page from RunGuard's sign-in page through the provider's."""
        page.context.route("https://**/*", lambda route: route.fulfill(content_type="text/css", body=""))
        page.get_by_role("link", name="Sign in with single sign-on").click()
        page.get_by_role("button", name=sub, exact=True).first.click()

    def _answers(self):
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/jwks", trust_env=False, timeout=30).is_success


@contextlib.contextmanager
def running_provider():
    port = free_port()
    command = [ensure_environment(_HOME, _PACKAGES) / "oidc-provider-mock", "--port", str(port)]
    for sub, groups in PEOPLE.items():
        command += ["--user-claims", json.dumps({"sub": sub} | _claims(sub, groups))]
    provider = Provider(f"http://127.0.0.1:{port}")
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: process.poll() is not None or provider._answers(), what="the provider")
            assert process.poll() is None, "oidc-provider-mock did not start"
            yield provider
        finally:
            process.kill()


def _claims(sub, groups):
    return {"email": f"{sub}@example.com", "groups": groups}
