"""Single sign-on: to the identity provider and back, ending in a login like a key's."""

import base64
import logging
import re
import secrets

import msgspec
from starlette.responses import RedirectResponse, Response

from runguard.accounts.logins import LOGIN_SECONDS, create_person_login, end_login
from runguard.accounts.people import Person, SignOnError, account_to_join, name_in, role_in, terms_of
from runguard.common.roles import Role
from runguard.dashboard.frame.addresses import local
from runguard.dashboard.frame.cookies import LOGIN_COOKIE, delete_cookie, read_cookie, set_cookie
from runguard.dashboard.frame.page import Page
from runguard.dashboard.frame.visit import Visit, ask_to_sign_in, redirect
from runguard.db.database import Connection
from runguard.settings import Settings

_CALLBACK = "/sign-on/callback"
_ATTEMPT_SECONDS = 900
_LONGEST_ADDRESS = 2000  # a cookie holds 4,096 bytes

log = logging.getLogger(__name__)


class _Attempt(msgspec.Struct, array_like=True):
    """It waits in a cookie named after its state, so any server can finish it, but only for the same browser."""

    nonce: str
    verifier: str
    then_to: str


async def start(visit: Visit) -> Response:
    if (provider := visit.logins.provider) is None:
        return await _not_set_up(visit)
    then_to = visit.next_address or ""
    state, nonce, verifier = secrets.token_hex(16), secrets.token_urlsafe(16), secrets.token_urlsafe(48)
    try:
        address = await provider.address_to_sign_on(visit.server_url + _CALLBACK, state, nonce, verifier)
    except SignOnError as error:
        return await _refuse(visit, error, visit.next_address)
    attempt = _Attempt(nonce, verifier, then_to if len(then_to) <= _LONGEST_ADDRESS else "")
    packed = base64.urlsafe_b64encode(msgspec.msgpack.encode(attempt)).decode().rstrip("=")
    response = RedirectResponse(address, 303)
    set_cookie(response, _cookie_of(state), packed, _ATTEMPT_SECONDS, secure=_is_https(visit))
    return response


async def finish(visit: Visit) -> Response:
    if (provider := visit.logins.provider) is None:
        return await _not_set_up(visit)
    state, settings = visit.query.get("state", ""), visit.services.settings
    if (attempt := _attempt(visit, state)) is None:
        problem = "That sign-on has expired, or began in another browser. Try again, with cookies allowed."
        return await ask_to_sign_in(visit, None, None, sign_on_problem=problem)
    then_to, earlier = local(attempt.then_to), read_cookie(visit.request, LOGIN_COOKIE)
    try:
        claims = await provider.claims(
            visit.query, visit.server_url + _CALLBACK, attempt.nonce, attempt.verifier
        )
        name, role = name_in(claims), role_in(claims, settings)
        token = await visit.services.database.write(_replace_login, earlier, name, role, settings, visit.now)
    except SignOnError as error:
        response = await _refuse(visit, error, then_to)
    else:
        visit.logins.forget(earlier)
        log.info("Signed on.", extra={"person": name, "subject_id": claims["sub"], "role": role})
        response = redirect(then_to or "/")
        # The cookie outlasts the login, to show that this browser can renew it at the provider.
        set_cookie(response, LOGIN_COOKIE, token, LOGIN_SECONDS, secure=_is_https(visit))
    delete_cookie(response, _cookie_of(state))
    return response


def _replace_login(
    connection: Connection, earlier_token: str, name: str, role: Role, settings: Settings, now: float
) -> str:
    person = Person(account_to_join(connection, settings.oidc_account, now), name, role)
    end_login(connection, earlier_token)
    return create_person_login(connection, person, terms_of(settings), now)


def _attempt(visit: Visit, state: str) -> _Attempt | None:
    if not re.fullmatch("[0-9a-f]{32}", state):
        return None
    try:
        packed = base64.urlsafe_b64decode(read_cookie(visit.request, _cookie_of(state)) + "==")
        attempt = msgspec.msgpack.decode(packed, type=_Attempt)
    except (ValueError, msgspec.DecodeError):
        return None
    return attempt if attempt.nonce and attempt.verifier else None  # Authlib skips a check that has no value


def _cookie_of(state: str) -> str:
    return f"runguard_sign_on_{state}"


def _is_https(visit: Visit) -> bool:
    return visit.server_url.startswith("https:")


async def _refuse(visit: Visit, error: SignOnError, then_to: str | None) -> Response:
    log.warning("A sign-on failed: %s", error)
    return await ask_to_sign_in(visit, then_to, None, status=error.status, sign_on_problem=str(error))


async def _not_set_up(visit: Visit) -> Response:
    problem = "Single sign-on is not set up on this server. Sign in with a key."
    return await ask_to_sign_in(visit, visit.next_address, None, status=200, sign_on_problem=problem)


PAGES = [Page("GET", "/sign-on", start), Page("GET", _CALLBACK, finish)]
