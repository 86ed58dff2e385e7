"""This module makes a template's filters, tests and calls pay their costs."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import jinja2

from tokmill.prompts.budget.code import MeteredContext
from tokmill.prompts.budget.costs import STEPS_OF_A_CALL, Cost

Function = Callable[..., Any]


def metered(
    functions: Mapping[str, Any], costs: Mapping[str, Cost], free: Collection[str]
) -> dict[str, Any]:
    """Return filters or tests that pay their costs. Those with no known cost are left out."""
    kept = {name: functions[name] for name in free}
    return kept | {name: _paying(functions[name], cost) for name, cost in costs.items()}


def _paying(function: Function, cost: Cost) -> Function:
    # Jinja's decorators leave this mark, which names what a function takes before its value.
    mark = getattr(function, "jinja_pass_arg", None)
    first_argument = _FIRST_ARGUMENTS[mark.name] if mark else None

    # Jinja never runs a function that takes the context while it compiles, when there is no meter.
    @jinja2.pass_context
    def paying(context: MeteredContext, /, *arguments: Any, **keywords: Any) -> Any:
        meter = context.meter
        values = list(arguments)
        meter.steps -= STEPS_OF_A_CALL + len(values) + len(keywords)
        cost(meter, values, keywords)
        if first_argument:
            return meter.made(function(first_argument(context), *values, **keywords))
        return meter.made(function(*values, **keywords))

    return paying


_FIRST_ARGUMENTS: dict[str, Callable[[MeteredContext], Any]] = {
    "context": lambda context: context,
    "eval_context": lambda context: context.eval_ctx,
    "environment": lambda context: context.environment,
}
