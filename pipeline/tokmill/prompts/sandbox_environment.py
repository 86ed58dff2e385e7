"""This is the environment that transformers gives a chat template, with a meter on every call."""

import datetime as dt
import json
from collections.abc import Sequence
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any, NoReturn

import jinja2
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension
from jinja2.runtime import BlockReference, LoopContext, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Joiner, Namespace

from tokmill.prompts.budget import costs
from tokmill.prompts.budget.calls import metered
from tokmill.prompts.budget.code import MeteredCodeGenerator, MeteredContext

# A template that reads the clock sees this, so that a count does not depend on the day.
_TODAY = dt.datetime(2025, 1, 1)

_USUAL_JSON = json.JSONEncoder(ensure_ascii=False, check_circular=False)
_DICT_ATTRIBUTES = frozenset(dir(dict))
# For these types, whether an attribute is safe depends only on its name.
_SIMPLE_TYPES = (str, dict, Namespace, LoopContext)
# To call one of these runs the template's own code, which pays as it goes, or does next to nothing.
_SELF_PAYING_TYPES = (LoopContext, BlockReference, Joiner, jinja2.Undefined)


class Sandbox(ImmutableSandboxedEnvironment):
    """Jinja's safety checks take most of a template's time. This gives the same answers sooner."""

    code_generator_class = MeteredCodeGenerator
    context_class = MeteredContext
    # This keeps Jinja from working these out while it compiles, when there is no meter.
    intercepted_binops = frozenset(ImmutableSandboxedEnvironment.default_binop_table)

    def __init__(self, extensions: Sequence[type[Extension]]) -> None:
        super().__init__(
            trim_blocks=True, lstrip_blocks=True, extensions=extensions, optimized=False
        )
        self.globals["raise_exception"] = _raise_exception
        self.globals["strftime_now"] = _strftime_now
        self.filters["tojson"] = _to_json
        self.filters = metered(self.filters, costs.FILTERS, costs.FREE_FILTERS)
        self.tests = metered(self.tests, costs.TESTS, costs.FREE_TESTS)
        self._function_costs = {
            id(self.globals[name]): cost for name, cost in costs.FUNCTIONS.items()
        }
        self._safe_attributes: set[tuple[type, str]] = set()

    def getattr(self, obj: Any, attribute: str) -> Any:
        obj_type = type(obj)
        if obj_type is dict and attribute not in _DICT_ATTRIBUTES:  # as in `message.role`
            if attribute in obj:
                return obj[attribute]
            return self.undefined(obj=obj, name=attribute)
        if (obj_type, attribute) in self._safe_attributes:
            try:
                return getattr(obj, attribute)
            except AttributeError:
                pass  # One namespace may lack what another has. Jinja's own code handles that.
        value = super().getattr(obj, attribute)
        # Jinja wraps `format` and `format_map` to make them safe, so they must always go by it.
        can_skip_check = obj_type in _SIMPLE_TYPES and "format" not in attribute
        if can_skip_check and not isinstance(value, jinja2.Undefined):
            self._safe_attributes.add((obj_type, attribute))
        return value

    def getitem(self, obj: Any, argument: Any) -> Any:
        if type(obj) is dict and type(argument) is str and argument not in _DICT_ATTRIBUTES:
            return self.getattr(obj, argument)  # Jinja's way raises two errors for a missing key.
        return super().getitem(obj, argument)

    def call(self, context: Any, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Pay for a call and make it. A template has only what `getattr` has found safe."""
        # Jinja adds these two for functions that take the context, and none of ours does.
        kwargs.pop("_loop_vars", None)
        kwargs.pop("_block_vars", None)
        meter = context.meter
        meter.steps -= costs.STEPS_OF_A_CALL + len(args) + len(kwargs)
        kind = type(callee)
        if kind is Macro:
            return callee(context.eval_ctx, *args, **kwargs)
        if cost := self._function_costs.get(id(callee)):
            values = list(args)
            cost(meter, values, kwargs)
            return meter.made(callee(*values, **kwargs))

        # Jinja wraps a text's `format` in a function of its own.
        method = getattr(callee, "__wrapped__", callee) if kind is FunctionType else callee
        if type(method) in (BuiltinMethodType, MethodType):
            cost = costs.METHODS.get(method.__name__)
            if cost is None:
                raise SecurityError(f"the method {method.__name__} cannot be called in a template")
            values = [method.__self__, *args]
            cost(meter, values, kwargs)
            return meter.made(callee(*values[1:], **kwargs))
        if issubclass(kind, _SELF_PAYING_TYPES) or not callable(callee):
            return callee(*args, **kwargs)
        raise SecurityError(f"a {kind.__name__} cannot be called in a template")


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _strftime_now(layout: str) -> str:
    return _TODAY.strftime(layout)


def _to_json(value: Any, ensure_ascii: bool = False, indent: Any = None, **options: Any) -> str:
    """Write JSON as transformers does. Jinja's own filter would escape HTML and sort the keys."""
    if not (ensure_ascii or options) and indent is None:
        return _USUAL_JSON.encode(value)  # `dumps` would make a new encoder for each call.
    return json.dumps(
        value,
        ensure_ascii=ensure_ascii,
        check_circular=False,  # The meter finds such a value, or else the limit on recursion does.
        indent=indent,
        separators=options.get("separators"),
        sort_keys=options.get("sort_keys", False),
    )
