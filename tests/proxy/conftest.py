import pytest

from tests.support.upstream import Upstream


@pytest.fixture
def upstream():
    with Upstream() as upstream:
        yield upstream


@pytest.fixture
def proxied(server, upstream):
    """Makes an app, with a policy, whose provider is `upstream`."""
    return lambda **policy: server.new_app(
        openai_upstream=upstream.url,
        anthropic_upstream=f"{upstream.url}/v1",
        gemini_upstream=upstream.url,
        **policy,
    )


@pytest.fixture
def app(proxied):
    return proxied()
