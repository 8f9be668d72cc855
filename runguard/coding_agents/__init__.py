"""What is known of coding agents and their tools, for the hooks and for replays of their logs."""

from functools import lru_cache

from runguard.checks.spiral.settings import SpiralSettings
from runguard.policy import Policy

ADVISORY = frozenset({"delegation", "context"})
# A coding session lasts hours, and should not lose a site for good over two bad answers.
_DEFAULTS = {"http_failure": {"cooldown_seconds": 60}}


@lru_cache(maxsize=256)
def for_coding(policy: Policy, polling_tools: tuple[str, ...]) -> Policy:
    coding = policy.with_defaults(_DEFAULTS)
    spiral = coding.settings["spiral"]
    assert isinstance(spiral, SpiralSettings)
    polled = [*polling_tools, *spiral.polling_tools][-256:]
    return Policy(coding.document | {"spiral": coding.document.get("spiral", {}) | {"polling_tools": polled}})
