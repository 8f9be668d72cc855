"""Chats with nothing new to say, and the healthy ones that look like them. All are model-written."""

import random

import pytest

from runguard.engine import MemorySession
from runguard.policy import Policy
from runguard.proxy.conversation.recaps import repeated_turns
from runguard.proxy.formats import CHAT
from runguard.proxy.formats.base import STOPPED

TOPICS = """
billing login export search refund upload invoice avatar webhook locale import captcha coupon receipt sitemap
banner consent digest backup quota ledger payout roster survey ticket wallet widget archive catalog checkout
""".split()  # noqa: SIM905
CARDS = {"dog": "perro", "cat": "gato", "house": "casa", "book": "libro", "sun": "sol", "bread": "pan"}
MOVES = ["rock", "paper", "scissors"]


def one_of(rng, *choices, joint=" "):
    return joint.join(rng.choice(choice.split("|")) for choice in choices)


def acknowledgement(rng):
    return one_of(
        rng,
        "Understood.|Received.|All right, thanks.|Agreed.|Seen.",
        "The ticket is on hold.|I have nothing to add.|We see it the same way.|Nothing needs doing.",
        "I am here if needed.|Waiting for the go-ahead.|Tell me when it moves.",
    )


def thanks(rng):
    return one_of(
        rng,
        "Thanks|Many thanks|Thank you|Cheers|Much obliged",
        "for the help|for your time|for all this|as always",
        "dear colleague!|my friend!|partner!|and goodbye!",
    )


def chinese(rng):
    return one_of(
        rng,
        "收到，|好的，|明白了，|谢谢你，",
        "我这边没有补充。|任务继续搁置。|暂时不用处理。",
        "随时待命。|有变化再说。",
        joint="",
    )


def russian(rng):
    return one_of(
        rng,
        "Принято.|Спасибо!|Понял.|Хорошо.",
        "Мне нечего добавить.|Задача на паузе.|Всё согласовано.",
        "Жду новостей.|Буду на связи.|Пишите, если что.",
    )


def german(rng):
    return one_of(
        rng,
        "Danke!|Alles klar.|Verstanden.|Sehr gern.",
        "Von mir gibt es nichts Neues.|Wir sind uns einig.|Es bleibt dabei.",
        "Bis später.|Ich warte ab.|Melde dich einfach.",
    )


def flashcard(rng, n):
    word = rng.choice(list(CARDS))
    return f"{one_of(rng, 'Right!|Well done.|Good.')} How do you say {word} in Spanish?", CARDS[word]


def times_table(rng, n):
    a, b = rng.randint(2, 9), rng.randint(2, 9)
    return f"Correct! What is {a} times {b}?", f"I think that the answer is {a * b}."


def translation(rng, n):
    who, does, where = (rng.randrange(4) for _ in range(3))
    return (
        f"{['Le chat', 'Le chien', 'Mon frère', 'Ta mère'][who]} {['dort', 'mange', 'joue', 'attend'][does]} "
        f"{['ici', 'dehors', 'souvent', 'encore'][where]}.",
        one_of(
            rng,
            "The cat|The dog|My brother|Your mother",
            "sleeps|eats|plays|waits",
            "here|outside|often|still",
        ),
    )


def board(rng):
    return "\n".join(one_of(rng, "X|O|_", "X|O|_", "X|O|_", joint=" | ") for _ in range(3))


def review(rng):
    return one_of(
        rng,
        "Great kettle.|Nice lamp.|Good chair.|Fine desk.",
        "It came early.|It was cheap.|It works.",
        "Five stars.|I would buy again.|Thanks!",
    )


# Each gives turn n: what the model says, and the user message that follows.
LOOPS = {
    "acknowledgements": lambda rng, n: (f"@ann {acknowledgement(rng)}", f"@bob {acknowledgement(rng)}"),
    "thanks in one sentence": lambda rng, n: (thanks(rng), thanks(rng)),
    "a time before each message": lambda rng, n: (
        russian(rng),
        f"[2026-03-02 09:{n:02}:10] bot: {russian(rng)}",
    ),
    "Chinese": lambda rng, n: (chinese(rng), chinese(rng)),
    "Russian": lambda rng, n: (russian(rng), russian(rng)),
    "each side in its own words": lambda rng, n: (german(rng), russian(rng)),
    "told to go on": lambda rng, n: (german(rng), "Weiter."),
    "a message that grows": lambda rng, n: ("Thanks again! " * (n + 1), "You are welcome. " * (n + 1)),
}
HEALTHY = {
    "handing over work": lambda rng, n: (
        f"{acknowledgement(rng)} The {TOPICS[n % 30]} fix is in change {410 + n}.",
        f"{acknowledgement(rng)} Next, fix the {TOPICS[(n + 1) % 30]} page.",
    ),
    "work in every third turn": lambda rng, n: (
        acknowledgement(rng) + (f" The {TOPICS[n // 3]} page is done." if n % 3 == 0 else ""),
        acknowledgement(rng),
    ),
    "short replies": lambda rng, n: (
        f"Now open the {TOPICS[n % 30]} {n // 30 * 'sub'}menu.",
        one_of(rng, "ok|yes|done"),
    ),
    "flashcards": flashcard,
    "times tables": times_table,
    "rock, paper, scissors": lambda rng, n: (
        f"I chose {rng.choice(MOVES)}. {one_of(rng, 'You win!|I win!|A draw.')} Your move?",
        rng.choice(MOVES),
    ),
    "a maze": lambda rng, n: (
        f"You are in the {one_of(rng, 'hall|cellar|attic|garden|kitchen|study')}. Where do you go next?",
        f"go {one_of(rng, 'north|south|east|west')}",
    ),
    "boards": lambda rng, n: (board(rng), board(rng)),
    "translation from few words": translation,
    "one label": lambda rng, n: ("positive", f"{review(rng)} {review(rng)}"),
    "one canned answer": lambda rng, n: (
        "Thank you, we will pass your review on.",
        f"{review(rng)} {review(rng)}",
    ),
    "a heartbeat in new words": lambda rng, n: (
        german(rng),
        f"[09:{n:02}:00] Sieh nach, ob alles noch läuft.",
    ),
    "looking for a time": lambda rng, n: (
        f"No. Is {n // 2}:{n % 2 * 30:02} free?",
        f"No. Is {n // 2}:{15 + n % 2 * 30} free?",
    ),
    "a heartbeat": lambda rng, n: ("All clear.", f"Scheduled check at {6 + n // 2}:{n % 2 * 30:02}."),
}


def decisions(script, turns, seed=0, **spiral):
    """For each turn; None if the checks were not asked."""
    rng, messages, policy = random.Random(seed), [], Policy({"spiral": spiral})
    for n in range(turns):
        for role, text in zip(("assistant", "user"), script(rng, n), strict=True):
            messages.insert(0, (CHAT, {"role": role, "content": text}))
        step = repeated_turns(messages)
        yield step and MemorySession(policy).decide(step, 0).decision


def first_refused(found):
    return next((n for n, decision in enumerate(found, 1) if decision and not decision.allowed), None)


@pytest.mark.parametrize("loop", LOOPS)
def test_a_chat_with_nothing_new_is_warned_and_then_refused(loop):
    for seed in range(3):
        found = list(decisions(LOOPS[loop], 24, seed))
        assert (turn := first_refused(found))
        assert any(decision and decision.warnings for decision in found[:turn])


@pytest.mark.parametrize("chat", HEALTHY)
def test_a_chat_that_moves_on_passes(chat):
    for seed in range(3):
        assert first_refused(decisions(HEALTHY[chat], 40, seed)) is None


def test_something_new_passes_after_a_stop():
    def script(rng, n):
        return acknowledgement(rng), "Book a room." if n == 24 else acknowledgement(rng)

    *_, stopped, new = decisions(script, 25)
    assert stopped.evidence["pattern"] == "reworded_turns"
    assert new is None or new.allowed


def test_a_trickle_of_new_words_is_only_warned_about():
    def script(rng, n):
        return f"{acknowledgement(rng)} {TOPICS[n]}!", acknowledgement(rng)

    found = list(decisions(script, 30))
    assert first_refused(found) is None
    assert found[-1].warnings[0].evidence["pattern"] == "fading_chat"


def test_the_policy_sets_how_long_a_chat_may_reword():
    loop = LOOPS["acknowledgements"]
    assert (
        first_refused(decisions(loop, 24)) < 24 < first_refused(decisions(loop, 40, sensitivity="cautious"))
    )
    assert first_refused(decisions(loop, 24, ignore_tools=["chat turn"])) is None


def test_the_words_of_a_refusal_are_no_news():
    def script(rng, n):
        return german(rng) if n < 24 else f"{STOPPED} End it, or say something new.", "Weiter."

    *_, last = decisions(script, 25)
    assert not last.allowed
