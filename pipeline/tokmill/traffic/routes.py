"""A route is where a call went and how it ended. A batch has many calls, and few routes."""

from typing import Any, NamedTuple
from urllib.parse import urlsplit

from tokmill.calls.call import Call
from tokmill.calls.json_values import expect, is_given
from tokmill.prices.price_list import STANDARD

LONGEST_MODEL_NAME = 500
LONGEST_HOST = 2000
NO_ROUTE = 0  # This is the code of a row that has no call.

_STANDARD_SERVICES = (
    "",
    "auto",
    "default",
    "standard",
    "standard_only",
    "on_demand",
    "unspecified",
)


class Route(NamedTuple):
    """A route holds only what the log says. `billing/` works out which model is billed for it."""

    asked: str | None = None  # the model that the request names
    answered: str | None = None  # the model that the response names
    host: str = ""  # a URL, or the name of a provider
    service: str = STANDARD  # the service tier, as the price list names it
    shape: str = ""
    is_free: bool = False  # It failed, or it never reached a model.
    has_usage: bool = False
    # A provider or a logging tool has seen the model's name, so an unknown one is no typing error.
    is_confirmed: bool = False
    fault: str | None = None  # why the request's model cannot be read


class Routes:
    """This numbers the distinct routes of a batch. A route's number is its *code*."""

    def __init__(self) -> None:
        self.listed = [Route()]  # by code, so the first stands for NO_ROUTE
        self._codes: dict[tuple[Any, ...], int] = {}

    def code_of(self, call: Call) -> int:
        # This runs for every call, so the key is a plain tuple, in the order of `Route`.
        key = _route_fields(call)
        code = self._codes.get(key)
        if code is None:
            code = len(self.listed)
            self._codes[key] = code
            self.listed.append(Route(*key))
        return code


def _route_fields(call: Call) -> tuple[Any, ...]:
    asked = None
    fault = None
    if is_given(call.model):
        try:
            asked = expect(call.model, str, "the model").strip() or None
        except ValueError as error:
            fault = str(error)
    answered = None
    if isinstance(call.answered_by, str):
        answered = call.answered_by.strip() or None

    is_free = call.outcome != "ok"
    has_usage = bool(call.usage)
    has_sign_of_service = has_usage or call.host or is_given(call.tool_cost)
    was_served = bool(answered or (asked and has_sign_of_service))
    is_confirmed = was_served or is_free or call.is_exported or call.may_lack_model
    host = call.host[:LONGEST_HOST]
    service = service_named(call.service)
    return asked, answered, host, service, call.shape, is_free, has_usage, is_confirmed, fault


def service_named(logged: Any) -> str:
    """Return the price list's name for a service tier."""
    if logged is None:
        return STANDARD
    name = str(logged).strip().lower()
    # Google writes ON_DEMAND_FLEX and TRAFFIC_TYPE_UNSPECIFIED.
    name = name.removeprefix("on_demand_").rpartition("_type_")[2]
    return STANDARD if name in _STANDARD_SERVICES else name


def provider_of(route: Route) -> str | None:
    """Name who served a call: its seller in the price table, or else the host that it went to."""
    model = route.asked or route.answered or ""
    if not (model or route.host):
        return None
    # This is imported late, since a dataset that names no model needs no price table.
    from tokmill.prices.listings import listing, seller_at

    host = route.host.strip().lower()
    seller = seller_at(host) if host else None
    if seller:
        return seller
    if model and len(model) <= LONGEST_MODEL_NAME:
        listed = listing(model, host)
        if listed and not listed.is_assumed:
            return listed.seller
    return _host_name(host)


def _host_name(host: str) -> str | None:
    """Leave out all of a URL but its host, since the rest may hold a key."""
    if "/" not in host:
        return host or None
    try:
        return urlsplit(host).hostname
    except ValueError:
        return None
