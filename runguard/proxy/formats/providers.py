"""What all the routes of one provider share: its paths, where its key travels, and how it words an error."""

import re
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
    routes: ClassVar[re.Pattern[str]] = re.compile(
        "(?!)"
    )  # those below `v1` that its SDKs call, in lower case
    own_routes: ClassVar[re.Pattern[str]] = re.compile("(?!)")  # those that can mean nobody else
    own_headers: ClassVar[tuple[bytes, ...]] = ()  # only its clients send these
    key_prefixes: ClassVar[tuple[str, ...]] = ()  # only its credentials begin so
    key_headers: ClassVar[tuple[bytes, ...]] = ()
    key_parameter: ClassVar[str | None] = None
    trip_status: ClassVar[int] = 429  # one that its clients can be kept from retrying

    def lacks(self, route: str) -> str | None:
        """Why `url` cannot serve this route of the provider's, and what to set in its place."""
        return None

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
    routes = re.compile(
        r"(?:agents|assistants|audio|batches|chat/completions|chatkit|completions|containers|conversations"
        r"|content_provenance_checks|decisions|embeddings|evals|files|fine_tuning|images|live|models|moderations"
        r"|organization|projects/[^/]+/(?:groups|roles|users)|realtime|responses|safety|skills|threads"
        r"|traces/ingest|uploads|vaults|vector_stores|videos|webhook_endpoints|webhook_event_types)(?:/.+)?"
    )
    key_prefixes = ("sk-proj-", "sk-svcacct-", "sk-admin-")  # many others have copied the bare `sk-`
    key_headers = (b"authorization", b"api-key")

    def split_model(self, root: str, route: str) -> tuple[str, str, str]:
        match route.split("/", 2):
            case [first, deployment, rest] if root in self.roots and first.lower() == "deployments":
                return f"deployments/{deployment}/", rest, deployment
        return "", route, ""


class Anthropic(Provider):
    name = "anthropic"
    url = "https://api.anthropic.com"
    routes = re.compile(
        r"(?:agents|complete|compliance|deployment_runs|deployments|dreams|environments|files|memory_stores"
        r"|models|organizations|sessions|skills|tunnels|user_profiles|vaults)(?:/.+)?"
    )
    own_routes = re.compile(r"(?:messages|sessions/[^/]+/(?:events|archive)|environments/[^/]+/work)(?:/.+)?")
    own_headers = (b"anthropic-version",)
    key_prefixes = ("sk-ant-",)
    key_headers = (b"authorization", b"x-api-key")

    def error(self, status: int, code: str, message: str) -> dict[str, Any]:
        return {"type": "error"} | super().error(status, code, message)
