"""Sends requests for all the runs of one `RunGuard`."""

import asyncio
import uuid
from collections.abc import Mapping
from typing import Any, Self

from runguard.client._background import submit
from runguard.client._backlog import with_response_id
from runguard.client._decision import Decision
from runguard.client._payload import encode
from runguard.client._transport import Transport, log

_WARNINGS_KEPT = 100


class Sender:
    def __init__(self, transport: Transport, settings: Mapping[str, Any]) -> None:
        """`settings` are fields that go into every request."""
        self._transport = transport
        self._settings = settings
        self._warned: set[str] = set()

    async def send(self, blocking: bool, fields: Mapping[str, Any]) -> Decision:
        """With `blocking`, this waits in the caller's thread and never suspends, so `finish` can run it."""
        request = {**self._settings, **fields, "usage": with_response_id(fields.get("usage"))}
        body = encode(request)
        transport, idempotency_key = self._transport, uuid.uuid4().hex
        answer = submit(lambda http: transport.ask(http, request, body, idempotency_key))
        try:
            return answer.result() if blocking else await asyncio.wrap_future(answer)
        except asyncio.CancelledError:
            if request["usage"]:  # which was paid for all the same
                submit(lambda http: transport.send_later(http, body, idempotency_key))
            raise

    async def flush(self, blocking: bool) -> bool:
        answer = submit(self._transport.flush)
        return answer.result() if blocking else await asyncio.wrap_future(answer)

    def warn_once(self, message: str) -> None:
        if message not in self._warned and len(self._warned) < _WARNINGS_KEPT:
            self._warned.add(message)
            log.warning("%s", message)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # a copied run still shares its client's knowledge of an outage
