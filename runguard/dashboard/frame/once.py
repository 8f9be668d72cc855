"""A form that arrives twice, as after a double click, takes effect once, and both get the same answer.

The browser drops the first answer, which may show a new key, so it is kept for the second. It is encrypted with
a key made from the login's cookie and the form's random id, and the database holds neither.
"""

import asyncio
import contextlib
import hmac
import json
import os
from collections.abc import Awaitable, Callable, Mapping

import msgspec
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from starlette.datastructures import URL
from starlette.responses import Response

from runguard.accounts import submissions
from runguard.db.database import DatabaseUnavailableError
from runguard.services import Services
from runguard.web.errors import ApiError

FORM_ID = "form_id"  # the field; a form without it is acted on each time
_WAIT_SECONDS = 40  # longer than any handler takes, and shorter than a claim lasts
_POLL_SECONDS = 0.1
_NONCE_BYTES = 12


class _Answer(msgspec.Struct):
    status: int
    headers: list[tuple[bytes, bytes]]
    body: bytes


async def act_once(
    services: Services,
    login: str,
    address: str,
    form: Mapping[str, str],
    act: Callable[[], Awaitable[Response]],
) -> Response:
    """Run `act` once per submission. Changed values, or resending a refused form, make a new submission."""
    digest = hmac.digest(login.encode(), json.dumps([address, form], sort_keys=True).encode(), "sha512")
    submission_id, cipher = digest[:32].hex(), AESGCM(digest[32:])
    database = services.database

    deadline = services.clock() + _WAIT_SECONDS
    while not await database.write(submissions.claim, submission_id, services.clock()):
        if sealed := await database.read(submissions.sealed_answer, submission_id):
            return _unseal(cipher, sealed)
        await asyncio.sleep(_POLL_SECONDS)
        if services.clock() > deadline:
            detail = "Its answer has not come. See whether it took effect before you send it again."
            raise ApiError(409, "already_sent", detail)

    sealed = None
    try:
        response = await act()
        if response.status_code < 400:
            sealed = _seal(cipher, response)
        return response
    finally:
        with contextlib.suppress(DatabaseUnavailableError):  # the visitor must still learn what happened
            if sealed:
                await database.write(submissions.finish, submission_id, sealed, services.clock())
            else:
                await database.write(submissions.release, submission_id)


def _seal(cipher: AESGCM, response: Response) -> bytes:
    answer = _Answer(response.status_code, response.raw_headers, bytes(response.body))
    nonce = os.urandom(_NONCE_BYTES)
    return nonce + cipher.encrypt(nonce, msgspec.msgpack.encode(answer), None)


def _unseal(cipher: AESGCM, sealed: bytes) -> Response:
    plain = cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)
    answer = msgspec.msgpack.decode(plain, type=_Answer)
    response = Response(answer.body, answer.status)
    response.raw_headers = answer.headers
    if location := response.headers.get("location"):  # so that the page can say why nothing more happened
        response.headers["location"] = str(URL(location).include_query_params(repeated="yes"))
    return response
