"""One thing that is wrong with an app's set-up."""

from datetime import datetime

from msgspec import Struct


class Finding(Struct):
    code: str
    title: str
    detail: str  # backticks set off code
    last_at: datetime | None = None
    count: int | None = None  # of requests
    check: str | None = None  # that it starves
    clears_at: datetime | None = None  # if it seems mended, and does not come back
    key_id: str | None = None  # if it is about one guard key's requests
