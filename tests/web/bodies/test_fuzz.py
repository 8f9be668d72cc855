import random

import pytest

from tests.web.bodies.fuzz import TARGETS, mutated


@pytest.mark.parametrize("target", TARGETS)
def test_a_parser_keeps_its_properties_on_mutated_input(target):
    check, seeds = TARGETS[target]
    rng = random.Random(17)
    for _ in range(1000):
        check(mutated(rng, seeds))
