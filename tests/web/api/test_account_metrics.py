"""GET /api/metrics, and the Grafana dashboard that reads it."""

import json
import re
import uuid
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from runguard.web.api import account_metrics
from tests.web.api.test_usage import charge

GRAFANA = Path(__file__).parents[3] / "deploy/grafana/spend.json"


def samples(client, **headers):
    text = client.get("/api/metrics", headers=headers).raise_for_status().text
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def values(client, **headers):
    found = samples(client, **headers)
    named = {(s.name.removeprefix("runguard_"), *map(s.labels.get, sorted(s.labels))): s.value for s in found}
    assert len(named) == len(found)  # Prometheus refuses a series that is repeated
    return named


def test_spend_limits_and_trips_are_those_that_the_key_may_see(any_server):
    account = uuid.uuid4().hex
    shop = any_server.new_app("shop", account, budget={"app_daily_usd": 50, "key_monthly_usd": 30})
    blog = any_server.new_app("blog", account)
    shop.admin.put("/api/account/policy", json={"budget": {"account_monthly_usd": 900}}).raise_for_status()
    (key,) = (key["id"] for key in shop.admin.get("/api/apps/shop/keys").json()["keys"])
    charge(shop, "1.5", "a-customer", model='odd "\\\n} 1')
    charge(blog, 2)
    charge(any_server.new_app("stranger"), 4)
    shop.trip()

    shops = {
        ("spend_usd", "shop", "day"): 1.5,
        ("spend_usd", "shop", "month"): 1.5,
        ("spend_last_hour_usd", "shop"): 1.5,
        ("model_spend_usd", "shop", 'odd "\\\n} 1'): 1.5,
        ("key_spend_usd", "shop", key): 1.5,
        ("limit_usd", "shop", "", "day", "app"): 50,
        ("limit_spent_usd", "shop", "", "day", "app"): 1.5,
        ("limit_usd", "shop", key, "month", "key"): 30,
        ("limit_spent_usd", "shop", key, "month", "key"): 1.5,
        ("trips", "shop", "spiral", "enforce"): 1,
    }
    limited = shop.admin.post("/api/keys", json={"role": "viewer", "app_id": "shop", "name": "p"}).json()[
        "key"
    ]
    assert values(shop.admin, **{"X-RunGuard-Key": limited}) == shops
    whole = values(shop.admin)
    assert whole.items() > shops.items() and {labels[1] for labels in whole} == {"", "shop", "blog"}
    assert [whole[name, "", "", "month", "account"] for name in ("limit_usd", "limit_spent_usd")] == [
        900,
        3.5,
    ]


def test_the_cheaper_models_share_one_series(app, monkeypatch):
    monkeypatch.setattr(account_metrics, "MOST_NAMES", 2)
    for cost in (1, 2, 3, 4):
        charge(app, cost, model=f"m{cost}")
    models = {labels[2]: usd for labels, usd in values(app.admin).items() if labels[0] == "model_spend_usd"}
    assert models == {"m4": 4, "m3": 3, "(others)": 3}


def test_grafanas_queries_name_only_metrics_and_labels_that_exist(app):
    charge(app, 1, model="m")
    app.trip()
    served = {sample.name: set(sample.labels) for sample in samples(app.admin)}
    dashboard = json.loads(GRAFANA.read_text())
    queries = [f"{t['expr']} {t['legendFormat']}" for panel in dashboard["panels"] for t in panel["targets"]]
    queries += [
        variable["query"] for variable in dashboard["templating"]["list"] if variable["type"] == "query"
    ]
    promql, shown = {"sum", "max", "by", "topk", "or", "vector", "label_values"}, set()
    for query in queries:
        words = set(re.findall(r"[a-z_]\w*", re.sub(r'"[^"]*"', "", query))) - promql
        metrics = words & served.keys()
        assert metrics and all(words - metrics <= served[metric] for metric in metrics), query
        shown |= metrics
    assert shown == served.keys()
