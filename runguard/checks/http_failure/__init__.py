"""A circuit breaker for each tool and host, and for each request that a service has rejected."""

from runguard.checks.http_failure.check import HttpFailure
from runguard.checks.http_failure.settings import HttpFailureSettings

__all__ = ["HttpFailure", "HttpFailureSettings"]
