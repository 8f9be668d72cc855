import json
import logging

import pytest

from runguard.common import outage_log
from runguard.logs import configure_logging
from runguard.settings import Settings
from tests.faults.support import another_app, first_app, get, log_lines
from tests.support.backends import LocalRedis, wait_until
from tests.support.servers import DEAD_URL, ProcessServer

log = logging.getLogger("runguard.test")


@pytest.fixture
def configure():
    root, own = logging.getLogger(), logging.getLogger("runguard")
    handlers, levels = root.handlers[:], (root.level, own.level)
    root.handlers.clear()
    yield lambda **settings: configure_logging(Settings(**settings))
    logging.captureWarnings(False)
    root.handlers[:] = handlers
    root.setLevel(levels[0])
    own.setLevel(levels[1])


def test_every_answer_is_found_by_its_decision_id_and_no_secret_is(tmp_path):
    with LocalRedis() as redis:
        redis.run("ACL", "SETUSER", "guard", "on", ">hush/redis", "~*", "+@all")
        url = redis.url.replace("//", "//guard:hush%2Fredis@")
        with ProcessServer(
            data_dir=tmp_path, redis_url=url, log_level="debug", secret_key="hush." * 8
        ) as server:
            app = another_app(server)
            allowed = app.guard("hush-session", tool_name="login", tool_args={"password": "hush"}).json()
            refused = app.trip(tool_args="hush arguments")
            app.http.post("/api/guard?key=hush", content=b"{hush", headers={"X-RunGuard-Key": "rg_hush"})
            chat = {"model": "gpt-4o", "messages": [{"role": "user", "content": "hush"}]}
            headers = {"Authorization": "Bearer hush-provider", "X-Session-ID": "s"}
            assert app.http.post("/v1/chat/completions", json=chat, headers=headers).status_code >= 500
            redis.run("ACL", "DELUSER", "guard")
            degraded = app.guard().json()
            server.stop()

    lines = {line.get("decision_id"): line for line in log_lines(server)}
    assert lines[allowed["decision_id"]]["level"] == "debug"
    assert lines[degraded["decision_id"]]["degraded"] is True
    expected = {"level": "info", "app_id": app.app_id, "reason": "spiral", "event_id": refused["event_id"]}
    assert expected.items() <= lines[refused["decision_id"]].items()
    first = first_app(server)
    first.close()
    for secret in ("hush", app.key, first.key, first.admin_key):
        assert secret not in server.log


def test_an_unreachable_database_is_named_without_its_password(tmp_path):
    address = DEAD_URL.removeprefix("http://")
    with ProcessServer(data_dir=tmp_path, database_url=f"postgres://user:hush%40pg@{address}/db") as server:
        wait_until(lambda: log_lines(server, f"Postgres at {address}"))
        assert "hush" not in server.log + server.stdout + get(server, "/readyz").text


@pytest.mark.parametrize("log_format", ["json", "text"])
@pytest.mark.parametrize(
    "secret",
    [
        "rg_" + "hush" * 10,
        "rga_" + "hush" * 10,
        "Bearer hush-hush-hush",
        "redis://:hush@cache:6379",
        "postgresql://host/name?password=hush",
        "https://hooks.slack.com/services/T0/B0/hush",
        "own/hush/password",
        "own%2Fhush%2Fpassword",
        "hush." * 8,
    ],
)
def test_a_secret_is_masked_in_message_fields_and_trace(configure, capsys, log_format, secret):
    configure(log_format=log_format, redis_url="redis://:own%2Fhush%2Fpassword@cache", secret_key="hush." * 8)
    log.error("Saw %s here", secret, extra={"field": [secret]}, exc_info=ValueError(secret))
    written = capsys.readouterr().err
    assert "hush" not in written
    assert written.count("[masked]") == 3


def test_users_text_cannot_forge_a_line(configure, capsys):
    text = "one\nerror: two\x1b[2J\ud800"
    configure(log_format="json")
    log.info("%s", text, extra={"tool": text, "count": 2})
    line = json.loads(capsys.readouterr().err)
    assert (line["message"], line["tool"], line["count"]) == (text, text, 2)
    configure(log_format="text")
    log.info("%s", text[:-1])
    assert capsys.readouterr().err == "info: one\\nerror: two\\x1b[2J\n"


def test_a_flapping_dependency_is_one_outage_with_a_reminder_each_minute(caplog):
    now = 0
    outage = outage_log.OutageLog("Redis", "Carrying on.", lambda: now)
    while now < 100:
        outage.failed(OSError("It is down."))
        now += 0.5
        outage.recovered()
    now += 3
    outage.recovered()
    outage.recovered()
    said = [
        record.message for record in caplog.records if record.message.startswith(("It is", "Redis works"))
    ]
    assert said == ["It is down. Carrying on."] * 2 + ["Redis works again."]
