"""No server that a test or a benchmark starts fetches prices, unless it is given a mock's URL."""

import subprocess
import sys

import pytest

from runguard.settings import Settings
from tests.support.servers import environment


def test_a_server_in_this_process_fetches_no_prices(server):
    assert server.settings.prices_url is None
    assert Settings().prices_url is None


def test_a_server_in_a_process_of_its_own_fetches_no_prices():
    code = "from runguard.settings import load_settings; print(load_settings().prices_url)"
    assert subprocess.check_output([sys.executable, "-c", code], env=environment(), text=True) == "None\n"


@pytest.mark.parametrize(
    ("value", "url"),
    [
        (None, "https://genai-prices.pydantic.dev/v1/prices"),
        ("", None),
        ("  ", None),
        (" http://127.0.0.1/prices ", "http://127.0.0.1/prices"),
    ],
)
def test_only_an_empty_variable_turns_the_refresh_off(monkeypatch, value, url):
    monkeypatch.delenv("RUNGUARD_PRICES_URL")
    if value is not None:
        monkeypatch.setenv("RUNGUARD_PRICES_URL", value)
    assert Settings().prices_url == url
