import pytest

from tests.support.upstream import Upstream


@pytest.fixture
def upstream():
    with Upstream() as upstream:
        yield upstream


@pytest.fixture
def proxied(any_server, upstream):
    """Makes an app, with a policy, whose provider is `upstream`."""
    providers = {f"{name}_upstream": upstream.url for name in ("openai", "anthropic", "gemini")}
    return lambda **policy: any_server.new_app(**providers | policy)
