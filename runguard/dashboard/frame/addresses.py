"""Where a request came from, and where a visitor may be sent. Paths here lack the path prefix."""

import re
from urllib.parse import urlsplit

from starlette.requests import Request

from runguard.web.prefix import ROOT, has_dot_segment

# Browsers read "//host" and "/\host" as another site, and drop tabs and line breaks first.
_LOCAL_PATH = re.compile(r"/(?!/)[!-\[\]-~]*")


def local(address: str) -> str | None:
    """The address, if it leads to one of our own pages."""
    is_local = _LOCAL_PATH.fullmatch(address) and not has_dot_segment(re.split("[?#]", address)[0])
    return address if is_local else None


def address_of(request: Request) -> str:
    path, query = request.scope["raw_path"], request.scope["query_string"]
    return str((b"%b?%b" % (path, query) if query else path).decode("latin-1"))


def place_to_return_to(request: Request) -> str | None:
    """The page that was asked for, or the one that a form was on. None stands for the Overview."""
    if request.method == "POST":
        referrer = re.sub(r"^https?://[^/]*", "", request.headers.get("referer", ""))
        place = local(referrer.removeprefix(ROOT.get())) if referrer.startswith(ROOT.get()) else None
    else:
        place = address_of(request)
    return None if place == "/" else place


def is_from_here(request: Request, public_url: str | None) -> bool:
    """Whether a form was sent from one of our pages, as far as the browser says."""
    headers = request.headers
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] in ("same-origin", "none")
    if "origin" not in headers:
        return True
    # Over plain http, browsers send only Origin.
    hosts = (headers.get("host"), headers.get("x-forwarded-host"), urlsplit(public_url or "").netloc)
    return headers["origin"].partition("://")[2] in filter(None, hosts)
