"""Runs what the curl and Dify pages tell people to paste, against a real RunGuard."""

import json
import os
import re
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest

from tests.support.backends import require_program, wait_until
from tests.support.servers import DEAD_URL

DOCS = Path(__file__).parents[3] / "docs" / "integrations"


def code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.S)


_, FIRST_LOOP, GUARDED_SCRIPT, REPORT = code_blocks("curl.md", "sh")


def shell(script, url, key):
    require_program("curl")
    environment = {"PATH": os.environ["PATH"], "RUNGUARD_URL": url, "RUNGUARD_KEY": key}
    script = script.replace("--max-time 2", "--max-time 60")
    return subprocess.run(["sh", "-eu", "-c", script], env=environment, capture_output=True, text=True)


def test_curl_is_refused_the_third_time(app):
    lines = shell(FIRST_LOOP, app.url, app.key).stdout.splitlines()
    assert [line[-3:] for line in lines] == ["200", "200", "409"]


def test_the_script_stops_with_runguards_reason(app):
    done = shell(GUARDED_SCRIPT, app.url, app.key)
    assert (done.returncode, done.stdout.count("searching")) == (1, 2)
    assert wait_until(app.events)[0]["id"] in done.stderr


@pytest.mark.parametrize("fault", [{"url": DEAD_URL}, {"key": "rg_wrong"}], ids=["down", "wrong key"])
def test_the_script_carries_on_without_runguard_and_says_so(app, fault):
    done = shell(GUARDED_SCRIPT, **{"url": app.url, "key": app.key, **fault})
    assert (done.returncode, done.stdout.count("searching"), done.stderr.count("NOT GUARDED")) == (0, 5, 5)


def test_curl_reports_a_result_and_its_cost(app):
    answer = json.loads(shell(REPORT, app.url, app.key).stdout)
    assert (answer["budget"]["spent_usd"], answer["warnings"]) == ("0.02", [])


VARIABLES = {"sys.conversation_id": "chat", "sys.workflow_run_id": "run", "llm.text": 'the "refund"\npolicy'}


def dify_code_node(body):
    namespace = {}
    exec(code_blocks("dify.md", "python")[0], namespace)
    return namespace["main"](body)


def dify_request(url, key, variables=VARIABLES):
    page = (DOCS / "dify.md").read_text()
    address = urlsplit(re.search(r"`POST` `(.*?)`", page)[1])
    fields = {
        name: re.sub(r"{{#(.*?)#}}", lambda variable: variables.get(variable[1], variable[1]), value)
        for name, value in re.findall(r"^\| `(\w+)` \| `(.*?)` \|$", page, re.M)
    }
    headers = {"Authorization": f"Bearer {key}"}
    return httpx.post(f"{url}{address.path}?{address.query}", data=fields, headers=headers, timeout=60)


def test_dify_stops_on_the_third_call_and_never_sees_an_error_status(app):
    responses = [dify_request(app.url, app.key) for _ in range(3)]
    assert [response.status_code for response in responses] == [200] * 3
    outputs = [dify_code_node(response.text) for response in responses]
    assert [output["verdict"] for output in outputs] == ["go", "go", "stop"]
    assert outputs[2]["message"] == wait_until(lambda: app.events(session_id="chat"))[0]["detail"]


def test_dify_carries_on_without_a_decision_and_says_why(app):
    assert dify_code_node("{}")["verdict"] == dify_code_node("<h1>502</h1>")["verdict"] == "unguarded"
    unresolved = dify_code_node(dify_request(app.url, app.key, variables={}).text)
    assert unresolved["verdict"] == "unguarded"
    assert "session_id" in unresolved["message"]
