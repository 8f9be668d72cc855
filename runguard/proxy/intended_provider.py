"""Which provider a request is meant for, by its route and its credentials."""

import re
from urllib.parse import parse_qsl

from runguard.common.forwarding import RawHeaders
from runguard.proxy.formats import PROVIDERS
from runguard.proxy.formats.providers import Provider

_OPENAI = PROVIDERS["openai"]
_ISSUERS = {
    **{prefix: provider.name for provider in PROVIDERS.values() for prefix in provider.key_prefixes},
    "gsk_": "groq",
    "sk-or-": "openrouter",
    "xai-": "xai",
    "pplx-": "perplexity",
    "csk-": "cerebras",
    "fw_": "fireworks",
    "tgp_v1_": "together",
    "nvapi-": "nvidia",
    "hf_": "huggingface",
    "r8_": "replicate",
    "vck_": "vercel",
    "dapi": "databricks",
    "ghp_": "github",
    "gho_": "github",
    "ghu_": "github",
    "ghs_": "github",
    "github_pat_": "github",
    "ABSK": "bedrock",
    "bedrock-api-key-": "bedrock",
    "AWS4-HMAC-SHA256 ": "bedrock",
}
_ISSUED = re.compile(rf"\s*(?:(?i:bearer|token)\s+)?({'|'.join(map(re.escape, _ISSUERS))})")
_KEY_HEADERS = {header for provider in PROVIDERS.values() for header in provider.key_headers}
_KEY_PARAMETERS = {provider.key_parameter for provider in PROVIDERS.values()}
_TELLING_HEADERS = [
    (provider, {*provider.own_headers, *provider.key_headers} - {*_OPENAI.key_headers})
    for provider in PROVIDERS.values()
]
# OpenTelemetry's exporters post here, with whatever key the program has.
_TELEMETRY = re.compile(r"(?:traces|metrics|logs|profiles)(?:/.+)?")


class Credentials:
    """What a request's headers and query tell of its provider. It keeps no key."""

    __slots__ = ("is_sender_certain", "issuers", "sender")

    def __init__(self, headers: RawHeaders, query: str) -> None:
        names = {name for name, _ in headers}
        parameters = [field for field in parse_qsl(query) if field[0] in _KEY_PARAMETERS] if query else []
        keys = [value.decode("latin-1") for name, value in headers if name in _KEY_HEADERS]
        keys += [value for _, value in parameters]
        self.issuers = {_ISSUERS[found[1]] for found in map(_ISSUED.match, keys) if found}
        # Whose kind of client it is. Most are OpenAI's kind, whomever they call.
        self.sender = next(
            (
                provider
                for provider, telling in _TELLING_HEADERS
                if telling & names or any(name == provider.key_parameter for name, _ in parameters)
            ),
            _OPENAI,
        )
        self.is_sender_certain = not names.isdisjoint(self.sender.own_headers)


def intended_provider(route: str, credentials: Credentials) -> Provider | None:
    """For a route below /v1, in lower case. None if it is in doubt."""
    for provider in PROVIDERS.values():
        if provider.own_routes.fullmatch(route):
            return provider
    sender, issuers = credentials.sender, credentials.issuers
    if sender.routes.fullmatch(route):
        return sender
    if _TELEMETRY.fullmatch(route):
        return None
    named = issuers | {sender.name} if credentials.is_sender_certain else issuers
    return PROVIDERS.get(min(named)) if len(named) == 1 else None
