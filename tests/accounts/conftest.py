import httpx
import pytest

from tests.dashboard.conftest import browser, page, sign_in  # noqa: F401


@pytest.fixture
def member():
    """Makes an API client that has a new team key of an app's account. `.key` and `.key_id` name it."""
    clients = []

    def make(app, role, name=None, app_id=None):
        made = (
            app.admin.post("/api/keys", json={"name": name or role, "role": role, "app_id": app_id})
            .raise_for_status()
            .json()
        )
        client = httpx.Client(
            base_url=app.url, headers={"X-RunGuard-Key": made["key"]}, timeout=60, trust_env=False
        )
        client.key, client.key_id = made["key"], made["id"]
        clients.append(client)
        return client

    yield make
    for client in clients:
        client.close()
