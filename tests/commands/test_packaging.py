"""RunGuard installed outside the checkout, with another package's check beside it."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.support.backends import ROOT
from tests.support.servers import ProcessServer, environment

PLUGIN_PROJECT = """
[project]
name = "example-check"
version = "1"

{entry_point}
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def uv(*arguments):
    return run(sys.executable, "-m", "uv", "--quiet", *arguments)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a repository of its own."""
    copy = tmp_path_factory.mktemp("repository")
    for name in ("runguard", "migrations", "deploy"):
        shutil.copytree(ROOT / name, copy / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], [*identity, "commit", "--message", "Copy"]):
        run("git", *command, cwd=copy)
    return copy


def install(folder, *packages):
    uv("venv", "--python", sys.executable, folder)
    constraints = ["--constraint", ROOT / "deploy/constraints.txt"]
    uv("pip", "install", "--python", folder / "bin/python", *constraints, *packages)
    return folder / "bin/runguard"


def test_a_git_url_installs_migrates_and_serves(repository, tmp_path, new_stores):
    program = install(tmp_path / "venv", f"git+file://{repository}")
    settings = new_stores("redis+postgres")
    assert "up to date" in run(program, "migrate", env=environment(**settings), cwd=tmp_path)
    with ProcessServer(program=[program], **settings) as server:
        app = server.new_app()
        assert app.trip()["event_id"] == app.events()[0]["id"]


def test_a_wheel_serves_with_the_check_from_the_docs(repository, tmp_path):
    uv("build", "--out-dir", tmp_path, repository)
    blocks = dict(
        re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/writing-a-check.md").read_text(), re.DOTALL)[:2]
    )
    plugin = tmp_path / "plugin"
    (plugin / "example_check").mkdir(parents=True)
    (plugin / "example_check/__init__.py").write_text(blocks["python"])
    (plugin / "pyproject.toml").write_text(PLUGIN_PROJECT.format(entry_point=blocks["toml"]))
    program = install(tmp_path / "venv", *tmp_path.glob("*.whl"), plugin)

    with ProcessServer(program=[program], data_dir=tmp_path / "data") as server:
        app = server.new_app(emails={"max_sent": 2})
        answers = [app.guard(tool_name="send_email", tool_args={"to": n}).json() for n in range(3)]
        assert [answer["checks"]["emails"] for answer in answers] == ["passed", "passed", "tripped"]
        assert [event["reason"] for event in app.events()] == ["emails"]
        assert "max_sent" in app.http.get("/openapi.json").text
        assert "<form" in app.http.get("/", follow_redirects=True).text

    nodes = tmp_path / "flowise/node_modules/flowise-components"
    for folder in ("nodes", "credentials", "src"):
        (nodes / "dist" / folder).mkdir(parents=True)
    (nodes / "dist/src/httpSecurity.js").touch()
    run(program, "flowise", "install", tmp_path / "flowise", cwd=tmp_path)
    assert list(nodes.glob("dist/credentials/*.credential.js"))
