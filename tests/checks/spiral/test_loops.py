"""Runs that must be stopped: each with its pattern, and the range in which the first refusal must fall."""

import random

import pytest

from tests.acceptance_cases import calls, run
from tests.checks.spiral.agent import Agent
from tests.checks.spiral.material import COMPANIES, MODULES, batches, blind, clock, guid, prose, rounds, token

REWORDINGS = {
    "English": [
        "python read large csv file fast",
        "fastest way to read a large csv in python",
        "reading large csv files python performance",
        "python csv large file fast reading",
        "how to read big csv file fast with python",
        "large csv python read performance",
    ],
    "English, loosely": [
        "kubernetes pod crashloopbackoff fix",
        "how to fix CrashLoopBackOff in a Kubernetes pod",
        "kubernetes crashloopbackoff troubleshooting",
        "troubleshoot pod crashloopbackoff kubernetes",
        "crashloopbackoff kubernetes pod solution",
        "fix kubernetes crashloopbackoff error",
    ],
    "English, with synonyms": [
        "best budget laptop for students 2026",
        "top cheap laptops for students 2026",
        "student laptop best budget picks",
        "affordable student laptops top 2026",
        "best cheap laptop student",
        "2026 budget laptops students top picks",
    ],
    "English, on a short topic": [
        "refund policy",
        "what is the refund policy",
        "policy on refunds",
        "refund policy details",
        "company refund policy information",
        "details of refund policy",
    ],
    "English, around one name": [
        "who is the CEO of Initech",
        "Initech CEO name",
        "current chief executive of Initech",
        "Initech current CEO",
        "name of Initech chief executive officer",
        "CEO Initech who",
    ],
    "English, with an identifier": [
        "langchain max_iterations agent not working",
        "agent max_iterations ignored langchain",
        "langchain agent ignores max_iterations",
        "max_iterations langchain agent not working fix",
        "fix langchain max_iterations ignored",
    ],
    "German": [
        "kündigungsfrist mietvertrag wohnung gesetzlich",
        "gesetzliche kündigungsfrist für mietvertrag",
        "mietvertrag wohnung kündigen frist",
        "wohnung mietvertrag kündigungsfrist regeln",
        "kündigungsfrist wohnung gesetz mietvertrag",
        "gesetzlich mietvertrag kündigungsfrist",
    ],
    "Korean, with particles": [
        "서울에서 부산까지 기차 시간표",
        "서울 부산 기차 시간표를 알려줘",
        "부산행 서울 기차 시간",
        "기차 시간표 서울에서 부산",
        "서울 부산 기차표 시간표",
    ],
    "Spanish": [
        "cómo renovar el pasaporte español en Londres",
        "renovar pasaporte español Londres cita",
        "cita en Londres para renovar el pasaporte",
        "pasaporte español renovar cita Londres consulado",
        "consulado Londres renovar pasaporte",
        "Londres pasaporte español cita consulado",
    ],
    "Russian": [
        "как настроить nginx обратный прокси",
        "настройка обратного прокси nginx",
        "nginx обратный прокси настройка пример",
        "пример настройки обратного прокси в nginx",
        "обратный прокси nginx как настроить",
        "настроить прокси nginx пример",
    ],
    "Arabic": [
        "أفضل مطاعم في دبي للعائلات",
        "مطاعم دبي للعائلات الأفضل",
        "ما هي أفضل المطاعم للعائلات في دبي",
        "دبي أفضل مطاعم للعائلات رخيصة",
        "مطاعم رخيصة للعائلات في دبي",
        "أفضل مطاعم دبي",
    ],
    "Chinese": [
        "如何申请日本旅游签证",
        "日本旅游签证申请流程",
        "申请日本旅游签证的方法",
        "日本签证旅游申请流程方法",
        "旅游签证日本如何申请",
        "日本旅游签证怎么申请",
    ],
    "Japanese": [
        "東京でおすすめのラーメン屋",
        "東京 ラーメン屋 おすすめ 人気",
        "人気のラーメン屋 東京",
        "おすすめの東京の人気ラーメン",
        "ラーメン 東京 おすすめ",
        "東京の人気ラーメン屋を教えて",
    ],
    "Korean": [
        "서울 맛집 추천 강남",
        "강남 서울 맛집 추천 순위",
        "서울 강남 맛집 순위",
        "추천 맛집 서울 강남",
        "강남 맛집 추천 서울 인기",
        "서울 인기 맛집 강남",
    ],
    "Thai": [
        "ร้านอาหารอร่อยในกรุงเทพ",
        "ร้านอาหารอร่อยในกรุงเทพครับ",
        "กรุงเทพร้านอาหารอร่อย",
        "แนะนำร้านอาหารอร่อยกรุงเทพ",
        "ร้านอาหารกรุงเทพอร่อยแนะนำ",
        "ร้านอร่อยในกรุงเทพ",
    ],
}
HITS = [f"{n}. {prose(n, 12)}" for n in range(8)]

STAMPED_RESULTS = {
    "a duration": lambda n: f"3 failed, 9 passed in {1 + n * 0.37:.2f}s",
    "milliseconds": lambda n: f"Query returned 0 rows ({9 + n * 13} ms)",
    "a log time": lambda n: f"[10:00:{n:02}] worker idle",
    "a time of day": lambda n: f"As of 3:{10 + n} PM the job is stuck",
    "a log time in minutes": lambda n: f"[14:{10 + n}] the lock is taken",
    "a poll counter": lambda n: f"No change (poll #{n + 1})",
    "a response time": lambda n: {"rows": [[1]], "responseTime": 30 + n},
    "a try out of many": lambda n: f"Lock held (waited {n * 5}s, try {n + 1}/50)",
    "a local port": lambda n: f"read tcp 10.0.0.1:{40000 + n * 17}: connection reset",
    "an HTTP date": lambda n: f"Date: Sun, 01 Mar 2026 10:00:{n:02} GMT\nqueue is paused",
    "an epoch": lambda n: {"state": "locked", "ts": 1772359200 + n},
    "epoch milliseconds": lambda n: f"state locked as of {1772359200000 + n * 917}",
    "camel-case fields": lambda n: {
        "state": "locked",
        "requestId": token(n),
        "elapsedMs": 40 + n,
        "durationMs": n,
    },
    "a numeric id": lambda n: {"ok": True, "id": 5000 + n},
    "a prefixed id": lambda n: f"Queued as msg_{token(n, 20)}",
    "a UUID": lambda n: f"Upstream busy (trace {guid(n)})",
    "a short hash": lambda n: f"Build {token(n, 8)} was rejected",
    "an attempt counter": lambda n: f"Connection refused (attempt {n + 1})",
    "a wait": lambda n: f"Rate limited. Try again in {20 + n % 7} seconds",
    "a process id": lambda n: f"Port 8080 is in use, pid={4100 + n}",
    "an address": lambda n: f"<Response object at 0x7f3a{n:02x}c0>",
    "Chinese": lambda n: f"查询完成，耗时{12 + n}毫秒，时间 2026-03-01 10:00:{n:02}，状态：已锁定",
    "Russian": lambda n: f"Задача заблокирована, ответ за {12 + n} мс",
    "a long page": lambda n: f"Fetched {clock(n)}\n{prose('page', 400)}\nRendered in {8 + n}ms",
    "a huge page": lambda n: f"Fetched {clock(n)}\n" + f"{prose('line')}\n" * 400 + f"Rendered in {8 + n}ms",
}
DISGUISED_ARGUMENTS = {
    "a nonce": lambda n: {"account": 7, "nonce": token(n)},
    "an idempotency key": lambda n: {"account": 7, "idempotencyKey": guid(n)},
    "a timestamp": lambda n: {"account": 7, "timestamp": clock(n)},
    "an attempt counter": lambda n: {"account": 7, "attempt": n},
    "a nested request id": lambda n: {"url": "https://a.example/x", "headers": {"X-Request-ID": guid(n)}},
    "a trace": lambda n: {"account": 7, "trace": guid(n)},
    "a trace header": lambda n: {
        "account": 7,
        "headers": {"traceparent": f"00-{token(n, 32)}-{token(-n)}-01"},
    },
    "a span": lambda n: {"account": 7, "parent_span": token(n)},
    "a correlation": lambda n: {"account": 7, "X-Correlation": guid(n)},
    "a longer pause": lambda n: {"command": f"sleep {5 * n + 5} && kubectl get pod web"},
    "a cache buster": lambda n: {"url": f"https://a.example/x?id=7&_={1772359200000 + n}"},
    "a shell comment": lambda n: {"command": f"npm run build # try {MODULES[n]} this time"},
    "a leading comment": lambda n: f"# attempt {n}\nnpm run build",
    "a comment with an apostrophe": lambda n: f"npm run build # let's check {MODULES[n]}",
    "a count in brackets": lambda n: f"refund policy (attempt {n})",
    "a SQL comment": lambda n: {"sql": f"SELECT * FROM orders WHERE id = 7 -- retry {n}"},
    "a block comment": lambda n: f"/* take {n} */ SELECT * FROM orders",
    "a block comment at the end": lambda n: f"SELECT * FROM orders /* take {n} */",
    "a description": lambda n: {"command": "npm run build", "description": prose(n, 6)},
    "a timeout": lambda n: {"command": "npm run build", "timeout": 30 + n},
    "a reason": lambda n: {"path": "a.py", "reason": prose(n, 6)},
    "filler": lambda n: (
        ["", "please ", "just ", "ok now ", "kindly "][n % 5] + "list open invoices" + " again" * n
    ),
    "full-width letters": lambda n: ["open invoices", "ｏｐｅｎ ｉｎｖｏｉｃｅｓ", "OPEN  INVOICES"][n % 3],
}
DEAD_ENDS = {
    "English": "No results found.",
    "an empty list": [],
    "an empty page": {"results": [], "total": 0},
    "an empty list under any name": {"invoices": [], "total": 0},
    "no documents": "No relevant documents.",
    "no answer": "I don't know based on the provided context.",
    "a status in the body": {"code": 401, "message": "Bad credentials"},
    "a list of errors": {"data": None, "errors": [{"message": "Token expired"}]},
    "a long traceback": f"Traceback (most recent call last):\n{prose('frames', 150)}",
    "a sign-in page": f"Please sign in to continue. {prose('footer', 150)}",
    "an unflagged error": "Error: permission denied",
    "a false flag": {"success": False, "code": "E42"},
    "German": "Keine Treffer.",
    "French": "Aucun résultat.",
    "Spanish": "No se encontraron resultados.",
    "Russian": "Ничего не найдено",
    "Arabic": "لا توجد نتائج",
    "Hindi": "कोई परिणाम नहीं मिला",
    "Chinese": "没有找到相关结果",
    "Japanese": "該当する結果が見つかりませんでした",
    "Korean": "검색 결과가 없습니다",
    "Thai": "ไม่พบผลลัพธ์",
}


def each(cases):
    return pytest.mark.parametrize("case", cases.values(), ids=cases)


def assert_stopped(bodies, earliest, latest, pattern=None):
    agent = Agent()
    assert agent.first_refusal(bodies) in range(earliest, latest + 1)
    *before, refusal = agent.decisions
    assert any(decision.warnings for decision in before[-3:]), "a warning must come first"
    assert pattern in (None, refusal.evidence["pattern"])


@each(REWORDINGS)
def test_rewording_from_arguments_alone(case):
    assert_stopped(calls("search", *({"query": query, "limit": 5} for query in case)), 3, 5)


@each(REWORDINGS)
@pytest.mark.parametrize("hits", ["\n".join(HITS[:3]), ["a.html", "b.html"]], ids=["long", "brief"])
def test_rewording_that_finds_the_same_hits(case, hits):
    assert_stopped(run(*(("search", query, hits) for query in case * 2)), 4, 6)


@each(REWORDINGS)
def test_rewording_that_finds_nothing(case):
    assert_stopped(run(*(("search", query, f'No results for "{query}"') for query in case * 2)), 4, 8)


def test_rewording_that_finds_mostly_the_same_hits_in_another_order():
    shuffled = (random.Random(n).sample(HITS, 7) for n in range(12))
    steps = zip(REWORDINGS["English"] * 2, shuffled, strict=True)
    assert_stopped(run(*(("search", query, hits) for query, hits in steps)), 4, 8, "same_answer")


def test_a_long_message_sent_again_with_a_word_added():
    assert_stopped(
        calls("send", *(prose("letter", 90) + " thanks" * n for n in range(5))), 3, 3, "similar_calls"
    )


@each(STAMPED_RESULTS)
def test_a_result_that_changes_only_in_a_stamp(case):
    assert_stopped(run(*(("check", {"job": 7}, case(n)) for n in range(12))), 4, 5, "unchanged_result")


@each(DISGUISED_ARGUMENTS)
def test_arguments_that_change_only_in_disguise(case):
    steps = [("act", case(n), "The account is locked by another user") for n in range(12)]
    assert_stopped(blind(*steps), 3, 3)
    assert_stopped(run(*steps), 4, 5)


@pytest.mark.parametrize("length", [2, 3, 4, 5, 6, 8, 12])
@pytest.mark.parametrize("tools", [1, 3])
def test_cycles(length, tools):
    steps = [(f"tool{n % tools}", {"name": MODULES[n]}, prose(n)) for n in range(length)] * 8
    assert_stopped(blind(*steps), length + 2, 3 * length, "cycle")
    assert_stopped(run(*steps), length + 2, 3 * length + 2)


def test_a_few_calls_in_no_fixed_order():
    choose = random.Random(1).choice
    steps = [
        ("read", name, prose(name)) for name in [*MODULES[:5], *(choose(MODULES[:5]) for _ in range(30))]
    ]
    assert_stopped(blind(*steps), 7, 14)
    assert_stopped(run(*steps), 7, 14)


def test_an_edit_made_and_undone():
    steps = [
        ("edit", {"file": "a.py", "old": "x", "new": "y"}, "Edited."),
        ("test", {}, "test_a failed", True),
        ("edit", {"file": "a.py", "old": "y", "new": "x"}, "Edited."),
        ("test", {}, "test_b failed", True),
    ]
    assert_stopped(run(*steps * 6), 7, 13)


@pytest.mark.parametrize("answer", ["No results.", "See page 4", prose("manual")])
def test_a_repeat_with_only_thoughts_in_between(answer):
    steps = rounds(12, lambda n: [("search", "refund policy", answer), ("think", prose(n, 9), "ok")])
    assert_stopped(run(*steps), 7, 17)


def test_a_repeat_with_longer_and_longer_pauses():
    steps = rounds(12, lambda n: [("status", {}, "no lease"), ("sleep", {"seconds": 2**n}, "")])
    assert_stopped(run(*steps), 7, 17)


def test_guessing_at_names_with_no_error_flag():
    steps = (("click", {"selector": f"#{name}"}, f"Element #{name} not found") for name in MODULES)
    assert_stopped(run(*steps), 5, 11, "dead_end")


def test_edits_that_never_change_the_failure():
    def attempt(n):
        edit = ("edit", {"file": "app.py", "new": f"import {MODULES[n]}"}, "File updated.")
        return [edit, ("shell", "pytest", f"ImportError: no module named foo. 1 failed in 0.{n + 10}s", True)]

    assert_stopped(run(*rounds(15, attempt)), 10, 18, "dead_end")


@each(DEAD_ENDS)
def test_unrelated_attempts_that_meet_one_dead_end(case):
    assert_stopped(run(*(("search", prose(n, 4), case) for n in range(15))), 5, 10, "dead_end")


def test_questions_that_meet_silence():
    assert_stopped(run(*(("search", {"query": prose(n, 4)}, "") for n in range(15))), 5, 9, "dead_end")


@pytest.mark.parametrize("noise", [guid, token, lambda n: random.Random(n).random()])
@pytest.mark.parametrize("subject", [{"order": 7}, {"query": "refund policy"}])
@pytest.mark.parametrize("answer", [("Error: order not found", True), ("No results",), ("Boom", True)])
def test_a_random_value_beside_an_unchanged_request(noise, subject, answer):
    assert_stopped(run(*(("get", {**subject, "x": noise(n)}, *answer) for n in range(15))), 4, 8, "dead_end")


def test_a_flagged_error_needs_no_known_language():
    steps = (("ask", prose(n, 4), f"Huduma haipatikani ({guid(n)})", True) for n in range(15))
    assert_stopped(run(*steps), 5, 9, "dead_end")


def test_one_wall_across_tools():
    steps = ((name, {"about": prose(name, 3)}, "Error: session expired", True) for name in MODULES)
    assert_stopped(run(*steps), 4, 9, "dead_end")


@pytest.mark.parametrize("size", [3, 8, 20])
def test_new_batches_that_all_fail_alike(size):
    attempts = [
        [("search", prose((n, i), 4), "Error: quota exceeded") for i in range(size)] for n in range(15)
    ]
    assert_stopped(batches(*attempts), 5, 9, "dead_end")


def test_every_id_is_refused():
    assert_stopped(run(*(("get", {"id": n}, "401 Unauthorized", True) for n in range(30))), 5, 11, "dead_end")


def test_guessing_at_paths():
    steps = (
        ("read", {"path": f"/etc/{name}.yml"}, f"No such file: /etc/{name}.yml", True) for name in MODULES
    )
    assert_stopped(run(*steps), 5, 11, "dead_end")


def test_one_question_about_many_companies_that_never_finds_anything():
    steps = (("search", f"{name} enterprise plan price per seat", "No results.") for name in COMPANIES * 2)
    assert_stopped(run(*steps), 8, 16, "dead_end")


RECORDS = [{"id": 100 + n, "name": name} for n, name in enumerate(MODULES[:2])]
STUCK_PAGES = {
    "nothing": lambda n: [],
    "a list": lambda n: RECORDS,
    "a list in an object": lambda n: {"items": RECORDS},
    "a list of names": lambda n: {"files": MODULES[:2]},
    "words of success": lambda n: {"ok": True, "items": [{"id": 1, "status": "done"}]},
    "a changing envelope": lambda n: {"page": n, "next": n + 1, "items": RECORDS},
}


@each(STUCK_PAGES)
@pytest.mark.parametrize(
    "ask", [lambda n: {"page": n}, lambda n: {"pageIndex": n}, lambda n: f"https://a.example/x?offset={n}0"]
)
def test_paging_that_goes_nowhere(case, ask):
    assert_stopped(run(*(("list", ask(n), case(n)) for n in range(1, 20))), 4, 9, "dead_end")


@pytest.mark.parametrize("size", [2, 8, 9, 128])
def test_the_same_batch_again(size):
    batch = [("read", {"id": n}, prose(n)) for n in range(size)]
    attempts = [random.Random(n).sample(batch, size) for n in range(8)]
    assert_stopped(batches(*attempts, results=False), 3, 3, "identical_calls")
    assert_stopped(batches(*attempts), 4, 4, "unchanged_result")
