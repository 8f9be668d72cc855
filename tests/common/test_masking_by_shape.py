"""Secrets with no name, and personal numbers, are masked wherever they stand. All of them are made up."""

import json
import random
import string
from urllib.parse import quote

import pytest

from runguard.common.masking.redact import mask, mask_name, preview
from runguard.wire import Call

SECRETS = [
    *("Zq9hunter2Secret77", "Tr0ub4dor&3", "P@ssw0rd!", "Summer2024!", "MyPassword123"),
    *("Blue7Horse42", "xK9#mP2$vL5n"),
    *("c0rr3cth0rs3", "k3j4h5g6f7d8s9a0", "qzvxkwjrmtpbnhgd", "JBSWY3DPEHPK3PXP", "aB3d-Xk9p-Qw2e-Lm5n"),
    *("9f86d081884c7d659a2feaa0c55ad015", "key-3ax6xnjp29jd6fds4gc373sgvjxteol0", "dXNlcjpodW50ZXIyMjIy"),
    *("wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY", "SG.x7Kq2Lm9PzRt4Vw8Yb3NcA.Hd5Jf6Gs1Qe0UiOp"),
    *("VK7JG-NPHTM-C97JM-9MPGT", "p@ssw0rd", "Tr0ubadour", "dragon99!"),
    *("Winter2024", "Lantern7Orchid", "mb4tiger8lantern31", "re_Xk29LmQp7RtZ4vBn8WcY3hJd", "4111/1111/1111/1111"),
    *("4242 4242 4242 4242", "5555-5555-5555-4444", "378282246310005", "3782 822463 10005", "6011.1111.1111.1117"),
    *("42 42 42 42 42 42 42 42", "078-05-1120", "130 692 544", "529.982.247-25", "AB 12 34 56 C", "12345678Z"),
    *("X1234567L", "RSSMRA85T10A562S", "2 55 08 14 168 025 38", "811228-9874", "131052-308T", "756.9217.0769.85"),
    *("2341 2341 2346", "ABCPE1234F", "11010519491231002X", "900101-1234567", "S1234567D", "HEGG560427MVZRRL04"),
    *("DE89 3704 0044 0532 0130 00", "GB82WEST12345698765432"),
    *("9f3b7c1e5a2d8f60", "7D2F9B41E6A0C385F1B7D904", "Mariposa88", "iloveyou2much", "k3Yr1ng_x9Q"),
    *("Test1234!", "Welcome1", "Server@2024"),
]  # fmt: skip
PLACES = [
    lambda secret: secret,
    lambda secret: f"Use {secret}, then tell me.",
    lambda secret: f"deploy --with '{secret}' now",
    lambda secret: {"steps": [{"do": ["a", secret]}]},
    lambda secret: {"body": json.dumps({"note": f"one\n{secret}\ntwo"})},
    lambda secret: {secret: 1},
    lambda secret: f"https://a.example/v1/{quote(secret)}/run",
    lambda secret: f"https://a.example/?next={quote('/b?x=' + quote(secret, safe=''), safe='')}",
    lambda secret: f"请使用{secret}付款",
]


@pytest.mark.parametrize("secret", SECRETS)
def test_a_secret_is_masked_wherever_it_stands(secret):
    for place in PLACES:
        shown = preview(Call.of("run", place(secret)).text)
        assert "[masked]" in shown
        assert not [at for at in range(len(secret) - 3) if secret[at : at + 4] in shown], shown
        assert mask(shown) == shown
    for padding in range(280, 300, 3):
        assert secret[:4] not in preview(f"{'.' * padding} {secret}")


@pytest.mark.parametrize(
    "password",
    ["Tr[ou]b4,dor", "p(9Lx){Qe,2", "Blue,Sky42", "correct-horse-battery-staple7", "Tiger.Lamp.River.42"],
)
def test_a_password_with_punctuation_is_masked_whole(password):
    assert (
        mask(f'Try {password}, or ({password}) or "{password}".')
        == 'Try [masked], or ([masked]) or "[masked]".'
    )


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("bob:swordfish@tcp(db:3306)/shop", "bob:[masked]@tcp(db:3306)/shop"),
        ("https://Zq9hunter2Secret77@git.example/a.git", "https://[masked]@git.example/a.git"),
        (
            "https://a.example/?next=%2Fa%3Fpassword%3Dfish",
            "https://a.example/?next=%2Fa%3Fpassword%3D[masked]",
        ),
        ("https://a.example/s/x7Kq2Lm9PzRt4Vw8/sse?page=2", "https://a.example/s/[masked]/sse?page=2"),
        ('{"selector":"#password","text":"open sesame"}', '{"selector":"#password","text":"[masked]"}'),
        ('{"text":"fish","element":"Password box"}', '{"text":"[masked]","element":"Password box"}'),
        ('{"name":"pin","text":"a","value":"b"}', '{"name":"pin","text":"[masked]","value":"[masked]"}'),
        ("page.fill('#password', 'fish')", "page.fill('#password', '[masked]')"),
        ("get_by_label('Password').fill('fish')", "get_by_label('Password').fill('[masked]')"),
        ("log in as bob with hunter2", "log in as bob with [masked]"),
        ('{"tokens":{"github":"fish"}}', '{"tokens":"[masked]"}'),
        ("the passphrase is red horse staple.", "the passphrase is [masked]."),
        ("sync bob:fish@db.example", "sync bob:[masked]@db.example"),
        ("sqlplus scott/tiger@db.example:1521/shop", "sqlplus scott/[masked]@db.example:1521/shop"),
        ("mongosh -u root -p fish admin", "mongosh -u root -p [masked] admin"),
        ("machine a.example login bob password fish", "machine a.example login bob password [masked]"),
        ("smtp.login('bob', 'fish')", "smtp.login('bob', '[masked]')"),
        ("Das Passwort lautet Sonnenblume", "Das Passwort lautet [masked]"),
        ("пароль: ромашка", "пароль: [masked]"),
        ("{&quot;secret&quot;:&quot;fish&quot;}", '{"secret":"[masked]"}'),
        ("My password is swordfish", "My password is [masked]"),
        ("echo fish | docker login --password-stdin", "echo [masked] | docker login --password-stdin"),
        ("sshpass -p fish ssh a.example", "sshpass -p [masked] ssh a.example"),
        ("card 4242 4242 4242 4242 12 28 cvv 123", "card [masked] 12 28 cvv [masked]"),
        ('{"n":4242424242424242,"cvc":"123"}', '{"n":"[masked]","cvc":"[masked]"}'),
        ('{"ssn":"078051120","passport_no":"X1234567"}', '{"ssn":"[masked]","passport_no":"[masked]"}'),
        ("the API key is 123e4567-e89b-42d3-a456-426614174000", "the API key is [masked]"),
    ],
)
def test_a_secret_with_no_shape_is_known_by_its_place(text, shown):
    assert mask(text) == mask(shown) == shown


@pytest.mark.parametrize(
    "text",
    [
        "refund policy for order 48213, #W2378156, ORD-2024-A1B2C3, 112-4567890-1234567 and 1Z999AA10123456784",
        "pytest tests/test_utf8_paths.py -k checkout src/main/java/com/acme/OAuth2AuthenticationFilter.java",
        "https://shop.example/api/v2/orders?page=3&sortBy=createdAt&q=red%20shoes#Section2",
        "gpt-4o-mini claude-3-5-sonnet-20241022 Qwen2.5-72B-Instruct Mixtral-8x7B-Instruct-v0.1 Qwen3-235B-A22B",
        "2026-03-02T10:00:00.123Z 20260302T100000Z 1772445600000 0.4242424242424242 192.168.100.200 +1 415 555 0132",
        "convertUtf8ToBase64 XMLHttpRequest Float64Array ResNet50V2 getUserByIdV2 EC2InstanceType iPhone15Pro",
        "mia_li_3668 credit_card_4421486 MAX_RETRY_COUNT x86_64-linux-gnu v1.2.3-rc.1 react@18.2.0 Mia2@a.example",
        "123e4567-e89b-42d3-a456-426614174000 _id=507f1f77bcf86cd799439011 01ARZ3NDEKTSV4RRFFQ69G5FAV",
        "Order#48213 Report2024.docx https://a.example/Caf%C3%A9_M%C3%BCller login as user123 12:30@Room/4",
        '{"tokens":{"input":5}}',
        "find . -user bob -print; ssh -p 2222 deploy@web01; su root@localhost; grep -h x -A 3 notes",
        "text-embedding-3-large test_parse_header_2 Section12 items[0].map((a,b)=>a+b) <h2>Executive ^[A-Za-z0-9_]+$",
        "chrome --user-data-dir=/tmp/a -url=b; python -u run.py --size=3",
        "The event 507f1f77bcf86cd799439011 of 2026-03-02 10:00:00 is ORD-20260302-0001",
        "Isaac Asimov&#39;s Robot City",
        "git show 9fceb02d0ae598e95dc970b74767f19372d61af8 9fceb02",
        '{"request_id":"9f86d081884c7d659a2feaa0c55ad015"}',
        "call_x7Kq2Lm9PzRt4Vw8Yb3NcAHd toolu_01A09q90qw90lq917835lq9 cus_NffrFeUfNV2Hib",
        "kubectl logs web-7d4b9c8f6d-x2k9p i-0abcd1234efa56789 Report_Q3_2024_Final.xlsx =SUM(Sheet1!A1:B20)",
        "Geschwindigkeitsbegrenzung Schwarzenegger Krzyzewski strengths internationalization",
        "The password is incorrect. Login failed with oauth2 and sha256; reset the password to continue",
        '{"selector":"#search","text":"password reset"}',
        "from:mia@a.example nginx:1.27@sha256:ab 4242 4242 4242 4241 978-0-306-40615-7",
    ],
)
def test_ordinary_arguments_stay_readable(text):
    assert preview(text) == text


@pytest.mark.parametrize(
    ("alphabet", "length"),
    [
        (string.ascii_letters + string.digits, 16),
        (string.ascii_letters + string.digits + "+/", 40),
        (string.ascii_letters + string.digits + "-_", 43),
        (string.ascii_letters, 24),
        ("0123456789abcdef", 16),
        (string.ascii_lowercase + string.digits, 24),
        (string.ascii_uppercase + "234567", 32),
        (string.ascii_letters + string.digits + "!@#$%^&*", 20),
    ],
    ids=lambda value: str(value)[-4:],
)
def test_random_keys_are_masked(alphabet, length):
    chance = random.Random(1)
    keys = ["".join(chance.choices(alphabet, k=length)) for _ in range(300)]
    assert sum(len(mask(key).replace("[masked]", "")) > length // 3 for key in keys) <= 6


def test_tools_that_differ_only_in_what_is_masked_keep_different_names():
    one, other = (mask_name(f"GET https://a.example/{key}") for key in SECRETS[8:10])
    assert one != other == mask_name(other)
    assert one.startswith("GET https://a.example/[masked]")


@pytest.mark.parametrize("number", ["123-456-789", "4821 3394 1102", "123-45-6789"])
def test_an_order_number_in_a_national_ids_layout_stays_readable(number):
    for text in (f"refund order {number}", f'{{"invoice_no": "{number}"}}'):
        assert mask(text) == text
    assert mask(f"my number is {number}") == "my number is [masked]"
