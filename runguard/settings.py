"""The server's settings, from the environment. See docs/reference/settings.md."""

import ipaddress
import json
import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

import platformdirs
from genai_prices.update_prices import DEFAULT_UPDATE_URL
from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, ValidationError, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from runguard.common.redis_url import read_redis_url
from runguard.common.roles import Role, read_group_roles
from runguard.policy import NamedUpstream, UpstreamName

DISCOVERY_PATH = "/.well-known/openid-configuration"
_NEEDED_TO_SIGN_ON = ("oidc_issuer", "oidc_client_id", "oidc_client_secret", "oidc_roles")


class SettingsError(Exception):
    """A setting is wrong. The message never holds its value, which may be a secret."""


def _url(example: str, *schemes: str) -> AfterValidator:
    def check(url: str) -> str:
        url = url.strip()
        try:
            parts = urlsplit(url)
            is_valid = parts.scheme in schemes and parts.port != 0
        except ValueError:
            is_valid = False
        # Only a database may be reached through a local socket, with no host.
        if not is_valid or not (parts.hostname or parts.scheme.startswith("postgres")):
            raise ValueError(f"it must be a URL such as {example}, with special characters percent-encoded")
        return url

    return AfterValidator(check)


def _check_redis_url(url: str) -> str:
    read_redis_url(url.strip())
    return url.strip()


_RedisUrl = Annotated[str, AfterValidator(_check_redis_url)]
_DatabaseUrl = Annotated[
    str, _url("postgresql://user:password@localhost/runguard", "postgres", "postgresql", "postgresql+psycopg")
]
_HttpUrl = Annotated[str, _url("https://example.com", "http", "https")]


class _SharedUpstream(NamedUpstream):
    url: _HttpUrl = Field(repr=False)  # unlike an app's, it may hold a password


def _from_json(value: Any) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError:
        raise ValueError(
            'it must be JSON such as {"local": {"url": "http://ollama:11434", "free": true}}'
        ) from None


def _blank_as_none(value: Any) -> Any:
    return value.strip() or None if isinstance(value, str) else value


def _check_issuer(url: str) -> str:
    parts = urlsplit(url)
    try:
        is_loopback = ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        is_loopback = parts.hostname == "localhost"
    if parts.scheme != "https" and not is_loopback:
        raise ValueError("it must start with https://, since the client secret is sent there")
    if parts.query or parts.fragment or parts.username is not None:
        raise ValueError("it must be the provider's issuer, which has no login, query or fragment")
    return parts.geturl().rstrip("/").removesuffix(DISCOVERY_PATH)


_Issuer = Annotated[_HttpUrl, AfterValidator(_check_issuer)]
_Trimmed = BeforeValidator(_blank_as_none)
_GroupRoles = Annotated[dict[str, Role], BeforeValidator(read_group_roles)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="RUNGUARD_", env_ignore_empty=True, frozen=True, validate_by_name=True
    )

    redis_url: _RedisUrl | None = Field(
        None,
        repr=False,
        description="The Redis, 7 or later, that holds live sessions in place of the database.",
    )
    database_url: _DatabaseUrl | None = Field(
        None, repr=False, description="The Postgres that takes the place of the SQLite files."
    )
    data_dir: Path = Field(
        default_factory=lambda: platformdirs.user_data_path("runguard", appauthor=False),
        description="The folder for the SQLite files, on Linux `~/.local/share/runguard` by default.",
    )
    public_url: _HttpUrl | None = Field(
        None, description="Where people reach the dashboard, and where alerts link to."
    )
    secret_key: Annotated[SecretStr, Field(min_length=32)] | None = Field(
        None, description="At least 32 characters that encrypt stored secrets, in place of a generated key."
    )
    allow_private_urls: bool = Field(
        False,
        description="Lets every account point its alerts, providers and MCP servers at private addresses.",
    )
    openai_upstream: _HttpUrl = Field(
        "https://api.openai.com", description="Where the proxy sends OpenAI requests."
    )
    anthropic_upstream: _HttpUrl = Field(
        "https://api.anthropic.com", description="Where the proxy sends Anthropic requests."
    )
    gemini_upstream: _HttpUrl = Field(
        "https://generativelanguage.googleapis.com", description="Where the proxy sends Gemini requests."
    )
    upstreams: Annotated[dict[UpstreamName, _SharedUpstream], NoDecode, BeforeValidator(_from_json)] = Field(
        {}, description='More providers for every app, as JSON: `{"NAME": {"url": "…", "free": true}}`.'
    )
    # Any other empty variable counts as unset. This one, empty, turns the refresh off.
    prices_url: Annotated[_HttpUrl | None, BeforeValidator(_blank_as_none)] = Field(
        default_factory=lambda: os.environ.get("RUNGUARD_PRICES_URL", DEFAULT_UPDATE_URL),
        repr=False,
        description="Where prices are fetched from each day: genai-prices' list by default, nowhere if empty.",
    )
    oidc_issuer: Annotated[_Issuer | None, _Trimmed] = Field(
        None, description="The identity provider, which turns on single sign-on together with the next three."
    )
    oidc_client_id: Annotated[str | None, _Trimmed] = Field(
        None, description="The client that you registered with the identity provider."
    )
    oidc_client_secret: Annotated[SecretStr | None, _Trimmed] = Field(
        None, description="That client's secret."
    )
    oidc_roles: Annotated[_GroupRoles | None, NoDecode, _Trimmed] = Field(
        None, description="Each group's role, such as `platform=admin,staff=viewer`."
    )
    oidc_groups_claim: Annotated[str, _Trimmed] = Field(
        "groups", description="The claim that lists a person's groups."
    )
    oidc_account: Annotated[str, _Trimmed] = Field("default", description="The account that people join.")
    enable_agent_breaker: bool = Field(
        True,
        validation_alias="ENABLE_AGENT_BREAKER",
        description="`false` turns off the proxy's loop check, unless a policy requires it.",
    )
    agent_breaker_threshold: int | None = Field(
        None,
        ge=1,
        le=100,
        validation_alias="AGENT_BREAKER_THRESHOLD",
        description="The proxy's `spiral.max_repeats`, unless the policy sets it.",
    )
    log_format: Literal["auto", "json", "text"] = Field(
        "auto", description="`json`, `text`, or `auto` for text on a terminal and JSON elsewhere."
    )
    log_level: Literal["debug", "info", "warning", "error"] = Field(
        "info", description="`info` logs each refusal, and `debug` each decision."
    )
    store_timeout_seconds: float = Field(
        0.25,
        ge=0.01,
        le=300,
        description="How long Redis may be silent before it counts as away; the database gets four times that.",
    )
    body_memory_mib: int = Field(352, ge=16, description="The memory for request bodies in each worker.")
    body_wait_seconds: float = Field(
        10, ge=0, le=300, description="How long a request waits for that memory before it gets 503."
    )
    shutdown_seconds: int = Field(
        60, ge=1, description="How long requests and streams may take to finish after SIGTERM."
    )

    @model_validator(mode="after")
    def _check_sign_on_is_whole(self) -> Self:
        missing = [f"RUNGUARD_{name.upper()}" for name in _NEEDED_TO_SIGN_ON if getattr(self, name) is None]
        if 0 < len(missing) < len(_NEEDED_TO_SIGN_ON):
            raise SettingsError(
                f"Single sign-on is only partly set up. Set {' and '.join(missing)}, "
                "or unset the other RUNGUARD_OIDC_ variables."
            )
        return self

    def data_file(self, name: str) -> Path:
        """The path of a file in the data folder, which is created for the current user alone."""
        folder = self.data_dir.expanduser()
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not (folder / name).exists():
                (folder / name).touch(mode=0o600)
        except OSError as error:
            raise SettingsError(
                f"RUNGUARD_DATA_DIR is wrong: cannot write to {folder} ({error.strerror}). Name a writable folder."
            ) from None
        return folder / name


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as invalid:
        error = invalid.errors()[0]
        name = str(error["loc"][0]).upper()
        variable = name if "AGENT_BREAKER" in name else f"RUNGUARD_{name}"
        problem = error["msg"].removeprefix("Value error, ").replace("Input should", "it must")
        if len(place := error["loc"][1:]) > 1 and place[-1] in NamedUpstream.model_fields:
            problem = f"an upstream's {place[-1]}: {problem}"
        raise SettingsError(f"{variable} is wrong: {problem}.") from None
