import pytest
from typer.testing import CliRunner

from runguard.cli.flowise import app
from tests.integrations.flowise.flows import gives_both_variables


def make_components(folder):
    for part in ("nodes/chatmodels", "credentials", "src"):
        (folder / "dist" / part).mkdir(parents=True)
    (folder / "dist/src/httpSecurity.js").touch()
    return folder / "dist"


def install(directory):
    return CliRunner().invoke(app, [str(directory)], env={"COLUMNS": "500"})


@pytest.mark.parametrize(
    ("components", "given"),
    [
        pytest.param("node_modules/flowise-components", ".", id="npm project"),
        pytest.param("node_modules/flowise-components", "node_modules/flowise", id="the flowise package"),
        pytest.param("flowise/node_modules/flowise-components", ".", id="npm root -g"),
        pytest.param("packages/components", ".", id="checkout"),
        pytest.param("my components", "my components", id="the components themselves"),
    ],
)
def test_finds_flowise(tmp_path, components, given):
    dist = make_components(tmp_path / components)
    result = install(tmp_path / given)
    assert result.exit_code == 0, result.output
    assert (dist / "nodes/chatmodels/RunGuard/RunGuard.js").is_file()
    assert (dist / "credentials/RunGuardApi.credential.js").is_file()
    assert gives_both_variables(result.output)


def test_prefers_the_copy_that_flowise_loads(tmp_path):
    hoisted = make_components(tmp_path / "node_modules/flowise-components")
    nested = make_components(tmp_path / "node_modules/flowise/node_modules/flowise-components")
    install(tmp_path)
    assert (nested / "nodes/chatmodels/RunGuard").exists()
    assert not (hoisted / "nodes/chatmodels/RunGuard").exists()


def test_an_upgrade_leaves_no_old_file(tmp_path):
    old = make_components(tmp_path) / "nodes/chatmodels/RunGuard/old.js"
    install(tmp_path)
    old.touch()
    assert install(tmp_path).exit_code == 0
    assert not old.exists()


def test_says_where_to_look_when_flowise_is_not_there(tmp_path):
    result = install(tmp_path)
    assert result.exit_code == 2
    assert "npm root -g" in result.output
    assert not list(tmp_path.iterdir())


def test_refuses_a_flowise_that_could_not_load_the_node(tmp_path):
    (make_components(tmp_path) / "src/httpSecurity.js").unlink()
    assert "too old" in install(tmp_path).output
