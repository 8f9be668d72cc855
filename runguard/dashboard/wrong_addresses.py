"""Answers a person's request that no route takes: with a page, never with the API's JSON."""

from collections.abc import Iterable
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import compile_path

from runguard.dashboard.frame.addresses import local
from runguard.dashboard.frame.cookies import LOGIN_COOKIE, read_cookie
from runguard.dashboard.frame.logins import Logins
from runguard.dashboard.frame.page import Page, explain_wrong_address
from runguard.dashboard.frame.visit import redirect
from runguard.services import Services
from runguard.web.auth import take_key
from runguard.web.errors import ApiError, not_found


class WrongAddresses:
    def __init__(
        self, services: Services, logins: Logins, pages: Iterable[Page], api_paths: Iterable[str]
    ) -> None:
        self._services = services
        self._logins = logins
        self._patterns = [(page, compile_path(page.path)[0]) for page in pages]
        self._api_sections = {_section(path) for path in api_paths}
        self._sections = {_section(page.path) for page, _ in self._patterns}

    def is_from_person(self, request: Request) -> bool:
        """Some agents' clients ask for HTML too, but they send a key."""
        section = _section(request.scope["path"])
        key, _, _ = take_key(request.scope["headers"], request.scope["query_string"])
        if key or section in self._api_sections:
            return False
        return (
            request.headers.get("accept", "").startswith("text/html")
            or bool(read_cookie(request, LOGIN_COOKIE))
            or (request.method == "GET" and section in self._sections)
        )

    async def answer(self, request: Request, error: HTTPException) -> Response:
        if error.status_code == 404:
            failure = not_found("There is no page at this address.")
        elif request.method in ("GET", "HEAD"):
            return redirect(self._page_of_form(request))
        else:
            detail = "This address takes no form. Open the page again, and send the form from there."
            failure = ApiError(405, "method_not_allowed", detail, dict(error.headers or {}))
        return await explain_wrong_address(request, self._services, self._logins, failure)

    def _page_of_form(self, request: Request) -> str:
        """A form's address lies below its page's, and has the same query, unless it says where to return."""
        if back := local(request.query_params.get("next", "")):
            return back
        path = request.scope["path"].rpartition("/")[0]
        while path and not any(page.method == "GET" and known.match(path) for page, known in self._patterns):
            path = path.rpartition("/")[0]
        query = request.scope["query_string"].decode("latin-1")
        return local(f"{quote(path) or '/'}?{query}".removesuffix("?")) or "/"


def _section(path: str) -> str:
    return path.removeprefix("/").partition("/")[0]
