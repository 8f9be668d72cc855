"""One request for a page: who is asking, what they sent, and the kinds of answer."""

import hashlib
import hmac
import re
import secrets
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import unquote_plus, urlencode, urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from runguard.accounts.audit import Actor
from runguard.accounts.key_cache import App, Caller
from runguard.dashboard.frame.addresses import local
from runguard.dashboard.frame.cookies import SIGN_IN_COOKIE, read_cookie, set_cookie
from runguard.dashboard.frame.edits import Edit, read_seen, write_seen
from runguard.dashboard.frame.held_form import HeldForm
from runguard.dashboard.frame.logins import Logins
from runguard.dashboard.frame.outage import Outage
from runguard.dashboard.rendering import link, render
from runguard.history.known_names import known_name
from runguard.services import Services
from runguard.web.errors import not_found
from runguard.web.lenient import with_ids_as_stored
from runguard.web.permissions import access_to, refusal
from runguard.web.prefix import ROOT


class Visit:
    """One request for a dashboard page, with the signed-in account and its apps."""

    caller: Caller  # not set on a public page

    def __init__(self, request: Request, services: Services, logins: Logins) -> None:
        self.request = request
        self.logins = logins
        self.outage = Outage()
        self.has_acted = False  # whether a form may have changed something
        self.services = services
        self.now = services.clock()
        self.path: dict[str, str] = request.path_params
        given = with_ids_as_stored(request.query_params)
        self.query = {name: text for name, value in given.items() if (text := value.strip())}
        self.form: dict[str, str] = {}
        self._edit: Edit | None = None
        self.secret = ""  # the cookie from which the forms' CSRF token is derived

    @property
    def csrf_token(self) -> str:
        return hmac.new(self.secret.encode(), b"csrf", hashlib.sha256).hexdigest()

    @property
    def actor(self) -> Actor:
        return self.caller.acting_at(self.now)

    def may(self, path: str, method: str = "POST") -> bool:
        """Whether the visitor's key may use the route with this pattern."""
        return hasattr(self, "caller") and refusal(self.caller, access_to(method, path)) is None

    @property
    def apps(self) -> list[App]:
        return self.services.keys.apps(self.caller.reach)

    def app(self, app_id: str | None = None) -> App:
        """One of the visitor's apps; by default, the one in the path."""
        app = self.services.keys.app(self.caller.reach, app_id or self.path.get("app_id", ""))
        if app is None:
            raise not_found("This account has no such app.")
        return app

    @property
    def next_address(self) -> str | None:
        """Where a form asks to return to, if that is on this server."""
        return local(self.query.get("next", ""))

    @property
    def server_url(self) -> str:
        """This server's external URL. A loopback `public_url` is only the default, so use the request's host."""
        public = urlsplit(self.services.settings.public_url or "")
        if public.hostname not in (None, "127.0.0.1", "::1"):
            return f"{public.scheme}://{public.netloc}{ROOT.get()}"
        is_https = self.request.headers.get("x-forwarded-proto", "").startswith("https")
        return f"{'https' if is_https else self.request.url.scheme}://{self.request.url.netloc}{ROOT.get()}"

    def edit(self, stored: Mapping[str, str], fields: Iterable[str] = ()) -> Edit:
        """What the form's `fields` make of `stored`. If that is stale, save nothing: the next page says why."""
        self._edit = Edit(read_seen(self.form), stored, {name: self.form.get(name, "") for name in fields})
        return self._edit

    async def catch_up(self) -> None:
        if self.outage.database == "ok":
            await self.services.history.catch_up(self.caller.reach.account_id)

    async def known_name(self, field: str, typed: str) -> str:
        """A customer, a session or a model that may have been typed in another letter case."""
        await self.catch_up()
        uids = [app.uid for app in self.apps if self.query.get("app_id") in (None, app.app_id)]
        return await self.services.database.read(known_name, uids, field, typed)

    async def respell_filters(self, *fields: str) -> None:
        self.query |= {
            name: await self.known_name(name, self.query[name]) for name in fields if name in self.query
        }

    async def page(self, template: str, status: int = 200, /, **context: Any) -> Response:
        caller = getattr(self, "caller", None)
        here = {name: value for name, value in self.query.items() if name not in ("done", "repeated")}
        context.setdefault("address", f"{self.request.url.path}?{urlencode(here)}".removesuffix("?"))
        context |= {
            "has_redis": self.services.state.redis is not None,
            "account": caller.account if caller else None,
            "stops": self.services.controls.stopped(self.apps) if caller else [],
            "me": caller,
            "outage": self.outage,
            "own_apps": self.apps if caller else [],
            "app_in_view": self._app_in_view(context) if caller else None,
            "may": self.may,
            "csrf_token": self.csrf_token,
            "now": self.now,
            "query": self.query,
            "form": self.form,
            "answers_form": self.request.method == "POST",
            "edit": self._edit,
            "write_seen": write_seen,
        }
        if self._edit and self._edit.is_stale:
            status = 409
        # In a thread, so that a long timeline does not hold up the decisions on this event loop.
        return HTMLResponse(await run_in_threadpool(render, f"{template}.html", context), status)

    def _app_in_view(self, context: dict[str, Any]) -> App | None:
        if isinstance(app := context.get("app"), App):
            return app
        about = [context.get("trip"), context.get("session"), self.path, self.query]
        app_id = next(
            (each["app_id"] for each in about if isinstance(each, Mapping) and "app_id" in each), ""
        )
        return self.services.keys.app(self.caller.reach, app_id)


def redirect(path: str, **query: Any) -> Response:
    return RedirectResponse(link(path, **query), 303)


async def ask_to_sign_in(
    visit: Visit,
    then_to: str | None,
    held: HeldForm | None,
    problem: str | None = None,
    status: int = 403,
    sign_on_problem: str | None = None,
) -> Response:
    visit.secret = read_cookie(visit.request, SIGN_IN_COOKIE) or secrets.token_urlsafe(32)
    status = status if problem or sign_on_problem or held else 200
    response = await visit.page(
        "sign_in",
        status,
        next=then_to,
        held=held,
        problem=problem,
        has_sign_on=visit.logins.provider is not None,
        sign_on_problem=sign_on_problem,
    )
    set_cookie(response, SIGN_IN_COOKIE, visit.secret)
    return response


async def ask_to_resend(
    visit: Visit,
    held: HeldForm,
    back: str | None,
    status: int = 200,
    title: str = "Your form is not sent yet",
    why: str | None = None,
) -> Response:
    """Ask the visitor to confirm a held form, since the account or the form's subject may have changed."""
    action = unquote_plus(re.sub(r"[?&]next=[^&]*", "", held.address))
    return await visit.page(
        "resend", status, title=title, why=why, held=held, action=action, back=back or "/"
    )


def attachment(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}
