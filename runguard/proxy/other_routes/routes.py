"""Which routes are free, and which have a price. All others are unmetered."""

import re

from runguard.proxy.other_routes import products
from runguard.proxy.other_routes.products import Product

_PRODUCTS: dict[str, Product] = {
    "embeddings": products.Embeddings(),
    "completions": products.Completions(),
    "responses/compact": products.Compaction(),
    "images/generations": products.Images(),
    "images/edits": products.Images(),
    "images/variations": products.Images(),
    "audio/speech": products.Speech(),
    "audio/transcriptions": products.Transcription(),
    "audio/translations": products.Transcription(),
}
_GEMINI_EMBEDDINGS = re.compile(r"models/(.+):(?:embedcontent|batchembedcontents)")
_FREE_METHODS = ("GET", "HEAD", "OPTIONS", "DELETE")
_FREE_POSTS = re.compile(
    r"moderations|conversations(?:/.+)?"
    r"|.+[/:](?:cancel|pause|hangup|count_tokens|input_tokens|counttokens|computetokens)"
)
_RETRIEVALS = {"GET": re.compile(r"responses/([^/]+)"), "POST": re.compile(r"responses/([^/]+)/cancel")}
_WORD = re.compile(r"[a-z_]{1,24}")


def is_free(method: str, route: str) -> bool:
    return method in _FREE_METHODS or bool(_FREE_POSTS.fullmatch(route))


def product_of(method: str, route: str) -> Product | None:
    if method != "POST":
        return None
    return products.GeminiEmbeddings() if _GEMINI_EMBEDDINGS.fullmatch(route) else _PRODUCTS.get(route)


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
