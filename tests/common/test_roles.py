"""The settings of single sign-on, as people type them."""

import pytest

from runguard.settings import SettingsError, load_settings

WHOLE = {
    "ISSUER": "https://id.example.com",
    "CLIENT_ID": "id",
    "CLIENT_SECRET": "s3cret",
    "ROLES": "ops=admin",
}


@pytest.fixture
def load(monkeypatch):
    def load(**changes):
        for name, value in (WHOLE | changes).items():
            monkeypatch.setenv(f"RUNGUARD_OIDC_{name}", value)
        return load_settings()

    return load


@pytest.mark.parametrize(
    "typed",
    [
        "Platform Team=admin,org:staff=viewer",
        " Platform Team = Admin ; org:staff = VIEWER ; ",
        "Platform Team=admin\r\norg:staff=viewer\n",
        "Platform Team=admin org:staff=viewer",
        '"Platform Team=admin,org:staff=viewer"',
        "'Platform Team'=admin, \"org:staff\"='viewer'",
        "Platform Team: admin, org:staff: viewer",
        "Platform Team=admin,org:staff=viewer,Platform Team=viewer",
        '{"Platform Team": " Admin", "org:staff": "viewer", "Platform Team": "operator"}',
        """'{"Platform Team": "admin", "org:staff": "viewer"}'""",
        '{"admin": ["Platform Team"], "viewer": ["org:staff", "Platform Team"], "operator": []}',
    ],
)
def test_every_way_to_write_the_roles_gives_the_same(load, typed):
    assert load(ROLES=typed).oidc_roles == {"Platform Team": "admin", "org:staff": "viewer"}


def test_json_takes_any_name(load):
    assert load(ROLES='{"cn=ops,ou=groups": "operator"}').oidc_roles == {"cn=ops,ou=groups": "operator"}


@pytest.mark.parametrize("end", ["", "/", "/.well-known/openid-configuration", " "])
def test_the_issuer_may_be_pasted_in_any_form(load, end):
    assert load(ISSUER=f"HTTPS://id.example.com/realm{end}").oidc_issuer == "https://id.example.com/realm"


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [
        ("ROLES", "ops=admn,staff=viewer", "role in entry 1 must be viewer, operator or admin"),
        ("ROLES", "admin=ops", "role in entry 1"),
        ("ROLES", "ops=admin,staff", "entry 2 is not group=role"),
        ("ROLES", "ops=", "role in entry 1"),
        ("ROLES", "=admin", "entry 1 needs a group's name"),
        ("ROLES", "cn=ops,ou=groups=admin", "needs JSON"),
        ("ROLES", '{"ops": "admin",}', "not valid JSON"),
        ("ROLES", '{"ops": null}', "role in entry 1"),
        ("ROLES", '{"admin": []}', "names no group"),
        ("ROLES", "{}", "names no group"),
        ("ISSUER", "id.example.com", "must be a URL"),
        ("ISSUER", "http://id.example.com", "must start with https://"),
        ("ISSUER", "https://me:s3cret@id.example.com", "no login, query or fragment"),
        *((name, blank, "only partly set up") for name in WHOLE for blank in ("", " ")),
    ],
)
def test_a_wrong_or_missing_setting_is_named(load, name, value, said):
    with pytest.raises(SettingsError) as caught:
        load(**{name: value})
    assert f"RUNGUARD_OIDC_{name}" in str(caught.value) and said in str(caught.value)
    assert "s3cret" not in str(caught.value)
