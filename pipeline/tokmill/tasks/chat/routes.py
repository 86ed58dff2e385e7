"""All that decides a call's rates but its usage and its time. A batch has few distinct routes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tokmill.base.array_types import I64
from tokmill.calls.call import Call
from tokmill.calls.json_values import expect, is_given
from tokmill.tasks.chat.catalog import Catalog, Model

_STANDARD_SERVICES = (
    "",
    "auto",
    "default",
    "standard",
    "standard_only",
    "on_demand",
    "unspecified",
)
_LONGEST_HOST = 2000


class Route(NamedTuple):
    model: Model
    host: str = ""
    service: str = ""
    shape: str = ""
    is_free: bool = False
    is_replaced: bool = False  # by --model, so the usage was logged for another
    is_doubtful: bool = False  # another model answered, which has no price


class Routes:
    """Routes by code. The first stands for rows that have no call."""

    def __init__(self, catalog: Catalog) -> None:
        self.listed = [Route(Model(""))]
        self._catalog = catalog
        self._codes: dict[tuple[Any, ...], int] = {}
        self._models: dict[tuple[Any, ...], Model] = {}

    def code(self, call: Call) -> int:
        """ValueError if its model is not known."""
        asked, answered = _name(call.model, self._catalog), call.answered_by
        answered = answered.strip() or None if isinstance(answered, str) else None
        is_free, has_usage = call.outcome != "ok", bool(call.usage)
        has_cost = is_given(call.tool_cost) or (type(call.usage) is dict and "cost" in call.usage)
        is_real = bool(asked or answered) and (bool(call.host or answered) or has_cost)
        host, service = call.host[:_LONGEST_HOST], service_named(call.service)
        may_be_unknown = is_real or is_free or call.is_exported
        key = (asked, answered, host, service, call.shape, is_free, has_usage, may_be_unknown)
        if (code := self._codes.get(key)) is None:
            is_as_asked = asked and not has_usage and self._catalog.is_priced(asked, host)
            name = asked if is_as_asked else self._catalog.billed(asked, answered, host)
            is_replaced = self._catalog.replaces(name)
            host = "" if is_replaced else host
            model = self._model(name, host, may_be_unknown)
            code = self._codes[key] = len(self.listed)
            is_doubtful = has_usage and self._catalog.is_doubtful(name, answered, host)
            self.listed.append(
                Route(model, host, service, call.shape, is_free, is_replaced, is_doubtful)
            )
        if fault := self.listed[code].model.fault:
            raise ValueError(fault)
        return code

    def code_beside(self, code: int, model: Any) -> int:
        """Of what another model did within a call that has that code."""
        route = self.listed[code]
        if not model or route.is_replaced:
            return code
        if (key := (code, str(model))) not in self._codes:
            self._codes[key] = len(self.listed)
            self.listed.append(route._replace(model=Model(str(model)[:_LONGEST_HOST])))
        return self._codes[key]

    def column(self, codes: I64, of_route: Callable[[Route], Any]) -> np.ndarray:
        return np.asarray(np.array([of_route(route) for route in self.listed])[codes])

    def _model(self, name: str | None, host: str, may_be_unknown: bool) -> Model:
        if (key := (name, host, may_be_unknown)) not in self._models:
            self._models[key] = self._catalog.model(name, host, may_be_unknown=may_be_unknown)
        return self._models[key]


def service_named(name: Any) -> str:
    """As the price list names it: nothing for the standard one."""
    if name is None:
        return ""
    name = str(name).strip().lower().removeprefix("on_demand_").rpartition("_type_")[2]
    return "" if name in _STANDARD_SERVICES else name


def _name(model: Any, catalog: Catalog) -> str | None:
    if not is_given(model) or (catalog.chosen and not isinstance(model, str)):
        return None
    return expect(model, str, "the model").strip() or None
