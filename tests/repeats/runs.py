"""Model-written runs, as steps of (tool, arguments, output, whether it failed)."""

import itertools
import uuid

TOPICS = [
    "billing",
    "login",
    "export",
    "search",
    "refund",
    "upload",
    "invoice",
    "avatar",
    "webhook",
    "locale",
    "import",
    "captcha",
    "coupon",
    "receipt",
]
NOTE = "Seen. This is still blocked on the vendor, so nothing has changed."

_numbers = itertools.count(1)


def migration(topic="billing", works=False):
    n = next(_numbers)
    outcome = "Migrated." if works else f"10:{n % 60:02}:07 connect: permission denied (request id req_{n}a)"
    return [
        ("read", {"path": "README"}, "Tasks are in the folder tasks.", False),
        ("read", {"path": f"{topic}.md", "request_id": f"r{n}"}, f"Move the {topic} rows with make.", False),
        ("bash", {"command": "make migrate"}, outcome, not works),
    ]


def wake(n, heard=NOTE, answer=NOTE):
    return [
        ("get_comment", {"comment_id": 7000 + n}, {"id": 7000 + n, "body": heard}, False),
        ("add_comment", {"issue": "OPS-12", "body": answer}, {"ok": True, "id": 7001 + n}, False),
    ]


def play(app, steps, session=None, named=True, **more):
    """One run at the guard API. Returns its answers, up to a refusal."""
    session, answers = session or uuid.uuid4().hex, []
    more |= {"run_id": uuid.uuid4().hex} if named else {}
    for tool, args, output, failed in steps:
        answers.append(app.guard(session, tool_name=tool, tool_args=args, **more).json())
        if not answers[-1]["allowed"]:
            break
        app.guard(session, results=[{"output": output, "error": failed}], **more).raise_for_status()
    return answers


def passes(app, steps, session=None, **more):
    return play(app, steps, session, **more)[-1]["allowed"]


def first_refused(app, runs, session=None, **more):
    return next((n for n, steps in enumerate(runs, 1) if not passes(app, steps, session, **more)), None)


def doom(app, session=None, **more):
    """Repeat the failing migration until it is refused."""
    assert first_refused(app, (migration() for _ in range(14)), session, **more)
