"""OpenID Connect's authorization code flow with PKCE. Import it only where sign-on is configured."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator, Mapping
from typing import Any

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.base_client.errors import InvalidIDTokenError, MismatchingIssuerError
from authlib.integrations.starlette_client import OAuth
from joserfc.errors import JoseError

from runguard.accounts.people import SignOnError
from runguard.settings import DISCOVERY_PATH, Settings

_WAIT_SECONDS = 10
_AT_ONCE = 8  # anyone may start a sign-on, and agents share this event loop
_ADVICE = {
    "access_denied": "You declined, or it does not let you use RunGuard.",
    "invalid_client": "Check RUNGUARD_OIDC_CLIENT_ID and RUNGUARD_OIDC_CLIENT_SECRET.",
    "invalid_grant": "Its code has expired or was used already. Try again.",
}


class IdentityProvider:
    def __init__(self, settings: Settings) -> None:
        assert settings.oidc_issuer and settings.oidc_client_secret
        self._issuer = settings.oidc_issuer
        self._client_id = settings.oidc_client_id
        self._secret = settings.oidc_client_secret
        self._groups_claim = settings.oidc_groups_claim
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def address_to_sign_on(self, callback: str, state: str, nonce: str, verifier: str) -> str:
        """Raises SignOnError."""
        async with self._client() as client:
            # Some providers send groups only for this scope, and others refuse a scope that they do not know.
            has_groups = "groups" in (client.server_metadata.get("scopes_supported") or ())
            scope = "openid email profile" + " groups" * has_groups
            request = await client.create_authorization_url(
                callback, scope=scope, state=state, nonce=nonce, code_verifier=verifier
            )
            return str(request["url"])

    async def claims(
        self, answer: Mapping[str, str], callback: str, nonce: str, verifier: str
    ) -> dict[str, Any]:
        """Who signed on, given the query that the provider sent them back with. Raises SignOnError."""
        if "error" in answer or "code" not in answer:
            raise _refusal(answer.get("error"))
        async with self._client() as client:
            token = await client.fetch_access_token(callback, code=answer["code"], code_verifier=verifier)
            claims = token["userinfo"] = await client.parse_id_token(token, nonce)
            if claims is None:
                raise SignOnError(
                    502, "The identity provider sent no ID token. It must allow the scope openid."
                )
            if self._groups_claim not in claims and client.server_metadata.get("userinfo_endpoint"):
                return {**await client.userinfo(token=token), **claims}
            return dict(claims)

    @contextlib.asynccontextmanager
    async def _client(self) -> AsyncIterator[Any]:
        """Nothing is cached, so new signing keys work at once, and nobody is sent to a provider that is down."""
        client = OAuth().register(
            "provider",
            client_id=self._client_id,
            client_secret=self._secret.get_secret_value(),
            server_metadata_url=self._issuer + DISCOVERY_PATH,
            client_kwargs={
                "code_challenge_method": "S256",
                "timeout": _WAIT_SECONDS,
                "trust_env": self._issuer.startswith("https:"),  # a proxy could read plain http
            },
        )
        # Authlib's messages can quote the provider's answer, so errors are worded here and lose their cause.
        try:
            async with asyncio.timeout(_WAIT_SECONDS), self._turns:
                metadata = await client.load_server_metadata()
                methods = metadata.get("token_endpoint_auth_methods_supported") or ()
                if "client_secret_post" in methods and "client_secret_basic" not in methods:
                    client.client_kwargs["token_endpoint_auth_method"] = "client_secret_post"
                yield client
        except (TimeoutError, httpx2.TimeoutException):
            raise _down(f"no answer in {_WAIT_SECONDS} seconds") from None
        except httpx2.HTTPStatusError as error:
            status = error.response.status_code
            raise (_down if status >= 500 or status == 429 else _unusable)(f"status {status}") from None
        except httpx2.ProxyError:
            raise _down("the proxy in HTTPS_PROXY refused the connection") from None
        except httpx2.HTTPError as error:
            is_untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
            raise _down("its certificate is not trusted" if is_untrusted else "no connection") from None
        except MismatchingIssuerError:
            raise _unusable("it names another issuer") from None
        except InvalidIDTokenError as error:
            claim = re.search(r"'(iss|sub|aud|azp|exp|iat|nbf|nonce|at_hash)'", error.description or "")
            why = _word(error.error) + (f": {claim[1]}" if claim else "")
            raise SignOnError(403, f"The identity provider's ID token is not valid ({why}).") from None
        except AuthlibBaseError as error:
            raise _refusal(error.error) from None
        except (
            JoseError,
            httpx2.InvalidURL,
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            RuntimeError,
        ):
            raise _unusable("its answer cannot be read") from None


def _down(why: str) -> SignOnError:
    return SignOnError(
        503, f"The identity provider is not answering ({why}). Try again in a moment, or sign in with a key."
    )


def _unusable(why: str) -> SignOnError:
    detail = (
        f"The identity provider does not answer as OpenID Connect asks ({why}). Check RUNGUARD_OIDC_ISSUER."
    )
    return SignOnError(502, detail)


def _refusal(code: str | None) -> SignOnError:
    advice = _ADVICE.get(code or "", "Its own log may say more.")
    return SignOnError(403, f"The identity provider refused the sign-on ({_word(code)}). {advice}")


def _word(code: object) -> str:
    return code if isinstance(code, str) and re.fullmatch("[a-z_]{1,40}", code) else "no reason given"
