"""Secrets of every shape are masked wherever the preview is cut, and ordinary text is not."""

import json
import shlex
import string

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runguard.checks.call_target import target_of
from runguard.common.masking.redact import mask, mask_within, preview
from runguard.wire import Call

MARK = "Zq"  # every piece of a secret has it, and no other text does
TEXTS = [
    "Authorization: Token Zq1",
    "Proxy-Authorization: ApiKey Zq1",
    'Authorization: Digest username="Zq1", realm="Zq 2", response="Zq3"',
    "authorization: AWS4-HMAC-SHA256 Credential=Zq1/s3, SignedHeaders=host;Zq2, Signature=Zq3",
    "curl -H 'Authorization: Token Zq1' https://a.example",
    'curl -H "Cookie: a=Zq1; sessionid=Zq2" https://a.example',
    'HTTP/1.1 200 OK\r\nSet-Cookie: a="Zq1"; b=Zq2; Path=/\r\nServer: x',
    "HTTP_AUTHORIZATION=Token Zq1",
    '[["Accept", "*/*"], ["Authorization", "Token Zq1"]]',
    "[(b'cookie', b'a=Zq1; b=Zq2')]",
    '["Authorization: Token Zq1", "Accept: */*"]',
    '[{"name": "X-Api-Key", "value": "Zq1"}]',
    '[{"value": "Zq1", "name": "Authorization"}]',
    "env:\n  - name: DB_PASSWORD\n    value: Zq1 Zq2\n",
    '{"credentials": {"pass": "Zq1", "more": ["Zq2", {"a": "}Zq3"}]}}',
    "{'token': {'value': 'Zq1'}, 'n': 1}",
    "Login(user='bob', password=SecretStr('Zq1 Zq2'))",
    "db:\n  credentials:\n    user: Zq1\n\n    login: 'Zq2'\n    more: Zq3\n  port: 1",
    "secrets:\n- Zq1\n- Zq2\nport: 1",
    "password: |\n  Zq1\n  Zq2\nport: 1",
    "password: Zq1 Zq2, Zq3",
    "password: 'Zq1''Zq2'",
    "{user: bob, pass: Zq1 Zq2, port: 1}",
    "[db]\npassword = Zq1 Zq2\n",
    "DB_PASS=Zq1 dbPass=Zq2 pw=Zq3 STRIPE_KEY=Zq4",
    "PASSWORD=Zq1&Zq2;Zq3,Zq4}Zq5 ./run",
    "cd x&&TOKEN=Zq1&Zq2",
    "PASSWORD=Zq1\\ Zq2",
    "PASSWORD=[Zq1]Zq2",
    "os.environ['API_KEY'] = 'Zq1'",
    "curl -u bob:Zq1 https://a.example",
    "curl -sSu 'bob:Zq1 Zq2' https://a.example",
    "curl --user=Zq1: https://a.example",
    '["curl", "-u", "bob:Zq1"]',
    '["login", "--password", "Zq1"]',
    "mysql -u root -pZq1 shop",
    "<password>Zq1 Zq2</password>",
    "redis://:Zq1@Zq2@cache:6379/0",
    "postgres://bob:123/Zq1@db/shop",
    "https:\\/\\/bob:Zq1@a.example",
    "https://Zq1Zq1Zq1Zq1Zq1Zq1Zq1Zq1@git.example/a.git",
    "İİİİ password=Zq1",
    "sent X-Auth: ApiKey Zq1 and got auth: Digest Zq2",
    'proxy_set_header Authorization "Token Zq1";',
    "CREATE USER bob WITH PASSWORD 'Zq1 Zq2'",
    '{"auth_header": "Token Zq1", "cookieString": "a=b; c=Zq2"}',
    '{"secret_data": {"value": "Zq1"}, "SecretString": "Zq2"}',
    '{"password_plain": "Zq1", "password_again": "Zq2", "private_key_pem": "Zq3"}',
    '{"key": "Authorization", "type": "text", "enabled": true, "value": "Token Zq1"}',
    "X-Hub-Signature-256: sha256=Zq1\nDD-APPLICATION-KEY: Zq2\nx-functions-key: Zq3",
    "sessionid=Zq1 https://a.example/x;JSESSIONID=Zq2 https://a.example/?PHPSESSID=Zq3",
    "redis-cli -h cache -a Zq1 ping",
    "docker login -u bob -p Zq1",
    "https://discord.com/api/webhooks/123/Zq1aaaaaaaaaaaaaaaaaaaaZq2",
    "https://api.telegram.org/bot123:Zq1aaaaaaaaaaaaaaaaaaaaZq2/sendMessage",
    "CREATE USER bob IDENTIFIED BY 'Zq1 Zq2';",
    "create user bob identified by 'Zq1';",
    "redis-cli -h cache \\\n  -a Zq1 ping",
]


def nested(text, depth):
    for _ in range(depth):
        text = json.dumps({"body": text})
    return text


@pytest.mark.parametrize("text", TEXTS)
def test_a_secret_is_masked_at_any_depth_and_wherever_it_is_cut(text):
    for depth in range(3):
        shown = mask(nested(text, depth))
        assert MARK not in shown and "[masked]" in shown
        for padding in range(200, 300, 7):
            assert MARK not in preview(nested(f"{'.' * padding}\n{text}", depth))


@pytest.mark.parametrize(
    "text",
    [
        '{"max_tokens": 100, "input_tokens": 5, "tokens": 7, "key": "title", "session_id": "s1"}',
        '{"passed": 3, "passenger": {"name": "Mia"}, "bypass": "yes", "author": "Li", "pass": true}',
        "3 passed: all good, compass=north",
        "--- PASS: TestLogin (0.1s)",
        '{"prompt":"Enter your password:","next":1}',
        '{"fields": ["user", "password", "email"]}',
        "✓ PASS: Created the order",
        '["Token", "FUNCTION", "DO"]',
        "if token == other:",
        "send <token> with it",
        "php artisan auth:clear",
        "https://medium.com/@name",
        "http://host:8080/@scope/pkg",
        "http://registry:4873/pkg@1.2.3",
        "https://a.example:8443/users/mia@b.example",
        "http://api:8080/find?to=mia@b.example",
        "http://[::1]:80/@me and ssh://git@a.example:22/x",
        "docker run -u 1000:1000 app",
        "docker login -u bob && docker run -p 8080:80 app",
        "redis-cli ping\nls -a folder",
        '{"prompt":"Enter your password ","next":"the authorization token expired"}',
        "unexpected token 'else' in session_id=s1",
    ],
)
def test_ordinary_text_is_kept(text):
    assert preview(text) == text


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://a.example/?token=x&page=2", "https://a.example/?token=[masked]&page=2"),
        ("PASSWORD=a&b ./run --fast", "PASSWORD=[masked] ./run --fast"),
        ('curl -H "Authorization: Basic eA==" a.example', 'curl -H "Authorization: [masked]" a.example'),
        ("Cookie: a=b; c=d\nAccept: */*", "Cookie: [masked]\nAccept: */*"),
        ("db:\n  secret:\n    a: b\n  port: 1", "db:\n  secret:[masked]\n  port: 1"),
        ('{"token":{"a":[1]},"pass":12,"q":"x"}', '{"token":"[masked]","pass":"[masked]","q":"x"}'),
        ("https://bob:p@ss/w@a.example/x", "https://bob:[masked]@a.example/x"),
        ("https://bob:pw@a.example/@scope/pkg", "https://bob:[masked]@a.example/@scope/pkg"),
    ],
)
def test_what_surrounds_a_secret_is_kept(text, shown):
    assert mask(text) == mask(shown) == shown


def secrets(characters):
    pieces = st.lists(st.text(characters, max_size=2), min_size=1, max_size=8)
    return st.builds(
        lambda parts, times: MARK + (MARK.join(parts) + MARK) * times, pieces, st.sampled_from([1, 40])
    )


names = st.sampled_from(["password", "pass", "credentials", "accessToken", "X-Api-Key", "Cookie", "DB_PWD"])
any_secret = secrets(string.punctuation + " \né")
trees = st.recursive(
    any_secret,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(any_secret, inner, max_size=3),
    max_leaves=5,
)


@settings(max_examples=300)
@given(names, trees, st.sampled_from([json.dumps, repr]), st.integers(0, 2), st.integers(0, 300))
def test_nothing_under_a_secret_name_is_shown(name, tree, write, depth, padding):
    document = {"before": "." * padding, name: tree, "after": "kept"}
    text = nested(write(document), depth)
    assert MARK not in preview(text) + mask(text)
    if write is json.dumps:
        assert mask(text) == nested(write(document | {name: "[masked]"}), depth)


@settings(max_examples=200)
@given(secrets("&;,=@/:#?!%}])"), secrets(string.punctuation + " "), st.integers(0, 1))
def test_nothing_of_a_shell_value_is_shown(bare, quoted, depth):
    shown = mask(nested(f"PASSWORD={bare} TOKEN={shlex.quote(quoted)} ./run", depth))
    assert MARK not in shown


@settings(max_examples=300)
@given(
    st.sampled_from(["https", "HTTP", "postgresql+psycopg", "amqp"]),
    st.sampled_from(["bob", "", "bob@corp.example"]),
    st.sampled_from(["", "123", "/", "@"]),
    secrets("@/:#?&=!$%,;()<>"),
    st.sampled_from(["", "/v1?q=1", "/a/b#c"]),
    st.integers(0, 300),
)
def test_no_part_of_a_password_is_shown_or_taken_for_the_host(scheme, user, start, password, path, padding):
    call = Call.of(
        "fetch", {"a": "." * padding, "url": f"{scheme}://{user}:{start}{password}@a.example:81{path}"}
    )
    assert MARK not in preview(call.text)
    assert target_of(call)[0] == ("a.example:81" if scheme in ("https", "HTTP") else "")


@pytest.mark.parametrize(
    ("url", "host"),
    [
        ("https://medium.com/@name", "medium.com"),
        ("http://host:8080/@scope/pkg", "host:8080"),
        ("https://bob:pw@a.example/find?to=mia@b.example", "a.example"),
        ("https://bob:1234/Zq@a.example", "a.example"),
        ("https://bob:Zq Zq@a.example", "bob"),
        ("https://bob:Zq@" + "Zq" * 3000 + "@a.example", ""),
        ("http://[::1]:80/x", "[::1]:80"),
    ],
    ids=lambda value: value[:40],
)
def test_the_host(url, host):
    assert target_of(Call.of("fetch", {"url": url}))[0] == host


def test_evidence_is_masked_by_name_and_by_text():
    evidence = {"sent": {"token": [1], "urls": ["ftp://a:b@c"]}, "tokens": 3}
    assert mask_within(evidence) == {
        "sent": {"token": "[masked]", "urls": ["ftp://a:[masked]@c"]},
        "tokens": 3,
    }
