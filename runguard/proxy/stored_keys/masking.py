"""Keeps a stored key out of the provider's answer. Stars take its place, so the answer's length holds."""

import re

from starlette.types import Message, Send

_ERROR_BYTES_SEARCHED = 65_536  # for pieces of the key; the whole key is found anywhere
_PIECE = 8
_SHORTEST_SECRET = 16  # a shorter key, as for a local model, may be a word that a model writes
_WORD = re.compile(
    rb"(\\u[0-9a-fA-F]{4}|\\.)|[\w*.+=-]{4,}"
)  # an escape stays whole, so that JSON stays valid
_ELIDED = re.compile(rb"(?:\*{2,}|\.{3,})([\w+=-]{2,})\.?$")


class KeyMask:
    """Stands in for a request's `send`."""

    def __init__(self, key: str, send: Send) -> None:
        self._key = key.encode()
        self._send = send
        self._is_error = False
        self._held = b""

    async def __call__(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._is_error = message["status"] >= 300
            headers = [(name, self._without_key(value)) for name, value in message["headers"]]
            await self._send({**message, "headers": headers})
            return
        data, is_last = self._without_key(self._held + message["body"]), not message["more_body"]
        if self._is_error:  # it may quote a part of the key, or an escaped form
            if not is_last and len(data) < _ERROR_BYTES_SEARCHED:
                self._held = data
                return
            searched, rest = data[:_ERROR_BYTES_SEARCHED], data[_ERROR_BYTES_SEARCHED:]
            data, self._is_error = _WORD.sub(self._without_pieces, searched) + rest, False
        end = len(data) if is_last else self._start_of_unfinished_key(data)
        self._held = data[end:]
        await self._send({**message, "body": data[:end]})

    def _without_key(self, data: bytes) -> bytes:
        if len(self._key) < (4 if self._is_error else _SHORTEST_SECRET):
            return data
        return data.replace(self._key, b"*" * len(self._key))

    def _without_pieces(self, found: re.Match[bytes]) -> bytes:
        word, key = found[0], self._key
        elided = _ELIDED.search(word[-_PIECE * 4 :])  # as in sk-ab***wxyz
        is_quote = (elided and key.endswith(elided[1])) or any(
            word[at : at + _PIECE] in key for at in range(len(word) - _PIECE + 1)
        )
        return b"*" * len(word) if is_quote else word

    def _start_of_unfinished_key(self, data: bytes) -> int:
        """The next chunk may complete it. An event ends with a blank line, so none of it is held back."""
        at = data.find(self._key[:1], max(len(data) - len(self._key) + 1, 0))
        while at >= 0 and not self._key.startswith(data[at:]):
            at = data.find(self._key[:1], at + 1)
        return len(data) if at < 0 else at
