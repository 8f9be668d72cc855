"""What all the routes of one provider share: its paths, where its key travels, and how it words an error."""

from collections.abc import Container
from typing import Any, ClassVar

_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    413: "request_too_large",
    422: "invalid_request_error",
    429: "rate_limit_error",
}


class Provider:
    """The defaults are OpenAI's, which most providers copy."""

    name: ClassVar[str]  # the settings `NAME_upstream`, where they exist, take the place of `url`
    url: ClassVar[str]
    roots: ClassVar[tuple[str, ...]] = ()  # how its paths begin, besides `v1`
    key_headers: ClassVar[tuple[bytes, ...]] = ()
    key_parameter: ClassVar[str | None] = None
    trip_status: ClassVar[int] = 429  # one that its clients can be kept from retrying

    def claims(self, route: str, headers: Container[bytes], parameters: Container[str]) -> bool:
        """Whether a request below /v1 that carries no conversation is meant for this provider."""
        return False

    def split_model(self, root: str, route: str) -> tuple[str, str, str]:
        """A path below its root as: what comes before the route, the route, and the model that it names."""
        return "", route, ""

    def error(self, status: int, code: str, message: str) -> dict[str, Any]:
        kind = _ERROR_TYPES.get(status, "api_error")
        return {"error": {"type": kind, "message": message, "code": code, "param": None}}


class OpenAI(Provider):
    """Azure OpenAI too, which differs only in its paths and its key header."""

    name = "openai"
    url = "https://api.openai.com"
    roots = ("openai", "openai/v1")
    key_headers = (b"authorization", b"api-key")

    def split_model(self, root: str, route: str) -> tuple[str, str, str]:
        match route.split("/", 2):
            case [first, deployment, rest] if root in self.roots and first.lower() == "deployments":
                return f"deployments/{deployment}/", rest, deployment
        return "", route, ""


class Anthropic(Provider):
    name = "anthropic"
    url = "https://api.anthropic.com"
    key_headers = (b"authorization", b"x-api-key")

    def claims(self, route: str, headers: Container[bytes], parameters: Container[str]) -> bool:
        has_its_headers = b"anthropic-version" in headers or b"x-api-key" in headers
        return has_its_headers or route.lower().startswith("messages")

    def error(self, status: int, code: str, message: str) -> dict[str, Any]:
        return {"type": "error"} | super().error(status, code, message)
