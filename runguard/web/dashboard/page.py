"""One request for a page: who is asking, what they sent, and the answer's protective headers."""

import hashlib
import hmac
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from runguard.accounts.key_cache import App, Caller
from runguard.runtime.services import Services
from runguard.store.audit import Actor
from runguard.store.logins import key_of_login
from runguard.store.state.base import StoreBusyError, StoreUnavailableError
from runguard.web.body import read_body
from runguard.web.dashboard.rendering import link, render
from runguard.web.errors import ApiError, as_api_error, not_found
from runguard.web.permissions import access_to, permits

LOGIN_COOKIE = "runguard_login"
SIGN_IN_COOKIE = "runguard_sign_in"  # ties the sign-in form to the browser that asked for it
_MAX_FORM_BYTES = 1 << 20
# Browsers read "//host" and "/\host" as another site, and drop tabs and line breaks first.
_LOCAL_PATH = re.compile(r"/(?!/)[!-\[\]-~]*")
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
_TITLES = {403: "That form has expired", 404: "Nothing here"}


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
        wanted = self.query.get("next", "")
        return wanted if _LOCAL_PATH.fullmatch(wanted) else None

    @property
    def server_url(self) -> str:
        """This server as others reach it. Unless it was set, `public_url` is only where it listens."""
        public = self.services.settings.public_url
        if public and urlsplit(public).hostname not in ("127.0.0.1", "::1"):
            return public.rstrip("/")
        forwarded = self.request.headers.get("x-forwarded-proto", "")
        return f"{'https' if forwarded.startswith('https') else self.request.url.scheme}://{self.request.url.netloc}"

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
        here = {name: value for name, value in self.query.items() if name != "done"}
        context.setdefault("address", f"{self.request.url.path}?{urlencode(here)}".removesuffix("?"))
        context |= {
            "account": caller.account if caller else None,
            "stops": self.services.controls.stopped(caller.account_id) if caller else [],
            "me": caller,
            "may": self.may,
            "csrf_token": self.csrf_token,
            "now": self.now,
            "query": self.query,
            "form": self.form,
        }
        # In a thread, so that a long timeline does not hold up the decisions on this event loop.
        return HTMLResponse(await run_in_threadpool(render, f"{template}.html", context), status)


def redirect(path: str, **query: Any) -> Response:
    return RedirectResponse(link(path, **query), 303)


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
            title = _TITLES.get(failure.status, "That did not work")
            if failure.code == "role_required":
                title = "Your role cannot do that"
            title, text = _TROUBLES.get(failure.code, (title, failure.detail))
            response = await visit.page("error", failure.status, title=title, text=text, code=failure.status)
            response.headers.update(failure.headers)
        response.headers.update(_HEADERS)
        return response

    async def _answer(self, visit: Visit) -> Response:
        request = visit.request
        visit.secret = request.cookies.get(SIGN_IN_COOKIE if self.public else LOGIN_COOKIE, "")
        if not self.public:
            if (caller := await _signed_in(visit)) is None:
                return redirect("/sign-in", next=_place_to_return_to(request))
            visit.caller = caller
            if not visit.may(self.path, self.method):
                needed = access_to(self.method, self.path)
                detail = (
                    f"Nothing was changed. Your key's role is {caller.role}, and this needs an {needed} key."
                )
                raise ApiError(403, "role_required", detail)
        if self.method == "POST":
            body = await read_body(request.receive, request.headers.get("content-length"), _MAX_FORM_BYTES)
            visit.form = dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))
            if not _is_own_form(visit):
                detail = (
                    "Nothing was changed. Go back, reload the page and send it again, with cookies allowed."
                )
                raise ApiError(403, "csrf", detail)
        return await self.handler(visit)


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


def _place_to_return_to(request: Request) -> str | None:
    url = urlsplit(request.headers.get("referer", "") if request.method == "POST" else str(request.url))
    place = f"{url.path}?{url.query}" if url.query else url.path
    return None if place == "/" else place
