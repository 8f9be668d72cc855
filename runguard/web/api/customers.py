"""One customer's own caps."""

from typing import Any

from pydantic import BaseModel, Field
from starlette.convertors import PathConvertor, register_url_convertor

from runguard.accounts.customer_caps import Caps, CustomerPaging, list_caps
from runguard.common.money import MoneyLimit
from runguard.web.customer_ids import CustomerId
from runguard.web.endpoint import ApiCall, Endpoint
from runguard.web.errors import invalid
from runguard.web.lenient import Lenient, validate


class _AnyText(PathConvertor):
    regex = "(?s:.*)"  # Starlette's own stops at a line break, which an id may hold


register_url_convertor("path", _AnyText())


class NewCaps(Lenient):
    daily_usd: MoneyLimit | None = Field(None, description="Null: the policy's customer_daily_usd applies.")
    monthly_usd: MoneyLimit | None = Field(
        None, description="Null: the policy's customer_monthly_usd applies."
    )


class Customer(BaseModel):
    customer_id: str
    daily_usd: str | None
    monthly_usd: str | None


class CustomerPage(BaseModel):
    customers: list[Customer]
    next_cursor: str | None


class _Named(BaseModel):
    customer_id: CustomerId


async def list_customers(call: ApiCall) -> dict[str, Any]:
    app, page = call.app(call.path["app_id"]), call.query(CustomerPaging)
    found, cursor = await call.services.database.read(list_caps, app.uid, page)
    return {"customers": [_info(customer_id, caps) for customer_id, caps in found], "next_cursor": cursor}


async def show_customer(call: ApiCall) -> dict[str, Any]:
    app, customer_id = call.app(call.path["app_id"]), _customer_id(call)
    await call.services.customer_caps.poll()  # another server may have set them a moment ago
    return _info(customer_id, call.services.customer_caps.of(app.uid).get(customer_id, Caps()))


async def replace_caps(call: ApiCall) -> dict[str, Any]:
    app, customer_id = call.app(call.path["app_id"]), _customer_id(call)
    body = validate(NewCaps, await call.json(required=True))
    if body.model_extra:  # a misspelt name would otherwise lift a cap
        raise invalid(
            next(iter(body.model_extra))[:80], "there is no such field; use daily_usd or monthly_usd"
        )
    caps = Caps(body.daily_usd, body.monthly_usd)
    await call.services.customer_caps.set(call.actor, app, customer_id, caps)
    return _info(customer_id, caps)


def _customer_id(call: ApiCall) -> str:
    return validate(_Named, {"customer_id": call.path["id"]}).customer_id


def _info(customer_id: str, caps: Caps) -> dict[str, Any]:
    return {"customer_id": customer_id, **caps.as_text()}


_ALL = "/api/apps/{app_id}/customers"
_ONE = _ALL + "/{id:path}"
ENDPOINTS = [
    Endpoint(
        "GET",
        _ALL,
        list_customers,
        "List the customers that have caps of their own",
        CustomerPaging,
        response=CustomerPage,
    ),
    Endpoint("GET", _ONE, show_customer, "Read a customer's own caps", response=Customer),
    Endpoint("PUT", _ONE, replace_caps, "Replace a customer's own caps", body=NewCaps, response=Customer),
]
