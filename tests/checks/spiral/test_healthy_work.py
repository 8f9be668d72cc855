"""Runs that must never be stopped."""

import itertools
import random

import pytest

from tests.acceptance_cases import calls, run
from tests.checks.spiral.agent import Agent
from tests.checks.spiral.material import (
    COMPANIES,
    MODULES,
    batches,
    blind,
    clock,
    guid,
    listed,
    prose,
    rounds,
    token,
)

CITIES = ["Paris", "London", "New York", "Rome"]
ASPECTS = ["pricing", "customer reviews", "revenue growth", "founders"]

SERIES = {
    "offsets": [{"sql": f"SELECT * FROM orders ORDER BY id LIMIT 100 OFFSET {n * 100}"} for n in range(30)],
    "pages in words": [
        "open invoices this year",
        *(f"open invoices this year page {n}" for n in range(2, 30)),
    ],
    "pages in a URL": [f"https://a.example/list?q=open+invoices&sort=date&page={n}" for n in range(30)],
    "UUIDs": [{"id": guid(n), "fields": "name email phone address company"} for n in range(30)],
    "commits": [f"git show --stat --format=full {token(n, 7)}" for n in range(30)],
    "files after two dashes": [f"git log --oneline -n 5 -- src/{name}.py" for name in MODULES],
    "line ranges": [{"command": f"sed -n '{n * 50},{n * 50 + 50}p' src/app/main.py"} for n in range(30)],
    "deeper folders": ["ls -la /srv/" + "/".join(MODULES[:n]) for n in range(1, 12)],
    "days": [{"report": "daily sales by region", "date": f"2026-03-{n:02}"} for n in range(1, 30)],
    "time slots": [{"room": "A", "start": clock(n)} for n in range(30)],
    "video frames": [{"video": "a.mp4", "timestamp": n * 5} for n in range(30)],
    "coordinates": [f"click at {x} {y}" for x, y in itertools.product(range(1, 5), repeat=2)],
    "sums": [f"1250 {operator} 48" for operator in ("+", "-", "*", "/", "%", "**")],
    "issue numbers": [f"summarise the discussion in issue # {n}" for n in range(30)],
    "headings": [{"file": "a.md", "content": f"# {name}"} for name in MODULES],
    "descriptions": [{"project": "shop", "description": f"Review the {name} module"} for name in MODULES],
    "companies": [f"what is the annual revenue of {name} in 2025 in US dollars" for name in COMPANIES],
    "companies named twice": [f"{name} pricing page and {name} enterprise plan cost" for name in COMPANIES],
    "lettered names": [f"look up the billing address and tax number of customer{c}" for c in "ABCDEFGHIJ"],
    "a grid": [f"{name} {aspect} report 2026" for name in COMPANIES[:5] for aspect in ASPECTS],
    "a grid the other way": [
        f"latest news on {name} {aspect}" for aspect in ASPECTS for name in COMPANIES[:3]
    ],
    "routes": [f"cheap direct flights from {a} to {b}" for a, b in itertools.permutations(CITIES, 2)],
    "comparisons": [f"compare {a} vs {b} cost of living" for a, b in itertools.combinations(CITIES, 2)],
    "languages": [
        f"translate 'your order has shipped' into {name}" for name in ("French", "Thai", "Urdu", "Zulu")
    ],
    "aspects of one subject": [
        "tesla model 3 price",
        "range of tesla model 3 in winter",
        "tesla model 3 safety rating",
        "who designed the tesla model 3",
        "insurance cost tesla model 3",
        "tesla model 3 battery warranty terms",
        "charging speed for a tesla model 3 at home",
    ],
    "research around one word": [
        "solar panel market size Europe",
        "solar inverter market share",
        "solar subsidies Germany 2025",
        "solar panel prices Germany",
        "Europe solar inverter manufacturers",
        "solar panel manufacturers China market share",
    ],
    "identifiers": [f"where is {name}_handler defined" for name in MODULES],
    "spans of time": [{"metric": "cpu", "span": f"{n}d"} for n in range(1, 9)],
    "trace files": [{"app": 1, "trace_file": token(n)} for n in range(9)],
    "Chinese cities": [
        f"{city}今天的天气怎么样" for city in listed("北京 南京 上海 海口 广州 杭州 苏州 福州")
    ],
    "Chinese chapters": [
        f"总结这本书第{n}章的主要内容" for n in listed("八 九 十 十一 十二 十三 十四 二十 二十一 二十二")
    ],
    "Japanese cities": [
        f"{city}の明日の天気を教えてください" for city in listed("東京 京都 大阪 さいたま つくば 札幌")
    ],
    "Thai cities": [f"พยากรณ์อากาศวันพรุ่งนี้ที่{city}" for city in listed("กรุงเทพ เชียงใหม่ เชียงราย ภูเก็ต ขอนแก่น")],
    "Russian cities": [
        f"прогноз погоды на завтра в городе {c}" for c in listed("Москва Казань Омск Томск Сочи")
    ],
    "Russian look-alikes": [
        f"прогноз погоды на завтра {city}" for city in listed("Красноярск Краснодар Красногорск Краснокамск")
    ],
    "Arabic cities": [f"حالة الطقس غدا في مدينة {city}" for city in listed("دبي القاهرة الرياض جدة عمان")],
    "long documents": [{"text": f"{prose('intro', 60)} Dear {name}, {prose('end', 60)}"} for name in MODULES],
    "huge documents": [{"text": f"{prose('intro', 600)} {name} {prose('end', 600)}"} for name in MODULES],
    "a growing draft": [
        {"path": "a.md", "text": " ".join(prose(i, 8) for i in range(n))} for n in range(3, 15)
    ],
    "a task list": [
        {
            "tasks": [
                {"do": f"fix the {m}", "state": "done" if i < n else "open"}
                for i, m in enumerate(MODULES[:8])
            ]
        }
        for n in range(9)
    ],
    "lists of ids": [{"ids": list(range(n, n + 20))} for n in range(30)],
    "wide records": [{**dict.fromkeys(MODULES, "same"), "zone": n} for n in range(30)],
}
RECEIPTS = {
    "silence": lambda n: "",
    "null": lambda n: None,
    "Python's None": lambda n: "None",
    "an empty object": lambda n: {},
    "no rows": lambda n: "Query OK, 0 rows affected",
    "true": lambda n: True,
    "no error": lambda n: {"ok": True, "error": None, "errors": [], "warnings": []},
    "no issues": lambda n: "Success: no issues found in 1 source file",
    "no content": lambda n: "204 No Content",
    "no output": lambda n: "(no output)",
    "a verdict": lambda n: "not spam",
    "a long verdict": lambda n: {"flagged": False, "categories": dict.fromkeys(MODULES, False)},
    "an id and a time": lambda n: {"status": "queued", "id": guid(n), "at": clock(n)},
    "a sentence": lambda n: "The record has been moved to the spring campaign and its owner has been told.",
    "a long receipt": lambda n: f"Saved successfully. {prose('terms', 50)}",
    "Chinese": lambda n: "操作成功，记录已更新，没有发现错误",
    "Japanese": lambda n: "更新しました。問題はありません。",
    "Russian": lambda n: "Готово, без ошибок",
}
PROGRESS = {
    "a percentage": lambda n: {"state": "running", "percent": n, "checked_at": clock(n)},
    "a bar": lambda n: "[" + "#" * n + "." * (60 - n) + "]",
    "a queue": lambda n: f"Position {60 - n} in the queue",
    "a countdown": lambda n: f"Running, {600 - n * 10}s remaining",
    "an estimate": lambda n: {"state": "running", "eta": f"{600 - n * 10}s"},
    "bytes": lambda n: {"downloaded": 1_700_000_000 + n * 1000},
    "a step": lambda n: f"Training is at {n * 100} steps",
    "a growing log": lambda n: "\n".join(f"{clock(i)} heartbeat" for i in range(n + 1)),
    "the middle of a page": lambda n: f"{prose('top', 300)} {n} rows copied {prose('end', 300)}",
    "the middle of a huge page": lambda n: (
        f"{prose('top')}\n" * 99 + f"{n} rows\n" + f"{prose('end')}\n" * 99
    ),
    "a dump": lambda n: token(n, 64) * 4,
    "every other time": lambda n: f"stage {n // 2} of 30",
    "Chinese": lambda n: f"处理中，已完成{n}%",
}


def each(cases):
    return pytest.mark.parametrize("case", cases.values(), ids=cases)


def assert_left_alone(bodies):
    agent = Agent()
    assert agent.first_refusal(bodies) is None, agent.decisions[-1].detail


@each(SERIES)
def test_a_series_from_arguments_alone(case):
    assert_left_alone(calls("act", *case))


@each(SERIES)
def test_a_series_acknowledged_alike(case):
    assert_left_alone(run(*(("act", arguments, "OK") for arguments in case)))


@each(RECEIPTS)
def test_long_batches_of_writes(case):
    assert_left_alone(run(*(("update", {"id": n, "segment": "spring sale"}, case(n)) for n in range(80))))
    assert_left_alone(run(*(("note", prose(n, 8), case(n)) for n in range(40))))
    assert_left_alone(run(*((f"tool{n % 3}", {"text": prose(n, 8)}, case(n)) for n in range(40))))


@each(PROGRESS)
def test_polling_that_advances(case):
    assert_left_alone(run(*(("status", {"job": 1}, case(n)) for n in range(50))))


@each(PROGRESS)
def test_polling_that_advances_with_pauses(case):
    assert_left_alone(
        run(*rounds(15, lambda n: [("status", {}, case(3 * n)), ("sleep", {"seconds": 5}, "")]))
    )


def test_watching_several_jobs_of_which_one_advances():
    def look(n):
        return [("status", {"job": job}, "waiting" if job else f"{n}% done") for job in range(6)]

    assert_left_alone(run(*rounds(20, look)))


@pytest.mark.parametrize("flagged", [False, True])
@pytest.mark.parametrize("share_missing", [0.5, 0.8])
@pytest.mark.parametrize(
    "ask",
    [
        lambda n: {"id": 1000 + n},
        lambda n: f"ORD-{n}",
        lambda n: f"SELECT * FROM orders WHERE id = {n}",
        guid,
    ],
    ids=["field", "bare", "SQL", "UUID"],
)
def test_lookups_of_which_many_are_not_found(ask, share_missing, flagged):
    chance = random.Random(3).random
    steps = [
        ("get", ask(n), "Error: order not found", flagged)
        if chance() < share_missing
        else ("get", ask(n), prose(n))
        for n in range(100)
    ]
    assert_left_alone(run(*steps))


def test_twenty_missing_ids_in_a_row():
    assert_left_alone(run(*(("get", {"id": n}, f"User {n} not found", True) for n in range(20))))


@pytest.mark.parametrize(
    "ask",
    [
        lambda n: {"x": guid(n)},
        lambda n: {"tenant": 7, "user_id": guid(n)},
        lambda n: {"project": 7, "file": guid(n)},
        lambda n: {"query": "api key", "commit": token(n, 40)},
        lambda n: {"store": 12, "sku": f"AB{1000 + n}XL"},
        lambda n: {"q": "timeouts", "host": f"web-{n:02}-prod"},
    ],
)
def test_a_scan_of_missing_ids_is_no_nonce(ask):
    assert_left_alone(run(*(("get", ask(n), "Not found", True) for n in range(15))))


def test_a_random_value_that_the_results_depend_on():
    asks = [{"tenant": 7, "thing": guid(n)} for n in range(15)]
    assert_left_alone(run(*(("get", ask, f"{ask['thing']} not found", True) for ask in asks)))
    assert_left_alone(run(*(("get", ask, "Not found" if n % 4 else prose(n)) for n, ask in enumerate(asks))))


def test_screening_names_of_any_length():
    assert_left_alone(run(*(("screen", {"name": name}, "No matches found") for name in COMPANIES)))


def test_searching_for_each_record_before_creating_it():
    def add(n):
        return [("find", {"query": f"{MODULES[n]} ltd"}, []), ("create", {"name": MODULES[n]}, {"id": n})]

    assert_left_alone(run(*rounds(30, add)))


@pytest.mark.parametrize(
    "page",
    [
        lambda n: {"page": n, "items": [{"id": 2 * n}, {"id": 2 * n + 1}]},
        lambda n: {"text": prose(n, 20), "authors": [{"name": "A"}]},
        lambda n: {"results": [{"ok": True}]},
    ],
    ids=["only ids", "one list beside new text", "a receipt"],
)
def test_pages_that_look_alike(page):
    assert_left_alone(run(*(("act", {"page": n}, page(n)) for n in range(30))))


def test_lookups_by_name_of_which_most_are_not_found():
    steps = (
        ("user", {"name": name}, "No such user", True) if n % 12 != 3 else ("user", {"name": name}, prose(n))
        for n, name in enumerate(MODULES)
    )
    assert_left_alone(run(*steps))


@pytest.mark.parametrize("nothing", ["No matches found", []])
def test_a_scan_that_finds_nothing(nothing):
    files = [f"{folder}/{name}.py" for folder in ("src", "lib") for name in MODULES]
    assert_left_alone(run(*(("scan", {"path": path, "for": "api key"}, nothing) for path in files)))


@pytest.mark.parametrize("size", [2, 4, 5, 20])
def test_a_scan_in_batches_that_finds_nothing(size):
    attempts = [[("scan", {"path": f"{a}/{b}.py"}, "No matches") for b in MODULES[:size]] for a in MODULES]
    assert_left_alone(batches(*attempts))


def test_writes_that_return_an_empty_list():
    assert_left_alone(
        run(*(("sql", f"INSERT INTO {name} VALUES ('{prose(name, 3)}')", []) for name in MODULES))
    )
    assert_left_alone(run(*(("addNote", prose(n, 5), []) for n in range(30))))


def test_first_pages_that_are_all_empty():
    assert_left_alone(run(*(("orders", {"customer": n, "page": 1}, []) for n in range(40))))


@pytest.mark.parametrize("clean", [[], "No matches found", "nothing to commit, working tree clean"])
def test_a_check_that_finds_nothing_after_each_edit(clean):
    assert_left_alone(
        run(*rounds(30, lambda n: [("edit", {"file": MODULES[n]}, "ok"), ("check", {}, clean)]))
    )


def test_making_sure_that_old_names_are_gone():
    assert_left_alone(run(*(("shell", f"grep -rn old_{name} src tests", "", True) for name in MODULES[:12])))


def test_creating_what_two_systems_do_not_have():
    def sync(n):
        who = {"email": f"{MODULES[n]}@shop.example"}
        return [
            ("crm", who, "Not found", True),
            ("billing", who, "Not found", True),
            ("create", who, "Created"),
        ]

    assert_left_alone(run(*rounds(30, sync)))


def test_research_in_which_every_other_search_finds_nothing():
    assert_left_alone(
        run(*(("search", prose(n, 4), prose(-n) if n % 2 else "No results.") for n in range(60)))
    )


def test_rewording_that_keeps_finding_new_things():
    words = ["deploy", "flowise", "production", "guide", "docker"]
    queries = [" ".join(order) for order in itertools.permutations(words)][:20]
    assert_left_alone(run(*(("search", query, prose(query)) for query in queries)))


def test_approving_many_requests():
    steps = [("approve_request", {"request_id": guid(n), "decision": "yes"}, "OK") for n in range(30)]
    assert_left_alone(blind(*steps))
    assert_left_alone(run(*steps))


@pytest.mark.parametrize("passing", ["", "48 passed in 1.2s", f"{prose('suite', 200)} 48 passed"])
def test_a_long_refactoring_whose_checks_keep_passing(passing):
    def change(n):
        path = f"src/{MODULES[n]}.py"
        return [
            ("edit", {"path": path, "old": "log.warn(", "new": "log.warning("}, f"Edited {path}"),
            ("shell", "ruff check", "All checks passed!"),
            ("shell", "pytest -q", passing),
            ("shell", "git add -A", ""),
        ]

    assert_left_alone(blind(*rounds(30, change)))
    assert_left_alone(run(*rounds(30, change)))


def test_a_long_debugging_session():
    def fix(n):
        path, failure = f"src/{MODULES[n]}.py", f"FAILED test_{MODULES[n]}: {30 - n} failed"
        return [
            ("shell", "pytest -x", failure, True),
            ("shell", f"grep -rn {MODULES[n]}_total src", "", True),
            ("read", path, prose(path, 200)),
            ("read", "src/base.py", prose("base", 200)),
            ("edit", {"path": path, "new": prose(n, 5)}, "Edited."),
            ("shell", "pytest -x", failure, True),
            ("edit", {"path": path, "new": prose(-n, 5)}, "Edited."),
        ]

    assert_left_alone(run(*rounds(30, fix)))


def test_a_work_queue():
    def work(n):
        return [("login", {}, "Already signed in"), ("next", {}, prose(n)), ("done", {}, "OK")]

    assert_left_alone(run(*rounds(40, work)))


def test_going_back_to_an_index_between_pages():
    def visit(n):
        return [("back", {}, "OK"), ("look", {}, prose("index", 99)), ("open", {"link": n}, prose(n, 99))]

    assert_left_alone(blind(*rounds(30, visit)))
    assert_left_alone(run(*rounds(30, visit)))


def test_calls_whose_arguments_are_unknown():
    assert_left_alone([{"tool_name": "search"}] * 40)
    assert_left_alone(run(*[("send", None, "OK")] * 40))


@pytest.mark.parametrize("size", [3, 8, 40])
def test_batches_that_each_hold_something_new(size):
    attempts = [[("read", {"id": i}, prose(i)) for i in (*range(size - 1), 100 + n)] for n in range(12)]
    assert_left_alone(batches(*attempts))
    assert_left_alone(batches(*attempts, results=False))


@pytest.mark.parametrize("size", [3, 8, 40])
def test_a_batch_of_polls_in_which_one_advances(size):
    attempts = [
        [("status", {"job": i}, f"{n}%" if i == 1 else "waiting") for i in range(size)] for n in range(12)
    ]
    assert_left_alone(batches(*attempts))
