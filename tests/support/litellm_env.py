"""Real LiteLLM, in an environment of its own, since its pins differ from ours."""

import os
from pathlib import Path

from tests.support.own_env import ensure_environment

HOME = Path(__file__).parents[2] / ".cache/litellm"
# Without OpenTelemetry, LiteLLM tries to import it on each request and is about half as fast.
_PACKAGES = [
    "litellm[proxy]==1.108.22",
    "opentelemetry-api",
    "opentelemetry-sdk",
    "opentelemetry-exporter-otlp",
]
_OFFLINE = [
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS",
    "LITELLM_LOCAL_BLOG_POSTS",
    "LITELLM_LOCAL_MODEL_COST_MAP",
    "LITELLM_LOCAL_POLICY_TEMPLATES",
    "LITELLM_TELEMETRY_DISABLED",
]


def ensure_litellm():
    """The path of the `litellm` program, which is installed on first use."""
    return ensure_environment(HOME, _PACKAGES) / "litellm"


def litellm_environment():
    """The environment in which LiteLLM fetches nothing and reports to no one."""
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return inherited | dict.fromkeys(_OFFLINE, "true")
