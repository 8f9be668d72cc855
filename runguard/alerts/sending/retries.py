"""After an attempt to send an alert: whether and when to retry it, and how long to pause its channel."""

import random

from runguard.alerts.base import Kind
from runguard.alerts.leases import AttemptOutcome, Claim
from runguard.alerts.sending.transport import Answer, NoAnswerError

_FIRST_WAIT_SECONDS = 5
_LONGEST_WAIT_SECONDS = 3600
_PAUSE_AFTER_FAILURE_SECONDS = 1  # so that a storm does not hammer a receiver that is down
_TOO_MANY_REQUESTS = 429


def outcome_of(result: Answer | NoAnswerError, claim: Claim, kind: Kind, now: float) -> AttemptOutcome:
    outcome = AttemptOutcome("failed", now + max(kind.pause_seconds, _PAUSE_AFTER_FAILURE_SECONDS))
    if isinstance(result, NoAnswerError):
        outcome.detail, may_retry = str(result), not result.is_permanent
    elif 200 <= result.status < 300:
        return AttemptOutcome("delivered", now + kind.pause_seconds, status_code=result.status)
    else:
        outcome.status_code, outcome.detail = result.status, _describe(result.status, kind)
        outcome.disables, may_retry = result.status == kind.disabled_by, kind.retries(result.status)
        # A request to slow down is about the whole channel, not one alert.
        asked = result.retry_after
        if asked is None and result.status == _TOO_MANY_REQUESTS:
            asked = _FIRST_WAIT_SECONDS
        if may_retry and asked:
            outcome.free_at = max(outcome.free_at, now + min(asked, _LONGEST_WAIT_SECONDS))
    outcome.is_hopeless, outcome.is_throttled = not may_retry, outcome.status_code == _TOO_MANY_REQUESTS
    if not may_retry or claim.is_test:  # whoever sent a test wants its result now
        return outcome
    age = now - (claim.resent_at or claim.created_at).timestamp()
    if age >= kind.retry_days * 86400:
        outcome.is_hopeless = True
        outcome.detail += f" Given up after {kind.retry_days * 24} hours."
        return outcome
    outcome.status, outcome.retry_at = "pending", max(outcome.free_at, now + _backoff(claim, age))
    return outcome


def _backoff(claim: Claim, age: float) -> float:
    doubled: float = _FIRST_WAIT_SECONDS << min(claim.attempt - 1, 20)
    if claim.resent_at is not None:  # its count of attempts carries on, but its waits start short again
        doubled = min(doubled, _FIRST_WAIT_SECONDS + max(age, 0))
    return min(doubled, _LONGEST_WAIT_SECONDS) * random.uniform(0.9, 1.1)


def _describe(status: int, kind: Kind) -> str:
    advice = (
        "Redirects are not followed: give the final URL." if 300 <= status < 400 else kind.advice.get(status)
    )
    return f"The answer was HTTP {status}. {advice or ''}".rstrip()
