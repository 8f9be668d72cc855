import contextlib

import pytest

from tests.alerts.receiver import Receiver
from tests.move.support import SECRET_KEY, use_a_trial


@pytest.fixture
def receiver():
    with contextlib.closing(Receiver()) as receiver:
        yield receiver


@pytest.fixture
def trial(new_stores, receiver):
    return use_a_trial(new_stores()["data_dir"], receiver)


@pytest.fixture
def production(new_stores):
    """Empty stores, and a data folder that has never held the trial's."""
    return new_stores("redis+postgres") | {"secret_key": SECRET_KEY}
