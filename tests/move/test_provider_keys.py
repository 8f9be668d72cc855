"""A move carries the providers' keys, encrypted again."""

import contextlib

from tests.move.support import move, serving
from tests.support.servers import TestApp
from tests.support.upstream import Upstream


def test_a_stored_key_works_in_production(tmp_path, production):
    with Upstream() as upstream:
        with serving(tmp_path, openai_upstream=upstream.url) as server:
            trial = server.new_app()
            trial.admin.put("/api/account/provider-keys/openai", json={"key": "made-up"}).raise_for_status()
        move(tmp_path, production)
        with (
            serving(None, **production, openai_upstream=upstream.url) as server,
            contextlib.closing(TestApp(server.url, "shop", trial.key, trial.admin_key)) as app,
        ):
            app.http.get("/v1/models").raise_for_status()
    assert upstream.requests[0].headers["authorization"] == "Bearer made-up"
