"""The reports of OpenAI's usage and costs endpoints."""

from collections.abc import Iterator

from tokmill.calls.call import Call
from tokmill.calls.json_values import Object, identifier_in, is_given, is_true, number_in, value_in
from tokmill.calls.shape import MEMORY, Shape
from tokmill.calls.shapes.reports import is_count, results_of, stated, summed_call


class OpenAiUsage(Shape):
    name = "openai-usage"
    identifying_columns = (
        ("data.0.results", "data.0.start_time"),
        ("results", "start_time", "end_time"),
    )
    other_columns = ("data",)

    def calls(self, row: Object) -> Iterator[Call]:
        return (_call(bucket, result) for bucket, result in results_of(row))


class OpenAiUsageTable(Shape):
    """As its dashboard exports them: a result to a row, and a row for each empty bucket."""

    name = "openai-usage-table"
    identifying_columns = (("start_time_iso", "end_time_iso", "start_time", "end_time"),)
    other_columns = (
        "model",
        "batch",
        "service_tier",
        "amount_value",
        "line_item",
        "seconds",
        "characters",
        "project_id",
        "user_id",
    )
    reads_counts = True

    def calls(self, row: Object) -> Iterator[Call]:
        left_out = (*self.identifying_columns[0], MEMORY, "project_id", "user_id")
        result = {n: v for n, v in row.items() if is_given(v) and n not in left_out}
        if "amount_value" in result:
            result["amount"] = {"value": result.pop("amount_value")}
        if "batch" in result:
            result["batch"] = is_true(result["batch"])
        if any(is_count(name) or name == "amount" for name in result):
            kind = "completions" if "output_tokens" in result else ""
            call = _call(row, result | {"object": kind})
            call.identity = None  # the rows may be grouped by columns that are not read
            call.project = identifier_in(row, "project_id")
            call.user = identifier_in(row, "user_id")
            yield call


def _call(bucket: Object, result: Object) -> Call:
    call = summed_call(result, "openai", bucket.get("start_time"), bucket.get("end_time"))
    kind = str(result.get("object"))
    if "amount" in result:
        call.model = result.get("line_item")
        call.usage = stated(value_in(result, "amount", "value"))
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
    return call
