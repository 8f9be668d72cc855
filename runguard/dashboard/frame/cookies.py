"""The dashboard's cookies. Each RunGuard on a host has its own, by its path prefix."""

from starlette.requests import Request
from starlette.responses import Response

from runguard.web.prefix import ROOT
from runguard.wire import digest

LOGIN_COOKIE = "runguard_login"
SIGN_IN_COOKIE = "runguard_sign_in"  # ties the sign-in form to the browser that asked for it


def read_cookie(request: Request, name: str) -> str:
    return request.cookies.get(_own(name), "")


def set_cookie(
    response: Response, name: str, value: str, seconds: int | None = None, secure: bool = False
) -> None:
    # SameSite stays Lax, so that a link in an alert opens signed in.
    response.set_cookie(_own(name), value, seconds, path=ROOT.get() or "/", httponly=True, secure=secure)


def delete_cookie(response: Response, name: str) -> None:
    response.delete_cookie(_own(name), path=ROOT.get() or "/", httponly=True)


def _own(name: str) -> str:
    # The path alone would not do: the cookie of a RunGuard at "/" is also sent to one at "/staging".
    return f"{name}_{digest(root) >> 32:x}" if (root := ROOT.get()) else name
