import pytest

from tests.acceptance_cases import ARGUMENTS_ONLY, WITH_RESULTS
from tests.checks.spiral.agent import Agent
from tests.reported_cases import REPORTED


@pytest.mark.parametrize("case", ARGUMENTS_ONLY + WITH_RESULTS, ids=lambda case: case.name)
def test_case(case):
    refused_at = Agent().first_refusal(case.requests)
    assert refused_at in (range(case.block[0], case.block[1] + 1) if case.block else [None])


# The circuit breaker's tests hold the cases that report a status, and these have no calls for this check.
FOR_THIS_CHECK = [
    case for case in REPORTED if case.reason == "spiral" and "status_code" not in str(case.requests)
]


@pytest.mark.parametrize("case", FOR_THIS_CHECK, ids=lambda case: case.name)
def test_reported_case(case):
    test_case(case)
