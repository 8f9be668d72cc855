"""A team key is exchanged for a random token, which lasts only as long as the key."""

from starlette.responses import Response

from runguard.accounts.key_expiry import in_words
from runguard.accounts.logins import LOGIN_SECONDS, create_login, end_login
from runguard.dashboard.frame.cookies import LOGIN_COOKIE, delete_cookie, read_cookie, set_cookie
from runguard.dashboard.frame.held_form import HeldForm
from runguard.dashboard.frame.page import Page
from runguard.dashboard.frame.visit import Visit, ask_to_resend, ask_to_sign_in, redirect
from runguard.dashboard.rendering import link
from runguard.db.database import Connection


async def show_form(visit: Visit, problem: str | None = None) -> Response:
    response = await ask_to_sign_in(visit, visit.next_address, HeldForm.carried_by(visit.form), problem)
    if visit.logins.provider is not None and "renew" in visit.query:
        # Not a redirect, which the pages' security policy forbids a search form or a script to follow off this site.
        response.headers["Refresh"] = f"0; url={link('/sign-on', next=visit.next_address)}"
    return response


async def sign_in(visit: Visit) -> Response:
    services = visit.services
    key = visit.form.get("key", "").strip()
    caller = await services.keys.resolve(key)
    if used := caller or services.keys.revoked(key):
        services.setup_status.key_used(used.key_id)
    if caller is None:
        return await show_form(visit, "That key is unknown or revoked.")
    if caller.expires_at and caller.has_expired(visit.now):
        problem = f"That key expired at {in_words(caller.expires_at)}. Ask an admin for another."
        return await ask_to_sign_in(visit, visit.next_address, HeldForm.carried_by(visit.form), problem, 401)
    if caller.app is not None:
        return await show_form(visit, "That is a guard key, for agents. A team key starts with rga_.")
    earlier = read_cookie(visit.request, LOGIN_COOKIE)
    token = await services.database.write(_replace_login, earlier, caller.key_id, visit.now)
    visit.logins.forget(earlier)
    if held := HeldForm.carried_by(visit.form):
        visit.caller, visit.secret = caller, token
        response = await ask_to_resend(visit, held, visit.next_address)
    else:
        response = redirect(visit.next_address or "/")
    # Behind a TLS proxy the request arrives as http, and only the Origin header shows that it was https.
    origin = visit.request.headers.get("origin", "")
    is_https = (origin if "://" in origin else visit.server_url).startswith("https:")
    set_cookie(response, LOGIN_COOKIE, token, LOGIN_SECONDS, secure=is_https)
    return response


async def sign_out(visit: Visit) -> Response:
    await visit.services.database.write(end_login, visit.secret)
    visit.logins.forget(visit.secret)
    response = redirect("/sign-in", done="signed_out")
    delete_cookie(response, LOGIN_COOKIE)
    return response


def _replace_login(connection: Connection, earlier_token: str, key_id: str, now: float) -> str:
    """End the earlier login now: its cookie is about to be replaced, so no sign-out could end it later."""
    end_login(connection, earlier_token)
    return create_login(connection, key_id, now)


PAGES = [
    Page("GET", "/sign-in", show_form, needs_database=False),
    Page("POST", "/sign-in", sign_in),
    Page("POST", "/sign-out", sign_out),
]
