"""An admin key is exchanged for a random token, which lasts only as long as the key."""

import secrets

from starlette.responses import Response

from runguard.store.logins import LOGIN_SECONDS, create_login, end_login
from runguard.web.dashboard.page import LOGIN_COOKIE, SIGN_IN_COOKIE, Page, Visit, redirect


async def show_form(visit: Visit, problem: str | None = None) -> Response:
    visit.secret = visit.secret or secrets.token_urlsafe(32)
    response = await visit.page("sign_in", 403 if problem else 200, problem=problem)
    response.set_cookie(SIGN_IN_COOKIE, visit.secret, path="/sign-in", httponly=True)
    return response


async def sign_in(visit: Visit) -> Response:
    services = visit.services
    caller = await services.keys.resolve(visit.form.get("key", "").strip())
    if caller is None:
        return await show_form(visit, "That key is unknown or revoked.")
    if caller.app is not None:
        return await show_form(visit, "That is a guard key, for agents. An admin key starts with rga_.")
    token = await services.database.write(create_login, caller.key_id, visit.now)
    response = redirect(visit.next_address or "/")
    # Behind a TLS proxy the request arrives as http, and only the Origin header shows that it was https.
    origin = visit.request.headers.get("origin", "")
    is_https = (origin if "://" in origin else visit.server_url).startswith("https:")
    # SameSite stays Lax, so that a link in an alert opens signed in.
    response.set_cookie(LOGIN_COOKIE, token, LOGIN_SECONDS, httponly=True, secure=is_https)
    return response


async def sign_out(visit: Visit) -> Response:
    await visit.services.database.write(end_login, visit.secret)
    response = redirect("/sign-in", done="signed_out")
    response.delete_cookie(LOGIN_COOKIE, httponly=True)
    return response


PAGES = [
    Page("GET", "/sign-in", show_form),
    Page("POST", "/sign-in", sign_in),
    Page("POST", "/sign-out", sign_out),
]
