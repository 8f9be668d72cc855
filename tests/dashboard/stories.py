"""Runs that trip. Each returns the refusal."""


class NotRefusedError(Exception):
    pass


def _until_refused(app, steps, session_id="s"):
    for step in steps:
        answer = app.guard(session_id, **step)
        if answer.status_code == 409:
            return answer.json()
        assert answer.status_code == 200, answer.text
    raise NotRefusedError


def identical_calls(app, session_id="s"):
    return _until_refused(app, [{"tool_name": "search", "tool_args": "refund policy"}] * 3, session_id)


def rephrasing(app, session_id="s"):
    queries = [
        "refund policy for damaged items",
        "damaged items refund policy",
        "refund policy damaged items",
    ]
    return _until_refused(app, [{"tool_name": "search", "tool_args": {"q": q}} for q in queries], session_id)


def unchanged_result(app, session_id="s", padding=""):
    spend = {"usage": {"cost_usd": "0.25"}, "run_id": "r"}
    steps = [{"tool_name": "open_ticket", "tool_args": {"id": 7}, "context": {"tokens": 1000}, **spend}]
    for turn in range(2, 9):
        result = "Ticket 7 asks about a refund" if turn == 2 else f"Returns are free for a month. {padding}"
        call = {"tool_name": "search", "tool_args": {"q": f"refund policy {padding}"}}
        steps.append({**call, "results": {"output": result}, "context": {"tokens": 1000 * turn}, **spend})
    return _until_refused(app, steps, session_id)


def long_texts(app, session_id="s"):
    return unchanged_result(app, session_id, "and so on " * 100)


def loop_after_work_that_looks_alike(app, session_id="s"):
    """The first calls and their results differ only where no preview reaches."""
    opening = "chapter and verse " * 40
    steps = []
    for page in range(6):
        steps.append({"tool_name": "translate", "tool_args": {"text": opening, "zone": page}})
        steps.append({"results": {"output": opening + " ".join(f"word{page}x{n}" for n in range(200))}})
    for _ in range(6):
        steps += [
            {"tool_name": "search", "tool_args": "refunds"},
            {"results": {"output": "Returns are free."}},
        ]
    return _until_refused(app, steps, session_id)


def loop_after_masked_paging(app, session_id="s"):
    pages = [{"tool_name": "list", "tool_args": {"page_token": f"page-{n}"}} for n in range(5)]
    return _until_refused(app, pages + [{"tool_name": "search", "tool_args": "refunds"}] * 3, session_id)


def hashed_arguments(app, session_id="s"):
    return _until_refused(app, [{"tool_name": "search", "tool_args_hash": "abc"}] * 3, session_id)


def parallel_calls(app, session_id="s"):
    batch = {
        "tool_calls": [{"tool_name": "weather", "tool_args": {"city": city}} for city in ("Oslo", "Lima")]
    }
    return _until_refused(app, [batch] * 8, session_id)


def delegations(app, session_id="s"):
    tasks = [("writer", "Draft it"), ("critic", "Find flaws"), ("writer", "Add sources")]
    tasks += [("writer", "Translate into French"), ("writer", "Make a title")]
    return _until_refused(app, [{"worker": worker, "tool_args": task} for worker, task in tasks], session_id)


def spent_budget(app, session_id="s"):
    steps = [
        step
        for n in range(5)
        for step in ({"tool_name": "read", "tool_args": {"id": n}}, {"usage": {"cost_usd": 3}})
    ]
    return _until_refused(app, steps, session_id)


def large_context(app, session_id="s"):
    steps = [{"tool_name": "read", "tool_args": {"id": n}, "context": {"tokens": n}} for n in (9000, 170_000)]
    return _until_refused(app, steps, session_id)


def failing_service(app, session_id="s"):
    steps = []
    for page in range(2):
        steps.append({"tool_name": "fetch", "tool_args": {"url": f"https://api.example.com/{page}"}})
        steps.append({"results": {"status_code": 503}})
    return _until_refused(app, steps, session_id)
