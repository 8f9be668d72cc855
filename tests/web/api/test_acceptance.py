import pytest

from tests.acceptance_cases import CASES


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(any_app, case):
    refusal = None
    for position, body in enumerate(case.requests, 1):
        response = any_app.guard(**body)
        assert response.status_code in (200, 409), response.text
        assert not response.json().get("degraded")
        if response.status_code == 409:
            refusal = position, response.json()["reason"]
            break

    if case.block is None:
        assert refusal is None
    else:
        first, last = case.block
        assert refusal in [(position, case.reason) for position in range(first, last + 1)]
        assert [event["id"] for event in any_app.events()] == [response.json()["event_id"]]
