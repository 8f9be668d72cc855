"""What a path of the model proxy names: an upstream, a provider, a format and a model."""

import re
from dataclasses import dataclass
from difflib import get_close_matches
from urllib.parse import quote, unquote, urlsplit

from runguard.proxy.formats import FORMATS, PROVIDERS, vertex
from runguard.proxy.formats.base import Format, Route
from runguard.proxy.formats.providers import Provider
from runguard.proxy.intended_provider import Credentials, intended_provider
from runguard.web.errors import ApiError
from runguard.web.wrong_routes import MISPLACED_SPANS

_NAMED = "to"
_GOOGLE = PROVIDERS["gemini"]
_OWNERS = {root: provider for provider in PROVIDERS.values() for root in provider.roots}
_ROOTS = {"v1", *_OWNERS}
_AMBIGUOUS = re.compile(r"(?:^|/)\.+(?:/|$)|[\\;?#%\x00-\x20\x7f]")
_GUARDED = {shape.route: f"/v1/{shape.route}" for shape in FORMATS.values()} | {"guard": "/api/guard"}
_UNESCAPED = "/:@,+="
_NAME_IT = "add the provider to the policy's upstreams, and give this client the base URL /to/NAME"

PREFIXES = tuple(sorted({f"/{root.partition('/')[0]}/" for root in (*_ROOTS, _NAMED)}))


@dataclass(slots=True)
class ProxyPath:
    upstream: str | None  # the NAME of /to/NAME
    root: str  # such as `v1` or `openai`
    provider: Provider | None  # whose upstream it goes to, unless it names one; None if that is in doubt
    route: str  # below the root and any deployment
    model: str  # if the path names one
    shape: Format | None  # None if it carries no conversation
    conversation: Route | None  # what the path says of it
    _below_root: str  # encoded
    _whole_route: str  # below the root, in lower case
    _credentials: Credentials

    @property
    def dialect(self) -> Provider:
        """Whose errors the client understands."""
        return self.shape.provider if self.shape else self.provider or self._credentials.sender

    @property
    def key_dialect(self) -> Provider:
        """Whose header takes a stored key. On its own routes a provider keeps to its own, in any format."""
        provider = self.provider
        return provider if provider and provider.own_routes.fullmatch(self._whole_route) else self.dialect

    @property
    def whole_route(self) -> str:
        """Below the root, as the provider reads it."""
        return "/".join(filter(None, unquote(self._below_root).split("/")))

    def check_root(self) -> None:
        if self.upstream is None and self._whole_route.endswith("v1/traces"):
            raise ApiError(404, "not_found", MISPLACED_SPANS)
        if self.route.lower().startswith(("api/", *(f"{root}/" for root in _ROOTS))):
            detail = "This path has one /v1 too many. Take /v1 off the end of this client's base URL."
            if self.upstream is not None:
                detail = (
                    "An upstream is reached by the routes of OpenAI, Anthropic or Gemini, and this is none."
                )
            raise ApiError(404, "not_found", detail)

    def no_provider(self, method: str) -> ApiError:
        detail = f"RunGuard cannot tell which provider this route is for. To relay it, {_NAME_IT}."
        if meant := self.near_miss(method):
            detail += f" Did you mean POST {meant}?"
        return ApiError(404, "not_found", detail)

    def check_meant_for(self, url: str) -> None:
        """A provider's own host gets nothing that is plainly another's. Any other may be a gateway to all."""
        if (host := _provider_at(url)) is None:
            return
        if lack := host.lacks(self._whole_route):
            raise ApiError(404, "not_found", f"{lack}, or {_NAME_IT}.")
        if others := self._credentials.issuers - {host.name}:
            detail = (
                f"This request has a key for {min(others)}, so RunGuard has not sent it to {host.name}. "
                f"Send the right key, or {_NAME_IT}."
            )
            raise ApiError(400, "wrong_provider", detail)

    def near_miss(self, method: str) -> str | None:
        """The guarded path that this unguarded one resembles."""
        close = get_close_matches(self.route[:64].lower(), _GUARDED, 1, 0.8) if method == "POST" else []
        return _GUARDED[close[0]] if close else None

    def target(self) -> str:
        """The encoded path below the root. It must mean the same to every server on its way."""
        if not self.route or _AMBIGUOUS.search(unquote(self._below_root)):
            detail = (
                "The path must name a route below /v1, with no dot segments, spaces or special characters."
            )
            raise ApiError(400, "invalid_path", detail)
        return self._below_root


def _provider_at(url: str) -> Provider | None:
    host = urlsplit(url).netloc.rpartition("@")[2].lower().removesuffix(":443")
    return next((one for one in PROVIDERS.values() if one.url.partition("://")[2] == host), None)


def read_path(method: str, raw_path: bytes, credentials: Credentials) -> ProxyPath:
    rest = quote(raw_path, safe="%" + _UNESCAPED)[1:]
    upstream = None
    if rest.startswith(f"{_NAMED}/"):
        upstream, _, rest = rest.removeprefix(f"{_NAMED}/").partition("/")
        rest = rest.lstrip("/")
    # An OpenAI client whose base URL is /to/NAME sends no version.
    root = max((root for root in _ROOTS if rest.startswith(f"{root}/")), key=len, default="")
    rest = rest.removeprefix(f"{root}/") if root else rest
    # Providers forgive a stray slash or capital, so those must not lead around the guard.
    tidy = "/".join(filter(None, unquote(rest).split("/")))
    owner = _OWNERS.get(root)
    whole = tidy.lower()
    provider = owner or intended_provider(whole, credentials)
    before, route, model = (provider or credentials.sender).split_model(root, tidy)
    root = root or "v1"
    if method == "POST" and (matched := vertex.match(tidy)):
        owner, before = _GOOGLE, ""
    elif method != "POST" or not (matched := _match(route)):
        return ProxyPath(upstream, root, provider, route, model, None, None, rest, whole, credentials)
    shape, found = matched
    provider, model = owner or shape.provider, found.model or model
    target = quote(before + found.path, safe=_UNESCAPED)
    return ProxyPath(upstream, root, provider, route, model, shape, found, target, whole, credentials)


def _match(route: str) -> tuple[Format, Route] | None:
    return next(((shape, found) for shape in FORMATS.values() if (found := shape.match(route))), None)
