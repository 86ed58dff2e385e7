"""The reports of Anthropic's usage and cost endpoints."""

from collections.abc import Iterator

from tokmill.calls.call import Call
from tokmill.calls.json_values import Object, number_in
from tokmill.calls.shape import Shape
from tokmill.calls.shapes.reports import results_of, summed_call

_CENTS_IN_A_DOLLAR = 100


class AnthropicUsage(Shape):
    name = "anthropic-usage"
    signs = ("data.0.starting_at",)
    also_signs = (("starting_at", "results"),)
    columns = ("data", "ending_at")

    def calls(self, row: Object) -> Iterator[Call]:
        for bucket, result in results_of(row):
            if amount := result.get("amount"):  # it is text, which would be taken for a label
                result = result | {"amount": number_in(amount)}
            start, end = bucket.get("starting_at"), bucket.get("ending_at")
            call = summed_call(result, "anthropic", start, end)
            call.long_context = result.get("context_window") == "200k-1M"
            if "amount" in result:
                call.usage = {"cost": number_in(amount) / _CENTS_IN_A_DOLLAR, "is_byok": False}
            else:
                call.usage |= {name: result.get(name) for name in ("inference_geo", "speed")}
                if not call.service:
                    call.reasons += ("report that is not grouped by service_tier",)
            yield call
