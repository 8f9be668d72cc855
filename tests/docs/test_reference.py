"""The generated tables of docs/reference/ say what the code says."""

import pytest

from runguard.app import ENDPOINTS
from runguard.policy import Policy
from tools.reference import PAGES, with_current_tables

TEXT = {page.name: page.read_text(encoding="utf-8") for page in PAGES}


@pytest.mark.parametrize("name", ["api.md", "policy.md", "settings.md"])
def test_a_page_is_up_to_date(name):
    assert with_current_tables(TEXT[name]) == TEXT[name], "Run `make docs`."


def test_a_stale_table_is_rewritten_and_the_prose_is_kept():
    stale = "Before.\n<!-- generated: context settings -->\n| `gone` |\n<!-- end -->\nAfter.\n"
    page = with_current_tables(stale)
    assert "| `max_tokens` | `80000` |" in page and "gone" not in page
    assert page.startswith("Before.\n") and page.endswith("<!-- end -->\nAfter.\n")


def test_every_setting_of_a_policy_is_listed():
    names = set()
    for name, value in Policy().effective.items():
        names |= set(value) if name in Policy().settings else {name}
    assert [name for name in names if f"| `{name}` |" not in TEXT["policy.md"]] == []


def test_every_route_is_listed_itself_or_by_its_twin():
    for endpoint in ENDPOINTS:
        route = f"`{endpoint.method} {endpoint.path.replace(':path}', '}')}`"
        twin = route.replace("/account/", "/apps/{app_id}/") + "†"
        assert not endpoint.in_schema or route in TEXT["api.md"] or twin in TEXT["api.md"], route
