"""This module reads the reports of OpenAI's usage and costs endpoints."""

from collections.abc import Iterator

from tokmill.calls.call import Call
from tokmill.calls.figures.accounts import Accounts
from tokmill.calls.json_values import Object, identifier_in, is_given, is_true, number_in, value_in
from tokmill.calls.reasons import AtMost
from tokmill.calls.shape import MEMORY, Shape
from tokmill.calls.shapes.reports import is_count, results_of, summed_call, usage_of_charge

_BUCKET_COLUMNS = ("start_time_iso", "end_time_iso", "start_time", "end_time")
_CALLER_COLUMNS = ("project_id", "user_id")
# Text is what is left of a total once the media are taken out, so these add nothing.
_TEXT_COUNTS = ("input_text_tokens", "input_cached_text_tokens", "output_text_tokens")
_CHARGED = (
    "{input,output}_{,audio_,image_}tokens",
    "input_cached_{,audio_,image_}tokens",
    "input_cache_write_{,30m_,12h_}tokens",
)
_REPEATS = (*_TEXT_COUNTS, "input_uncached_tokens")
# These are billed by units that the price list does not have.
_KINDS_WITHOUT_RATES = ("vector_stores.result", "code_interpreter_sessions.result")


class OpenAiUsage(Shape):
    name = "openai-usage"
    identifying_columns = (
        ("data.0.results", "data.0.start_time"),  # a page
        ("results", "start_time", "end_time"),  # a bucket
    )
    other_columns = ("data",)
    accounts = Accounts(
        charged=tuple(f"{{,data.}}results.{count}" for count in _CHARGED),
        repeats=tuple(f"{{,data.}}results.{count}" for count in _REPEATS),
    )

    def calls(self, row: Object) -> Iterator[Call]:
        for bucket, result in results_of(row):
            yield _call(bucket, result)


class OpenAiUsageTable(Shape):
    """This reads the CSV files that OpenAI's dashboard exports.

    They have a row for each result, and one for each empty bucket.
    """

    name = "openai-usage-table"
    identifying_columns = (_BUCKET_COLUMNS,)
    other_columns = (
        *("model", "batch", "service_tier", "amount_value", "line_item", "seconds", "characters"),
        *_CALLER_COLUMNS,
    )
    reads_counts = True
    accounts = Accounts(charged=_CHARGED, repeats=_REPEATS)

    def calls(self, row: Object) -> Iterator[Call]:
        result = _as_result(row)
        if "amount" in result or any(map(is_count, result)):
            call = _call(row, result)
            call.identity = None  # the rows may be grouped by columns that are not read
            call.project = identifier_in(row, "project_id")
            call.user = identifier_in(row, "user_id")
            yield call


def _as_result(row: Object) -> Object:
    """Rewrite a row of the table as the endpoints would give it."""
    left_out = (*_BUCKET_COLUMNS, *_CALLER_COLUMNS, MEMORY)
    result = {name: cell for name, cell in row.items() if is_given(cell) and name not in left_out}
    if "amount_value" in result:
        result["amount"] = {"value": result.pop("amount_value")}
    if "batch" in result:
        result["batch"] = is_true(result["batch"])
    result["object"] = "completions" if "output_tokens" in result else ""
    return result


def _call(bucket: Object, result: Object) -> Call:
    call = summed_call(result, "openai", bucket.get("start_time"), bucket.get("end_time"))
    kind = str(result.get("object"))
    if "amount" in result:
        call.model = result.get("line_item")
        call.usage = usage_of_charge(value_in(result, "amount", "value"))
    elif kind.endswith("web_searches.result"):
        call.usage = {"web_search_requests": result.get("num_requests")}
    elif kind.endswith("file_searches.result"):
        call.usage = {"file_search_requests": result.get("num_requests")}
    elif kind.endswith(_KINDS_WITHOUT_RATES):
        call.usage = {}

    # A report's audio and image tokens leave out their cached part, and a call's include it.
    for medium in ("audio", "image"):
        if cached := number_in(result.get(f"input_cached_{medium}_tokens")):
            name = f"input_{medium}_tokens"
            call.usage[name] = number_in(result.get(name)) + cached
    for name in _TEXT_COUNTS:
        call.usage.pop(name, None)

    if result.get("batch"):
        call.service = "batch"
    elif "completions" in kind and result.get("batch") is None:
        call.reasons += (AtMost("report that is not grouped by batch"),)
    return call
