"""The reports of OpenAI's usage and costs endpoints."""

from collections.abc import Iterator

from tokmill.calls.call import Call
from tokmill.calls.json_values import Object, number_in, value_in
from tokmill.calls.shape import Shape
from tokmill.calls.shapes.reports import results_of, summed_call


class OpenAiUsage(Shape):
    name = "openai-usage"
    signs = ("data.0.results", "data.0.start_time")
    also_signs = (("results", "start_time", "end_time"),)
    columns = ("data",)

    def calls(self, row: Object) -> Iterator[Call]:
        for bucket, result in results_of(row):
            call = summed_call(result, "openai", bucket.get("start_time"), bucket.get("end_time"))
            kind = str(result.get("object"))
            if "amount" in result:
                call.model = result.get("line_item")
                call.usage = {"cost": value_in(result, "amount", "value"), "is_byok": False}
            elif kind.endswith(("web_searches.result", "file_searches.result")):
                name = "web_search_requests" if "web" in kind else "file_search_requests"
                call.usage = {name: result.get("num_requests")}
            for media in ("audio", "image"):  # these leave out their cached part
                if cached := number_in(result.get(f"input_cached_{media}_tokens")):
                    name = f"input_{media}_tokens"
                    call.usage[name] = number_in(result.get(name)) + cached
            for name in ("input_text_tokens", "input_cached_text_tokens", "output_text_tokens"):
                call.usage.pop(name, None)
            if result.get("batch"):
                call.service = "batch"
            elif "completions" in kind and result.get("batch") is None:
                call.reasons += ("report that is not grouped by batch",)
            yield call
