"""The routes on which a stored key is used. Any other could read or change what the provider keeps."""

import re

_VERTEX = r"(?:projects/[^/]+/locations/[^/]+/)?(?:publishers/[^/]+/)?"
_CREATES_RESPONSE = rf"(?:deployments/[^/]+/)?responses|{_VERTEX}interactions"
_INFERENCE = {
    "POST": re.compile(
        rf"{_CREATES_RESPONSE}|(?:deployments/[^/]+/|{_VERTEX}endpoints/[^/]+/)?"
        r"(?:(?:chat/|fim/)?completions|embeddings|moderations|rerank|decisions|responses/(?:compact|input_tokens)"
        r"|images/(?:generations|edits|variations)|audio/(?:speech|transcriptions|translations)"
        r"|messages(?:/count_tokens)?|complete)"
        rf"|{_VERTEX}(?:models|tunedmodels|endpoints)/[^/:]+:(?:(?:stream)?(?:generatecontent|rawpredict)|predict"
        r"|counttokens|computetokens|embedcontent|batchembedcontents)"
    ),
    "GET": re.compile(r"models(?:/[^/:]+)?"),  # clients test their credentials with it
}
_RESPONSE = rf"(?:responses|{_VERTEX}interactions)/([^/:]+)"
_ABOUT_RESPONSE = {
    "GET": re.compile(rf"{_RESPONSE}(?:/input_items)?", re.IGNORECASE),
    "POST": re.compile(rf"{_RESPONSE}/cancel", re.IGNORECASE),
    "DELETE": re.compile(_RESPONSE, re.IGNORECASE),
}


def is_inference(method: str, route: str) -> bool:
    """`route` is all that is below the version."""
    return method in _INFERENCE and _INFERENCE[method].fullmatch(route.lower()) is not None


def creates_response(method: str, route: str) -> bool:
    """One that the provider keeps, unless it is told not to."""
    return method == "POST" and re.fullmatch(_CREATES_RESPONSE, route.lower()) is not None


def response_in(method: str, route: str) -> str | None:
    """The id of the one stored response that the route reads, cancels or deletes."""
    found = _ABOUT_RESPONSE[method].fullmatch(route) if method in _ABOUT_RESPONSE else None
    return found[1] if found else None
