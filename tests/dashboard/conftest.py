import pytest

from tests.dashboard.visitor import Visitor


@pytest.fixture
def sign_in():
    """Makes visitors, signed in to an app's account if one is given."""
    visitors = []

    def make(app=None, url=None):
        visitors.append(Visitor(url or app.url))
        if app is not None:
            assert visitors[-1].sign_in(app.admin_key).url.path == "/"
        return visitors[-1]

    yield make
    for visitor in visitors:
        visitor.http.close()


@pytest.fixture
def admin(app, sign_in):
    return sign_in(app)
