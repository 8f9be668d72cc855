"""The way to the provider: its URL, and one request to it."""

import re
from dataclasses import dataclass, field
from functools import lru_cache

import aiohttp
from yarl import URL

from runguard.common.egress import PRIVATE_ADDRESS_MESSAGE, Egress, ProxyError, refused_as_private
from runguard.common.forwarding import RawHeaders, sent_headers, with_query
from runguard.policy import Policy
from runguard.proxy.formats.base import name_of
from runguard.proxy.formats.providers import Provider
from runguard.settings import Settings

_HAS_VERSION = re.compile(r"/v\d\w*(?:/openai|/projects/[^/]+/locations/[^/]+/endpoints/[^/]+)?$")
_AZURE_ROOT = re.compile(r"(?:/openai)?(?:/v1)?$")
# A model may think for a long time. A client that gives up disconnects, and that ends the wait.
_TIMEOUT = aiohttp.ClientTimeout(total=None, connect=15)
_NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, ValueError)


class UpstreamError(Exception):
    """The provider gave no usable answer. The message is for the caller, and holds no URL or header."""

    def __init__(self, message: str, is_permanent: bool = False, was_sent: bool = False) -> None:
        super().__init__(message)
        self.is_permanent = is_permanent
        self.was_sent = was_sent  # so the provider may have worked on the request


@dataclass(slots=True)
class Upstream:
    """One request's destination."""

    session: aiohttp.ClientSession
    setting: str  # where its URL comes from
    method: str
    url: URL = field(repr=False)  # its query may hold the provider's key
    headers: list[tuple[str, str]] = field(repr=False)
    is_free: bool = False
    served_model: str = ""  # Azure names it in a header, since the body may name only the deployment

    @property
    def address(self) -> str:
        """The URL without what may be secret."""
        return str(self.url.with_user(None)).partition("?")[0]

    async def send(self, body: bytes) -> aiohttp.ClientResponse:
        try:
            response = await self.session.request(
                self.method,
                self.url,
                headers=self.headers,
                data=body or None,
                allow_redirects=False,
                timeout=_TIMEOUT,
            )
        except ProxyError as error:
            raise UpstreamError(f"RunGuard did not reach the provider. {error.problem}") from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            if refused_as_private(error):
                raise UpstreamError(f"Change {self.setting}: {PRIVATE_ADDRESS_MESSAGE}.", True) from None
            raise UpstreamError(
                f"RunGuard got no answer from the provider ({type(error).__name__}). If this lasts, check "
                f"{self.setting}.",
                was_sent=not isinstance(error, _NEVER_SENT),
            ) from None
        if 300 <= response.status < 400 and "location" in response.headers:
            response.close()  # a client would follow it, and take its RunGuard key along
            raise UpstreamError(
                f"The provider answered with a redirect. Put its final URL in {self.setting}.", True
            )
        self.served_model = name_of(response.headers.get("x-ms-served-model", "").strip())
        return response


@dataclass(slots=True)
class Destination:
    """A provider's base URL."""

    url: str = field(repr=False)
    setting: str  # where it comes from
    is_trusted: bool  # the operator has set it
    is_free: bool = False


def destination_for(
    settings: Settings, policy: Policy, provider: Provider, name: str | None
) -> Destination | None:
    """The upstream with that name, or else the provider's. The app's own comes before the server's."""
    if name is None:
        setting = f"{provider.name}_upstream"
        if own := getattr(policy.general, setting, None):
            return Destination(own, f"the policy's {setting}", False)
        return Destination(getattr(settings, setting, provider.url), f"RUNGUARD_{setting.upper()}", True)
    if named := policy.general.upstreams.get(name):
        return Destination(named.url, f"the policy's upstreams.{name}.url", False, named.free)
    if shared := settings.upstreams.get(name):
        return Destination(shared.url, f"the url of {name} in RUNGUARD_UPSTREAMS", True, shared.free)
    return None


def upstream_for(
    egress: Egress, destination: Destination, method: str, root: str, target: str, headers: RawHeaders
) -> Upstream:
    """`target` is the encoded path below the root, such as `v1`, with its query."""
    base, _, own_query = destination.url.partition("?")
    path, _, query = target.partition("?")
    return Upstream(
        egress.session(trusted=destination.is_trusted),
        destination.setting,
        method,
        URL(with_query(f"{_root_url(base, root)}/{path}", own_query, query), encoded=True),
        sent_headers(headers),
        destination.is_free,
    )


@lru_cache(maxsize=256)
def _root_url(base: str, root: str) -> str:
    """A base URL's own version stands in for `v1`. Any other root is the client's choice, and replaces it."""
    url = URL(base)
    origin = str(url.with_path("")).rstrip("/")
    path = url.raw_path.rstrip("/")
    if root == "v1" and _HAS_VERSION.search(path):
        return origin + path
    own_root = _AZURE_ROOT if root.startswith("openai") else _HAS_VERSION
    return f"{origin}{own_root.sub('', path)}/{root}"
