"""A dashboard route: it checks the login, role and CSRF token, and renders errors as pages."""

import asyncio
import contextlib
import hmac
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from starlette.requests import Request
from starlette.responses import Response

from runguard.accounts.key_cache import Caller
from runguard.accounts.logins import is_person_token
from runguard.accounts.people import Person, SignedOn
from runguard.dashboard.frame.addresses import address_of, is_from_here, place_to_return_to
from runguard.dashboard.frame.cookies import LOGIN_COOKIE, SIGN_IN_COOKIE, delete_cookie, read_cookie
from runguard.dashboard.frame.held_form import HeldForm
from runguard.dashboard.frame.logins import Logins
from runguard.dashboard.frame.once import FORM_ID, act_once
from runguard.dashboard.frame.outage import Outage, check_database, state_of_database
from runguard.dashboard.frame.visit import Visit, ask_to_resend, ask_to_sign_in, redirect
from runguard.db.database import DatabaseUnavailableError, StaleError
from runguard.services import Services
from runguard.state.health import state_health
from runguard.web.body import Body, parse_flat_form
from runguard.web.errors import ApiError, as_api_error
from runguard.web.permissions import access_to, least_role, refusal
from runguard.web.wrong_routes import note_agent_at_page

_MAX_FORM_BYTES = 2 << 20  # a policy's form holds the policy twice
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_ATTEMPTS = 3
_RETRY = {"Retry-After": "1"}
_OUTAGE_CODES = ("database_unavailable", "store_unavailable", "busy")
_TROUBLES = {
    "body_too_large": (
        "That form is too large",
        f"Nothing was changed. A form takes {_MAX_FORM_BYTES >> 20} MiB at most, so shorten its longest text.",
    ),
    "query_too_slow": (
        "That search took too long",
        "Use longer words, or narrow it to one app or a few days.",
    ),
}
_TITLES = {
    "csrf": "That form has expired",
    "role_required": "Your role cannot do that",
    "account_key_required": "Your key cannot do that",
    "already_sent": "That form was sent already",
    "not_found": "Nothing here",
}


@dataclass(frozen=True)
class Page:
    method: str
    path: str
    handler: Callable[[Visit], Awaitable[Response]]
    needs_database: bool = True
    needs_state_store: bool = False

    @property
    def public(self) -> bool:
        return access_to(self.method, self.path) == "public"

    async def serve(self, request: Request, services: Services, logins: Logins) -> Response:
        visit = Visit(request, services, logins)
        body = Body(services, request.scope, request.receive)
        try:
            response = await self._answer(visit, body)
        except Exception as error:
            failure = as_api_error(error)
            visit.outage = visit.outage.after(error, failure.code)
            explain = self._explain_outage if failure.code in _OUTAGE_CODES else self._explain
            response = await explain(visit, failure)
            response.headers.update(failure.headers)
        finally:
            body.release()
        response.headers.update(_HEADERS)
        return response

    async def _explain(self, visit: Visit, failure: ApiError) -> Response:
        is_refused_form = self.method == "POST" and failure.status < 500
        title = _TITLES.get(failure.code, "Nothing was changed" if is_refused_form else "That did not work")
        title, text = _TROUBLES.get(failure.code, (title, failure.detail))
        return await visit.page("error", failure.status, title=title, text=text, code=failure.status)

    async def _explain_outage(self, visit: Visit, failure: ApiError) -> Response:
        """Render an outage. A submitted form is kept on the page, so that it can be sent again."""
        cause = visit.outage.title(failure.code)
        if self.method == "GET":
            return await visit.page("unavailable", 503, title=cause)
        back = place_to_return_to(visit.request)
        if self.public:
            problem = f"{cause}, so you are not signed in. Try again in a moment."
            return await ask_to_sign_in(visit, visit.next_address, self._held_form(visit), problem, 503)
        if visit.has_acted:
            title = "That may not have taken effect"
            why = f"{cause}, so RunGuard cannot confirm the change. Check it before you send the form again."
        else:
            title = "You are still signed in" if self.path == "/sign-out" else "Nothing was changed"
            why = f"{cause}. Your form is kept on this page: send it again in a moment."
        if _is_own_form(visit) and (held := self._held_form(visit)):
            return await ask_to_resend(visit, held, back, 503, title, why)
        return await visit.page("error", 503, title=title, text=f"{cause}.", code=503)

    async def _answer(self, visit: Visit, body: Body) -> Response:
        request = visit.request
        visit.secret = read_cookie(request, SIGN_IN_COOKIE if self.public else LOGIN_COOKIE)
        if self.method == "POST":
            form = await body.read(request.headers.get("content-length"), _MAX_FORM_BYTES)
            visit.form = await parse_flat_form(form)
        if self.public:
            visit.outage = Outage(database=state_of_database(visit.services.database.fault))
        else:
            if (caller := await _signed_in(visit)) is None:
                note_agent_at_page(visit.services, request, self.path)
                return await self._send_to_sign_in(visit)
            if caller.has_expired(visit.now):
                held = None if self.path == "/sign-out" else self._held_form(visit)
                problem = "That key has expired. Sign in with another."
                return await ask_to_sign_in(visit, place_to_return_to(request), held, problem, 401)
            visit.caller = caller
            if self.method == "GET":
                visit.query = visit.services.keys.with_app_as_named(caller.reach, visit.query)
            if not isinstance(caller, SignedOn):
                visit.services.setup_status.key_used(caller.key_id)
            self._require_role(visit)
        if self.method != "POST":
            self._require_stores(visit)
            return await self.handler(visit)
        if not _is_own_form(visit):
            return await self._refuse_expired_form(visit)
        self._require_stores(visit)
        # Forms that a viewer may send, such as a preview, are safe to repeat.
        if access_to(self.method, self.path) in ("public", "viewer"):
            return await self.handler(visit)
        if not visit.form.get(FORM_ID):
            return await self._act(visit)
        act = partial(self._act, visit)
        return await act_once(visit.services, visit.secret, address_of(request), visit.form, act)

    async def _send_to_sign_in(self, visit: Visit) -> Response:
        back, had_signed_on = place_to_return_to(visit.request), is_person_token(visit.secret)
        if self.path != "/sign-out" and (held := self._held_form(visit)):
            return await ask_to_sign_in(visit, back, held)
        response = redirect(
            "/sign-in", next=back, renew="yes" if had_signed_on and self.method == "GET" else None
        )
        if self.path == "/sign-out" and had_signed_on:  # or the next page would renew the login
            delete_cookie(response, LOGIN_COOKIE)
        return response

    async def _act(self, visit: Visit) -> Response:
        visit.has_acted = True
        for _ in range(_ATTEMPTS):
            try:
                return await self.handler(visit)
            except StaleError:  # someone wrote between its read and its write, so it reads again
                await visit.services.keys.poll()
        raise ApiError(409, "stale", "Others are changing this right now. Go back, and send the form again.")

    def _require_stores(self, visit: Visit) -> None:
        """Fail fast if a required store is down, so that nothing is half changed."""
        outage = visit.outage
        is_change = self.method == "POST" and not self.path.endswith("/preview")
        if self.needs_database and (outage.database == "down" or (outage.database != "ok" and is_change)):
            raise ApiError(503, "database_unavailable", "", _RETRY)
        if self.needs_state_store and outage.state_is_down:
            raise ApiError(503, "store_unavailable", "", _RETRY)

    def _require_role(self, visit: Visit) -> None:
        access = access_to(self.method, self.path)
        if (error := refusal(visit.caller, access)) is not None:
            outcome = "Nothing was changed. " if self.method == "POST" else ""
            why = error.detail.replace("`", "")
            if isinstance(visit.caller, SignedOn):
                why = f"Your groups give you the role {visit.caller.role}, and this needs an {least_role(access)}."
            raise ApiError(403, error.code, outcome + why)

    def _held_form(self, visit: Visit) -> HeldForm | None:
        """Never hold a cross-site form, or its values would be offered to the visitor as their own."""
        if not is_from_here(visit.request, visit.services.settings.public_url):
            return None
        if self.public:
            return HeldForm.carried_by(visit.form)
        return HeldForm.of(self.path, address_of(visit.request), visit.form)

    async def _refuse_expired_form(self, visit: Visit) -> Response:
        if (held := self._held_form(visit)) is None:
            detail = "Nothing was changed. Go back, reload the page and send it again, with cookies allowed."
            raise ApiError(403, "csrf", detail)
        if self.public:
            problem = "Enter the key again, with cookies allowed."
            return await ask_to_sign_in(visit, visit.next_address, held, problem)
        return await ask_to_resend(visit, held, place_to_return_to(visit.request), 403, _TITLES["csrf"])


async def explain_wrong_address(
    request: Request, services: Services, logins: Logins, failure: ApiError
) -> Response:
    """It needs no login: a redirect to the sign-in would pass for success with a program that follows it."""
    visit = Visit(request, services, logins)
    visit.secret = read_cookie(request, LOGIN_COOKIE)
    with contextlib.suppress(DatabaseUnavailableError):
        if (caller := await _signed_in(visit)) and not caller.has_expired(visit.now):
            visit.caller = caller
    title = _TITLES.get(failure.code, "Nothing was changed")
    response = await visit.page(
        "error", failure.status, title=title, text=failure.detail, code=failure.status
    )
    response.headers.update(failure.headers | _HEADERS)
    return response


async def _signed_in(visit: Visit) -> Caller | None:
    """Return the signed-in caller, and record in `visit.outage` which stores are down."""
    services = visit.services
    if not visit.secret:
        return None
    state, (holder, fault), _ = await asyncio.gather(
        state_health(services.state), _look_up_login(visit), check_database(services)
    )
    visit.outage = Outage(not state.works, state_of_database(fault or services.database.fault))
    if holder is None:
        if fault is not None:
            raise fault
        return None
    if visit.outage.database != "down":
        await services.keys.poll()  # another server may have revoked the key a moment ago
    if isinstance(holder, Person):
        return SignedOn.of(holder, services.settings.oidc_account)
    return services.keys.caller(holder)


async def _look_up_login(visit: Visit) -> tuple[str | Person | None, DatabaseUnavailableError | None]:
    """Return the login's key id or person, and the database fault if that came from this server's cache."""
    fault = visit.services.database.fault
    if state_of_database(fault) != "down":
        try:
            return await visit.logins.look_up(visit.secret), None
        except DatabaseUnavailableError as error:
            fault = error
    return visit.logins.recall(visit.secret), fault


def _is_own_form(visit: Visit) -> bool:
    from_here = visit.request.headers.get("sec-fetch-site", "none") in ("same-origin", "none")
    sent = visit.form.get("csrf", "").encode()
    return from_here and bool(visit.secret) and hmac.compare_digest(sent, visit.csrf_token.encode())
