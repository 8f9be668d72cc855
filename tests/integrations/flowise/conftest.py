import pytest

from tests.integrations.flowise import flows
from tests.integrations.flowise.real_flowise import FLOWISE
from tests.integrations.flowise.scripted_model import ScriptedModel
from tests.support.servers import ThreadServer, run_cli


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture(scope="module")
def server(model, tmp_path_factory):
    """A RunGuard whose proxy leads to the scripted model."""
    with ThreadServer(data_dir=tmp_path_factory.mktemp("data"), openai_upstream=model.url) as server:
        yield server


@pytest.fixture(scope="module")
def installed():
    FLOWISE.install()
    result = run_cli("flowise", "install", FLOWISE.folder)
    assert result.returncode == 0, result.stderr


@pytest.fixture
def imported(flowise, model, app):
    """Imports a shipped flow into the module's `flowise`, and returns its id."""

    def imported(name, guard_url=app.url, key=app.key, edit=None, **breaker_inputs):
        model_key = f"{key}:sk-test" if name.startswith("proxy") else "sk-test"
        credentials = {
            "openAIApi": flowise.credential("openAIApi", openAIApiKey=model_key),
            "runGuardApi": flowise.credential("runGuardApi", runGuardKey=key),
            "httpBearerToken": flowise.credential("httpBearerToken", token=key),
        }
        urls = {"guard_url": guard_url, "model_url": model.url}
        return flowise.save(flows.load(name, **urls, credentials=credentials, edit=edit, **breaker_inputs))

    yield imported
    assert app.key not in flowise.log.read_text()
