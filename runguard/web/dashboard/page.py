"""One request for a page: who is asking, what they sent, and the answer's protective headers."""

import hashlib
import hmac
import re
import secrets
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, unquote_plus, urlencode, urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from runguard.accounts.key_cache import App, Caller
from runguard.runtime.services import Services
from runguard.store.audit import Actor
from runguard.store.logins import key_of_login
from runguard.store.state.base import StoreBusyError, StoreUnavailableError
from runguard.web.body import read_body
from runguard.web.dashboard.addresses import address_of, is_from_here, local, place_to_return_to
from runguard.web.dashboard.cookies import LOGIN_COOKIE, SIGN_IN_COOKIE, read_cookie, set_cookie
from runguard.web.dashboard.held_form import HeldForm
from runguard.web.dashboard.once import FORM_ID, act_once
from runguard.web.dashboard.rendering import link, render
from runguard.web.errors import ApiError, as_api_error, not_found
from runguard.web.permissions import access_to, permits
from runguard.web.prefix import ROOT

_MAX_FORM_BYTES = 1 << 20
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_TROUBLES = {
    "database_unavailable": (
        "The database is not answering",
        "The dashboard needs it. Your agents are still guarded, and new trips and spend are kept until it is back.",
    ),
    "store_unavailable": (
        "The session store is not answering",
        "Live sessions cannot be read or reset. Until it is back, each app's on_store_failure setting decides "
        "whether its agents carry on unguarded. The history and past spend can still be read.",
    ),
    "query_too_slow": (
        "That search took too long",
        "Use longer words, or narrow it to one app or a few days.",
    ),
}
_TITLES = {
    "csrf": "That form has expired",
    "role_required": "Your role cannot do that",
    "already_sent": "That form was sent already",
    "not_found": "Nothing here",
}


class Visit:
    """One request for a dashboard page, with the signed-in account and its apps."""

    caller: Caller  # not set on a public page

    def __init__(self, request: Request, services: Services) -> None:
        self.request = request
        self.services = services
        self.now = services.clock()
        self.path: dict[str, str] = request.path_params
        self.query = {name: value for name, value in request.query_params.items() if value}
        self.form: dict[str, str] = {}
        self.secret = ""  # the cookie from which the forms' CSRF token is derived

    @property
    def csrf_token(self) -> str:
        return hmac.new(self.secret.encode(), b"csrf", hashlib.sha256).hexdigest()

    @property
    def actor(self) -> Actor:
        return self.caller.acting_at(self.now)

    def may(self, path: str, method: str = "POST") -> bool:
        """Whether the visitor's role may use the route with this pattern."""
        return permits(self.caller.role, access_to(method, path))

    @property
    def apps(self) -> list[App]:
        return self.services.keys.apps(self.caller.account_id)

    def app(self, app_id: str | None = None) -> App:
        """One of the account's apps; by default, the one in the path."""
        app = self.services.keys.app(self.caller.account_id, app_id or self.path.get("app_id", ""))
        if app is None:
            raise not_found("This account has no such app.")
        return app

    @property
    def next_address(self) -> str | None:
        """Where a form asks to return to, if that is on this server."""
        return local(self.query.get("next", ""))

    @property
    def server_url(self) -> str:
        """This server as others reach it. Unless it was set, `public_url` is only where it listens."""
        public = urlsplit(self.services.settings.public_url or "")
        if public.hostname not in (None, "127.0.0.1", "::1"):
            return f"{public.scheme}://{public.netloc}{ROOT.get()}"
        is_https = self.request.headers.get("x-forwarded-proto", "").startswith("https")
        return f"{'https' if is_https else self.request.url.scheme}://{self.request.url.netloc}{ROOT.get()}"

    async def catch_up_on_spend(self) -> bool:
        """False if the state store is down, so that the database may lack the latest spend."""
        try:
            await self.services.state.ping()
        except StoreUnavailableError:
            return False
        except StoreBusyError:
            pass
        await self.services.spend_writer.catch_up()
        return True

    async def page(self, template: str, status: int = 200, /, **context: Any) -> Response:
        caller = getattr(self, "caller", None)
        here = {name: value for name, value in self.query.items() if name not in ("done", "repeated")}
        context.setdefault("address", f"{self.request.url.path}?{urlencode(here)}".removesuffix("?"))
        context |= {
            "account": caller.account if caller else None,
            "stops": self.services.controls.stopped(caller.account_id) if caller else [],
            "me": caller,
            "app_in_view": self._app_in_view(context) if caller else None,
            "may": self.may,
            "csrf_token": self.csrf_token,
            "now": self.now,
            "query": self.query,
            "form": self.form,
        }
        # In a thread, so that a long timeline does not hold up the decisions on this event loop.
        return HTMLResponse(await run_in_threadpool(render, f"{template}.html", context), status)

    def _app_in_view(self, context: dict[str, Any]) -> App | None:
        if isinstance(app := context.get("app"), App):
            return app
        about = [context.get("trip"), context.get("session"), self.path, self.query]
        app_id = next(
            (each["app_id"] for each in about if isinstance(each, Mapping) and "app_id" in each), ""
        )
        return self.services.keys.app(self.caller.account_id, app_id)


def redirect(path: str, **query: Any) -> Response:
    return RedirectResponse(link(path, **query), 303)


async def ask_to_sign_in(
    visit: Visit, then_to: str | None, held: HeldForm | None, problem: str | None = None
) -> Response:
    visit.secret = read_cookie(visit.request, SIGN_IN_COOKIE) or secrets.token_urlsafe(32)
    status = 403 if problem or held else 200
    response = await visit.page("sign_in", status, next=then_to, held=held, problem=problem)
    set_cookie(response, SIGN_IN_COOKIE, visit.secret)
    return response


async def ask_to_resend(
    visit: Visit,
    held: HeldForm,
    back: str | None,
    status: int = 200,
    title: str = "Your form is not sent yet",
) -> Response:
    """Only the person sends it again: the account, or what the form was about, may have changed since."""
    action = unquote_plus(re.sub(r"[?&]next=[^&]*", "", held.address))
    return await visit.page("resend", status, title=title, held=held, action=action, back=back or "/")


def attachment(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}


@dataclass(frozen=True)
class Page:
    method: str
    path: str
    handler: Callable[[Visit], Awaitable[Response]]

    @property
    def public(self) -> bool:
        return access_to(self.method, self.path) == "public"

    async def serve(self, request: Request, services: Services) -> Response:
        visit = Visit(request, services)
        try:
            response = await self._answer(visit)
        except Exception as error:
            failure = as_api_error(error)
            is_refused_form = self.method == "POST" and failure.status < 500
            title = _TITLES.get(
                failure.code, "Nothing was changed" if is_refused_form else "That did not work"
            )
            title, text = _TROUBLES.get(failure.code, (title, failure.detail))
            response = await visit.page("error", failure.status, title=title, text=text, code=failure.status)
            response.headers.update(failure.headers)
        response.headers.update(_HEADERS)
        return response

    async def _answer(self, visit: Visit) -> Response:
        request = visit.request
        visit.secret = read_cookie(request, SIGN_IN_COOKIE if self.public else LOGIN_COOKIE)
        if self.method == "POST":
            body = await read_body(request.receive, request.headers.get("content-length"), _MAX_FORM_BYTES)
            visit.form = dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))
        if not self.public:
            if (caller := await _signed_in(visit)) is None:
                if self.path != "/sign-out" and (held := self._held_form(visit)):
                    return await ask_to_sign_in(visit, place_to_return_to(request), held)
                return redirect("/sign-in", next=place_to_return_to(request))
            visit.caller = caller
            visit.services.setup_status.key_used(caller.key_id)
            self._require_role(visit)
        if self.method != "POST":
            return await self.handler(visit)
        if not _is_own_form(visit):
            return await self._refuse_expired_form(visit)
        # What a viewer may send, such as a preview, does no harm twice.
        if not visit.form.get(FORM_ID) or permits("viewer", access_to(self.method, self.path)):
            return await self.handler(visit)
        act = partial(self.handler, visit)
        return await act_once(visit.services, visit.secret, address_of(request), visit.form, act)

    def _require_role(self, visit: Visit) -> None:
        if not visit.may(self.path, self.method):
            needed = access_to(self.method, self.path)
            outcome = "Nothing was changed. " if self.method == "POST" else ""
            detail = f"{outcome}Your key's role is {visit.caller.role}, and this needs an {needed} key."
            raise ApiError(403, "role_required", detail)

    def _held_form(self, visit: Visit) -> HeldForm | None:
        """Another site's form is not held, or it could have its values offered to the visitor as their own."""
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


async def _signed_in(visit: Visit) -> Caller | None:
    services = visit.services
    key_id = await services.database.read(key_of_login, visit.secret, visit.now) if visit.secret else None
    if key_id is None:
        return None
    await services.keys.poll()  # another server may have revoked the key a moment ago
    return services.keys.caller(key_id)


def _is_own_form(visit: Visit) -> bool:
    from_here = visit.request.headers.get("sec-fetch-site", "none") in ("same-origin", "none")
    sent = visit.form.get("csrf", "").encode()
    return from_here and bool(visit.secret) and hmac.compare_digest(sent, visit.csrf_token.encode())
