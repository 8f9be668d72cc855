"""Deterministic text for the cases. The cases are model-written."""

import hashlib
import random
import uuid


def listed(text):
    return [item.strip() for item in text.split("," if "," in text else None) if item.strip()]


COMPANIES = listed("""
    Acme Corp, Globex, Initech Systems, Umbrella, Hooli, Stark Industries, Wayne Enterprises, Wonka,
    Tyrell Corp, Cyberdyne Systems, Soylent, Aperture Science, Black Mesa, Vandelay, Pied Piper, Oscorp,
""")
MODULES = listed("""
    auth billing cart catalog checkout config coupons emails export feeds health images invoices jobs
    ledger locale login metrics orders payments pricing refunds reports reviews routes search session
    shipping stock tax
""")
_WORDS = listed("""
    river stone market winter engine garden signal copper harbour violin meadow lantern orbit pepper
    canvas thunder saddle mirror anchor forest bridge candle desert falcon glacier hammer island jungle
    kettle ladder magnet needle oyster pillow quartz ribbon silver temple valley walnut yellow zipper
    basket cotton dragon
""")


def prose(seed, words=30):
    """Text that shares few words with the text of another seed."""
    choose = random.Random(str(seed)).choice
    return " ".join(choose(_WORDS) + choose(_WORDS)[:3] for _ in range(words)) + "."


def token(seed, length=16):
    return hashlib.sha256(str(seed).encode()).hexdigest()[:length]


def guid(seed):
    return str(uuid.UUID(token(seed, 32)))


def clock(n):
    return f"2026-03-01T10:{n // 6:02}:{n % 6 * 10:02}.{n * 37 % 1000:03}Z"


def rounds(count, steps):
    """The steps of each round, one after another."""
    return [step for n in range(count) for step in steps(n)]


def blind(*steps):
    """Requests for steps of (tool, args, ...) whose results are never reported."""
    return [{"tool_name": tool, "tool_args": args} for tool, args, *_ in steps]


def batches(*attempts, results=True):
    """Requests for parallel batches of (tool, args, output). Each reports the batch before it."""
    bodies, answers = [], []
    for i, attempt in enumerate(attempts):
        calls = [{"call_id": f"{i}-{j}", "tool_name": s[0], "tool_args": s[1]} for j, s in enumerate(attempt)]
        bodies.append({"tool_calls": calls, "results": answers if results else []})
        answers = [{"call_id": f"{i}-{j}", "output": s[2]} for j, s in enumerate(attempt)]
    return bodies
