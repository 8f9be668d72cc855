import pytest

from tests.acceptance_cases import ARGUMENTS_ONLY, WITH_RESULTS
from tests.spiral.agent import Agent


@pytest.mark.parametrize("case", ARGUMENTS_ONLY + WITH_RESULTS, ids=lambda case: case.name)
def test_case(case):
    refused_at = Agent().first_refusal(case.requests)
    assert refused_at in (range(case.block[0], case.block[1] + 1) if case.block else [None])
