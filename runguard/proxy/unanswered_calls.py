"""Answers the calls that a refused request leaves open in a `conversation` that OpenAI keeps.

The client takes RunGuard's reply for the model's, and never sends those results again. Until the provider has
them, it refuses every request in that conversation.
"""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from urllib.parse import quote

import aiohttp
from starlette.types import Message

from runguard.common.bodies.lenient_json import JsonError, parse_json
from runguard.proxy.admission import Admission
from runguard.proxy.conversation import own_replies, stored_responses
from runguard.proxy.conversation.request import ModelRequest
from runguard.proxy.formats.base import Json, decode, encode, name_of, object_of, objects_of
from runguard.proxy.relay import Client
from runguard.proxy.upstream import Upstream, UpstreamError
from runguard.state.base import StoreBusyError, StoreUnavailableError
from runguard.wire import Decision, Step

_ITEMS_AT_A_TIME = 20  # the provider's limit
_PATIENCE_SECONDS = 10


async def answer_calls(admission: Admission, upstream: Upstream) -> None:
    """Give the provider the request's results. Those that it does not take are owed with the next request."""
    request = admission.request
    conversation = stored_responses.conversation_of(request)
    if not conversation or admission.is_repeat:
        return
    results = _results(request)
    with contextlib.suppress(UpstreamError, aiohttp.ClientError, OSError, JsonError):
        async with asyncio.timeout(_PATIENCE_SECONDS):
            while results and await _add_items(upstream, conversation, results[:_ITEMS_AT_A_TIME]):
                del results[:_ITEMS_AT_A_TIME]
    if results:
        await _remember(admission, _Owed(conversation, results))


def deliver_owed(admission: Admission, client: Client) -> Client:
    """Put the owed results before the request's input. They stay owed until the provider has accepted it."""
    request = admission.request
    if not admission.owed_results:
        return client
    sent = {item.get("call_id") for item in _results(request)}
    request.prepend([item for item in admission.owed_results if item["call_id"] not in sent])

    async def send(message: Message) -> None:
        if message["type"] == "http.response.start" and message["status"] < 300:
            await _remember(admission, _Owed(stored_responses.conversation_of(request), None))
        await client.send(message)

    return client._replace(send=send)


@dataclass(slots=True)
class _Owed:
    """A Tracker that notes results as owed, or with None, as delivered."""

    conversation: str
    results: list[Json] | None

    def steps(self, step: Step, memos: dict[str, bytes], now: float) -> Sequence[Step]:
        return (step,)

    def answer(self, decisions: Sequence[Decision], memos: dict[str, bytes], now: float) -> Decision:
        own_replies.note_owed(memos, self.conversation, self.results)
        return decisions[0]


async def _remember(admission: Admission, owed: _Owed) -> None:
    step = Step(admission.cursor.run_id, judged=False)
    with contextlib.suppress(StoreUnavailableError, StoreBusyError):
        await admission.guard.decide(admission.guard_request(step, owed))


def _results(request: ModelRequest) -> list[Json]:
    """An approval becomes a denial, or the provider would run that call with the next request."""
    results = []
    for item in (object_of(decode(raw)) for raw in request.messages):
        kind = name_of(item.get("type"))
        if kind == "mcp_approval_response":
            results.append(item | {"approve": False, "reason": own_replies.STOPPED_CALL})
        elif kind.endswith("_output"):
            results.append(item)
    return results


async def _add_items(upstream: Upstream, conversation: str, items: list[Json]) -> bool:
    base = upstream.url.raw_path.rpartition("/")[0]
    path = f"{base}/conversations/{quote(conversation, safe='')}/items"
    url = upstream.url.with_path(path, encoded=True, keep_query=True)
    async with await replace(upstream, url=url).send(encode({"items": items})) as response:
        return response.status < 300 and bool(
            objects_of(object_of(parse_json(await response.read())).get("data"))
        )
