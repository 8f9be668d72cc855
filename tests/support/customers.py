"""A customer's caps and spend, through the API."""

from decimal import Decimal
from urllib.parse import quote


def customer_path(app, customer_id):
    return f"/api/apps/{app.app_id}/customers/{quote(customer_id, safe='')}"


def set_caps(app, customer_id, **caps):
    return app.admin.put(customer_path(app, customer_id), json=caps).raise_for_status().json()


def spend_by_customer(app):
    """Spend for nobody is under None."""
    rows = app.admin.get("/api/usage", params={"group_by": "customer_id"}).raise_for_status().json()["rows"]
    return {row["customer_id"] or None: Decimal(row["cost_usd"]) for row in rows}
