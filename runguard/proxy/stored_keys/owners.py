"""Which app a stored response belongs to. The provider cannot tell, since all apps send it the same key."""

import contextlib
import hashlib

from runguard.accounts.key_cache import App
from runguard.guard.service import Guard
from runguard.state.base import Change, Commit, Mark, Query, StoreBusyError, StoreUnavailableError

_KEPT_SECONDS = 30 * 86_400  # as long as OpenAI stores a response


async def note_owner(guard: Guard, app: App, upstream: str, response_id: str) -> None:
    """A store that fails raises nothing, since the answer is paid for and must reach its client."""
    now = guard.clock()
    change = Change(now, marks={_key(app, upstream, response_id): Mark(now + _KEPT_SECONDS, "1")})
    with contextlib.suppress(StoreUnavailableError, StoreBusyError):
        await guard.stores.commit(app.account_id, Commit(Query(now), change=change), True)


async def owns(guard: Guard, app: App, upstream: str, response_id: str) -> bool:
    """Raises StoreUnavailableError."""
    query = Query(guard.clock(), [_key(app, upstream, response_id)])
    return (await guard.stores.read(app.account_id, query, may_fall_back=True)).marks[0] is not None


def _key(app: App, upstream: str, response_id: str) -> str:
    """It names neither the app nor the response, so an erasure has nothing to find."""
    owned = f"{app.uid}/{upstream}/{response_id}".encode(errors="surrogatepass")
    return f"owned:{hashlib.sha256(owned).hexdigest()[:32]}"
