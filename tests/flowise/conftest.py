import pytest

from tests.flowise.scripted_model import ScriptedModel
from tests.support.servers import ThreadServer


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture(scope="module")
def server(model, tmp_path_factory):
    """A RunGuard whose proxy leads to the scripted model."""
    with ThreadServer(data_dir=tmp_path_factory.mktemp("data"), openai_upstream=model.url) as server:
        yield server
