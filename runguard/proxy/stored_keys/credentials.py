"""Puts a stored key where its provider expects it, and leaves out whatever could steer it elsewhere."""

import re
from urllib.parse import unquote_plus, urlsplit

from runguard.common.forwarding import RawHeaders
from runguard.proxy.formats import PROVIDERS
from runguard.proxy.formats.providers import Provider

_KEY_HEADERS = {header for provider in PROVIDERS.values() for header in provider.key_headers}
_KEY_PARAMETERS = {provider.key_parameter for provider in PROVIDERS.values()}
# Others may choose the project that pays, override the method, or tell a gateway to call another host.
_PASSED = re.compile(
    rb"accept|content-type|user-agent|idempotency-key|traceparent|tracestate|http-referer"
    rb"|x-title|x-app|x-(?:client-)?request-id|anthropic-(?:version|beta)|openai-beta|api-revision"
    rb"|x-goog-api-client|x-server-timeout|x-stainless-.+|x-vertex-ai-llm-.+"
)
_METHOD_OVERRIDES = ("$httpmethod", "$httpheaders", "_method")
_AZURE_HOSTS = (".azure.com", ".azure.us", ".azure.cn", ".azure-api.net", ".api.cognitive.microsoft.com")


def brings_key(headers: RawHeaders, query: str) -> bool:
    """Whether a provider's key is left once RunGuard's has been taken out."""
    return any(
        name in _KEY_HEADERS and value.strip().lower() not in (b"", b"bearer") for name, value in headers
    ) or any(name in _KEY_PARAMETERS and value for name, value, _ in _fields(query))


def key_header(
    key: str, dialect: Provider, root: str, url: str, sent: set[bytes], is_named: bool
) -> tuple[bytes, bytes]:
    """`sent` has the names of the client's headers, which show where its SDK would have put the key."""
    bearer = b"authorization", f"Bearer {key}".encode()
    if root.endswith("/openai") or key.startswith("ya29."):  # Google's OpenAI routes, and its access tokens
        return bearer
    if dialect.name == "gemini":
        return b"x-goog-api-key", key.encode()
    if dialect.name == "anthropic":
        # A named upstream may be a gateway that speaks Anthropic's format, and takes only a token.
        is_token = is_named and b"authorization" in sent and not key.startswith("sk-ant-")
        return bearer if is_token else (b"x-api-key", key.encode())
    is_azure = root == "openai" or b"api-key" in sent or (urlsplit(url).hostname or "").endswith(_AZURE_HOSTS)
    return (b"api-key", key.encode()) if is_azure else bearer


def passed_headers(headers: RawHeaders) -> RawHeaders:
    return [header for header in headers if _PASSED.fullmatch(header[0])]


def passed_query(query: str) -> str:
    return "&".join(
        field
        for name, _, field in _fields(query)
        if name not in _KEY_PARAMETERS and name.lower() not in _METHOD_OVERRIDES
    )


def _fields(query: str) -> list[tuple[str, str, str]]:
    """Each one's name and value, and the whole of it as it was sent."""
    fields = (field.partition("=") for field in query.split("&") if field)
    return [(unquote_plus(field[0]), field[2], "".join(field)) for field in fields]
