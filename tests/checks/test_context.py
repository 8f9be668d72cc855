import pytest

from runguard.common.token_estimates import estimate_messages, estimate_text
from runguard.engine import MemorySession
from runguard.policy import Policy
from runguard.wire import ContextReport, Step

AUTOMATIC = frozenset({"context"})


def statuses(reports, advisory=frozenset(), **settings):
    memory = MemorySession(Policy({"context": settings}))
    reports = [
        ContextReport(*report) if isinstance(report, tuple) else ContextReport(report) for report in reports
    ]
    return [
        memory.decide(Step(context=report, advisory=advisory)).decision.checks["context"]
        for report in reports
    ]


def test_warns_at_65_percent_and_trips_at_the_ceiling():
    assert statuses([51_999, 52_000, 79_999, 80_000]) == ["passed", "warned", "warned", "tripped"]


def test_automatic_reports_only_warn_unless_the_ceiling_was_set():
    assert statuses([500_000], AUTOMATIC) == ["warned"]
    assert statuses([80_000], AUTOMATIC, max_tokens=80_000) == ["tripped"]


def test_a_compaction_loop_also_stops_automatic_reports():
    assert statuses([40_000, 15_000] * 3, AUTOMATIC)[-1] == "tripped"


@pytest.mark.parametrize(("gap", "last"), [(10, "tripped"), (11, "passed")])
def test_compactions_count_only_within_ten_reports_of_each_other(gap, last):
    cycle = [40_000] * (gap - 1) + [15_000]
    assert statuses(cycle * 3)[-1] == last


@pytest.mark.parametrize(
    "reports", [[10_000, 1000] * 5, [40_000, 24_000] * 5], ids=["small peak", "small fall"]
)
def test_what_is_no_compaction(reports):
    assert set(statuses(reports)) == {"passed"}


def test_agents_are_never_compared():
    assert set(statuses([(40_000, "supervisor"), (2000, "worker")] * 5)) == {"passed"}


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("word " * 1000, 1300),
        ("слово " * 1000, 1300),
        ("北京天气很好" * 100, 600),
        ("สวัสดีครับ" * 100, 1000),
        ("QUJD" * 1000, 1000),
        ("", 0),
    ],
    ids=["english", "russian", "chinese", "thai", "encoded", "empty"],
)
def test_estimates_in_any_script(text, tokens):
    assert estimate_text(text) == tokens


def test_long_text_is_sampled_closely():
    assert estimate_text("word " * 1_000_000) == pytest.approx(1_300_000, rel=0.01)


def test_messages_count_their_content_and_a_flat_amount_for_an_image():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 2_000_000}}
    messages = [
        {"role": "system", "content": "word " * 100},
        {"role": "user", "content": [{"type": "text", "text": "word " * 100}, image]},
    ]
    assert estimate_messages(messages) == 260 + 1000
