"""Which of the routes that carry no conversation are free, and what the others sell."""

import re

from runguard.proxy.formats.base import object_of
from runguard.proxy.products import (
    Compaction,
    Completions,
    Containers,
    Decisions,
    Embeddings,
    Fields,
    GeminiEmbeddings,
    Images,
    Interactions,
    Product,
    Sora,
    Speech,
    Transcription,
    Veo,
)

_GEMINI_EMBEDDINGS = re.compile(r"models/(.+):(?:embedcontent|batchembedcontents)")
_FREE_METHODS = ("GET", "HEAD", "OPTIONS", "DELETE")
_FREE_POSTS = re.compile(
    r"moderations|conversations(?:/.+)?|models/count-tokens:rawpredict"
    r"|.+[/:](?:count_tokens|input_tokens|counttokens|computetokens)"
)
_STOPS = re.compile(r".+[/:](?:cancel|interrupt|stop|abort|pause|hangup|reject|archive)")
# These store or describe something. Where that costs money, it is billed by the day and not by the request.
_STORING = re.compile(
    r"(?:files|uploads|vector_stores|assistants|skills|agents|environments|vaults|organizations?)(?:/.+)?"
    r"|threads(?:/(?!runs)[^/]+(?:/messages(?:/[^/]+)?)?)?|chat/completions/[^/]+|containers/[^/]+/files"
    r"|traces/ingest"
)
_STARTING_WORK = ("/search", "/events", "/completions", "agents/sessions", "/invocations")
# Here the body says whether the request starts work or ends it.
_MAY_STOP_WORK = {"POST": re.compile(r".+/events"), "PATCH": re.compile(r"(?:.+/)?triggers/[^/]+")}
_STOPPING_EVENTS = ("user.interrupt", "agent.session.input.cancel", "agent.session.input.clear_outcome")
_INTERACTIONS = re.compile(r"(?:projects/.+/)?interactions")
_VIDEOS = re.compile(r"videos(?:/edits|/extensions|/[^/]+/remix)?")
_VEO = re.compile(r"models/(veo[^/]*):predictlongrunning")
_STORED = r"(?:responses|(?:projects/.+/)?interactions)/([^/]+)"
_RETRIEVALS = {"GET": re.compile(_STORED), "POST": re.compile(f"{_STORED}/cancel")}
_WORD = re.compile(r"[a-z_]{1,24}")

_PRODUCTS: dict[str, Product] = {
    "embeddings": Embeddings(),
    "completions": Completions(),
    "responses/compact": Compaction(),
    "images/generations": Images(),
    "images/edits": Images(),
    "images/variations": Images(),
    "audio/speech": Speech(),
    "audio/transcriptions": Transcription(),
    "audio/translations": Transcription(),
    "decisions": Decisions(),
    "containers": Containers(),
}
_PRODUCTS_BY_PATTERN = (
    (_GEMINI_EMBEDDINGS, GeminiEmbeddings()),
    (_INTERACTIONS, Interactions()),
    (_VIDEOS, Sora()),
)


def needs_fields(method: str, route: str) -> bool:
    """Any other body is left unread, since it may be a large upload."""
    return product_of(method, route) is not None or _body_decides(method, route)


def is_free(method: str, route: str, fields: Fields) -> bool:
    return method in _FREE_METHODS or bool(_FREE_POSTS.fullmatch(route)) or stops_work(method, route, fields)


def may_stop_work(method: str, route: str) -> bool:
    return method == "DELETE" or bool(_STOPS.fullmatch(route)) or _body_decides(method, route)


def stops_work(method: str, route: str, fields: Fields) -> bool:
    """Not if it also asks for new work."""
    if not _body_decides(method, route):
        return may_stop_work(method, route)
    if method == "PATCH":
        return fields.values.get("status") == "paused"
    if type(events := fields.values.get("events")) is not list or not events:
        return False
    return all(object_of(event).get("type") in _STOPPING_EVENTS for event in events)


def _body_decides(method: str, route: str) -> bool:
    return method in _MAY_STOP_WORK and _MAY_STOP_WORK[method].fullmatch(route) is not None


def only_stores(route: str) -> bool:
    return _STORING.fullmatch(route) is not None and not route.endswith(_STARTING_WORK)


def product_of(method: str, route: str) -> Product | None:
    if method != "POST":
        return None
    if veo := _VEO.fullmatch(route):
        return Veo(veo[1])
    return _PRODUCTS.get(route) or next(
        (one for path, one in _PRODUCTS_BY_PATTERN if path.fullmatch(route)), None
    )


def model_in(route: str) -> str:
    found = _GEMINI_EMBEDDINGS.fullmatch(route)
    return found[1] if found else ""


def retrieved_response(method: str, route: str) -> str | None:
    """The id of the stored response that the answer will hold."""
    found = _RETRIEVALS[method].fullmatch(route) if method in _RETRIEVALS else None
    return found[1] if found else None


def name_of_route(method: str, route: str) -> str:
    """Without ids, so that one route has one name: `POST /threads/{id}/runs`."""
    path = re.sub(r"[^/:]+", lambda part: part[0] if _WORD.fullmatch(part[0]) else "{id}", route[:200])
    return f"{method} /{path}"
