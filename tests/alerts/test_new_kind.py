"""A kind of channel needs only its `Kind` and its entry in the list."""

import subprocess
import sys

# A process of its own, because the API's schema is built when it is imported.
PROGRAM = """
import contextlib, sys
from runguard.alerts.base import FormField, Kind, Message
from runguard.alerts.kinds import KINDS

form = [FormField("url", "Room URL", "https://chat.example/room")]
KINDS["chat"] = Kind("chat", "Team chat", "A line in a room", form, lambda *_: Message(b'"hi"'), 0, {})

from tests.alerts.receiver import Receiver
from tests.dashboard.conftest import Visitor
from tests.support.servers import ThreadServer

with ThreadServer(data_dir=sys.argv[1], allow_private_urls=True) as server, contextlib.closing(Receiver()) as room:
    app, admin = server.new_app(), Visitor(server.url)
    assert '"chat"' in app.admin.get("/openapi.json").text
    admin.sign_in(app.admin_key)
    page = admin.submit(admin.open(f"/apps/{app.app_id}/alerts"), "Add Team chat", {"url": room.url})
    assert admin.submit(page, "Send a test").texts(".notice") == ["The test alert was delivered."]
    assert [request.json for request in room.requests] == ["hi"]
"""


def test_a_listed_kind_is_in_the_schema_and_the_form_and_is_sent(tmp_path, request):
    command = [sys.executable, "-c", PROGRAM, tmp_path]
    done = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
