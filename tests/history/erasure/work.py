"""A customer's doings, which leave their mark in every part of both stores."""

import contextlib
import uuid
from decimal import Decimal

from tests.support.backends import wait_until


def new_mark():
    """Part of every id, argument and result of one customer's."""
    return "zq" + uuid.uuid4().hex[:8].translate(str.maketrans("0123456789", "ghijklmnop"))


def add_channel(app, receiver):
    body = {"kind": "webhook", "url": receiver.url}
    app.admin.post(f"/api/apps/{app.app_id}/channels", json=body).raise_for_status()


def work(app, mark):
    """Returns the customer's id."""
    customer = f"{mark}@example.com"
    app.admin.put(f"/api/apps/{app.app_id}/customers/{customer}", json={"daily_usd": 4}).raise_for_status()
    app.trip(f"{mark}-late", tool_args=f"early {mark}")  # before the session is given its customer
    app.guard(
        f"{mark}-late", customer_id=customer, usage={"cost_usd": "0.7", "model": "m"}
    ).raise_for_status()
    loop = {"session_id": f"{mark}-loop", "run_id": f"run-{mark}", "customer_id": customer}
    loop |= {"tool_name": "search", "tool_args": f"orders of {mark}"}
    answers = [
        app.http.post("/api/guard", json=loop, headers={"Idempotency-Key": f"{mark}{n}"}) for n in range(3)
    ]
    assert answers[-1].status_code == 409
    app.guard(f"{mark}-loop", run_id=f"run-{mark}", tool_name="read", tool_result=f"lives at {mark} street")
    app.guard(f"{mark}-stopped", customer_id=customer, usage={"cost_usd": "2.6", "input_tokens": 9})
    app.admin.post(f"/api/sessions/{mark}-stopped/stop", json={"app_id": app.app_id}).raise_for_status()
    app.trip(f"{mark}-reset", tool_args=f"gone {mark}", customer_id=customer)
    app.admin.delete(f"/api/sessions/{mark}-reset?app_id={app.app_id}").raise_for_status()
    assert app.guard(f"{mark}-bad", customer_id=f"{{{{ {customer} }}}}").status_code == 422
    return customer


def settle(server):
    services = server.services
    for account_id in services.keys.account_ids:
        server.run(services.history.drain_all(account_id))
    for job in (services.setup_status.flush, services.customer_caps.publish):
        server.run(job())


def usage(app, group_by="app_id,day,model"):
    return (
        app.admin.get("/api/usage", params={"group_by": group_by, "app_id": app.app_id})
        .raise_for_status()
        .json()["rows"]
    )


def cost_by_customer(app):
    return {row["customer_id"] or None: Decimal(row["cost_usd"]) for row in usage(app, "customer_id")}


def erase_customer(app, customer):
    answer = app.admin.delete(f"/api/apps/{app.app_id}/customers/{customer}")
    assert answer.status_code == 204, answer.text


@contextlib.contextmanager
def queues_held(server, monkeypatch):
    """Only an erasure drains them meanwhile."""
    history = server.services.history
    drain = history._drain

    async def only_for_erasures(account):
        if account is not None:
            await drain(account)

    async def never(_):
        pass

    with monkeypatch.context() as patch:
        patch.setattr(history, "_drain", only_for_erasures)
        patch.setattr(history, "catch_up", never)
        wait_until(lambda: not history._draining.locked())
        yield
