"""One thing that is wrong with an app's set-up."""

from datetime import datetime

from msgspec import Struct


class Finding(Struct):
    """`code` is one of these.

    Keys and routes: `revoked_key`, `expired_key`, `no_live_key`, `rejected`, `wrong_route`.
    Requests: `misspelt_field`, `unfilled_template`, `empty_arguments`, `new_sessions`, `nothing_checked`.
    Spans: `no_agent_spans`, `no_tool_arguments`, `only_watched`.
    Money: `no_spend`, `spend_stopped`, `unpriced_model`, `long_waits`, `unread_cache`.
    Settings: `nothing_enforced`, `failing_channel`, `dead_channel`.
    """

    code: str
    title: str
    detail: str  # backticks set off code
    last_at: datetime | None = None
    count: int | None = None  # of requests
    check: str | None = None  # that it starves
    clears_at: datetime | None = None  # if it seems mended, and does not come back
    key_id: str | None = None  # if it is about one guard key's requests
