"""RunGuard installed outside the checkout: whole, with another package's check, and as the client alone."""

import re
import shutil
import subprocess
import sys
import tomllib

import pytest

from runguard import __version__
from tests.support.backends import ROOT
from tests.support.own_env import installer_environment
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
    return run(sys.executable, "-m", "uv", "--quiet", *arguments, env=installer_environment())


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a repository of its own."""
    copy = tmp_path_factory.mktemp("repository")
    for name in ("runguard", "migrations", "deploy", "clients/python"):
        shutil.copytree(ROOT / name, copy / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], [*identity, "commit", "--message", "Copy"]):
        run("git", *command, cwd=copy)
    return copy


def install(folder, *packages):
    uv("venv", "--allow-existing", "--python", sys.executable, folder)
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


def run_python(venv, code, **variables):
    """With -I, nothing comes from the checkout."""
    return run(venv / "bin/python", "-I", "-c", code, env=environment() | variables, cwd=venv)


def installed(venv):
    names = (path.stem for path in venv.glob("lib/*/site-packages/*.dist-info"))
    return dict(name.lower().split("-") for name in names)


def stops_the_docs_loop(venv, app):
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/integrations/python.md").read_text(), re.S)[1]
    example = example.replace("RunGuard()", "RunGuard(deadline=60, fail_open=False)")
    return run_python(venv, example, RUNGUARD_URL=app.url, RUNGUARD_KEY=app.key).startswith("spiral ")


@pytest.mark.parametrize("source", ["checkout", "git URL", "source archive"])
def test_the_client_alone_guards_a_loop(repository, tmp_path, app, source):
    package = repository / "clients/python"
    if source == "git URL":
        package = f"runguard-client @ git+file://{repository}#subdirectory=clients/python"
    elif source == "source archive":
        uv("build", "--sdist", "--out-dir", tmp_path, package)
        [package] = tmp_path.glob("*.tar.gz")
    program = install(venv := tmp_path / "venv", package)

    assert stops_the_docs_loop(venv, app)
    assert [event["reason"] for event in app.events()] == ["spiral"]
    assert installed(venv)["runguard_client"] == __version__
    assert not {"runguard", "uvicorn", "starlette", "redis", "sqlalchemy", "pydantic"} & set(installed(venv))
    assert not program.exists()


@pytest.mark.parametrize("extra", ["langchain", "openai-agents", "pydantic-ai", "smolagents"])
def test_an_extra_of_the_client_is_enough_for_its_adapter(repository, tmp_path, extra):
    install(tmp_path, f"{repository}/clients/python[{extra}]")
    module = f"runguard.client.{extra.replace('-', '_')}"
    assert run_python(tmp_path, f"import {module}; print({module}.__file__)").startswith(str(tmp_path))
    assert not {"runguard", "redis", "sqlalchemy"} & set(installed(tmp_path))


def test_the_client_asks_for_the_versions_that_the_server_is_tested_with():
    server, client = (
        tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"]
        for folder in (".", "clients/python")
    )
    assert client["requires-python"] == server["requires-python"]
    assert set(client["dependencies"]) <= set(server["dependencies"])
    assert client["optional-dependencies"].items() <= server["optional-dependencies"].items()


def test_the_client_and_the_server_share_an_environment(repository, tmp_path, app):
    venv, client = tmp_path / "venv", repository / "clients/python"
    install(venv, repository)
    program = install(venv, client)
    assert stops_the_docs_loop(venv, app)

    # Both own runguard/client, so removing one takes that folder from the other. The server does without it.
    uv("pip", "uninstall", "--python", venv / "bin/python", "runguard-client")
    with ProcessServer(program=[program], data_dir=tmp_path / "data") as server:
        assert server.new_app().trip()["reason"] == "spiral"

    uv("pip", "uninstall", "--python", venv / "bin/python", "runguard")
    install(venv, client)
    assert stops_the_docs_loop(venv, app)
