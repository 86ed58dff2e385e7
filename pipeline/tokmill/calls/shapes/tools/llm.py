"""This module reads what `llm logs --json` prints, and the table `responses` behind it.

Each model's plugin takes two counts out of the provider's usage, and leaves the rest of it in
`token_details`. Some plugins also leave the whole usage in `response_json`.
"""

from collections.abc import Iterator

from tokmill.calls.call import Call
from tokmill.calls.exchanges import read_exported
from tokmill.calls.figures.accounts import Accounts
from tokmill.calls.json_values import (
    Object,
    count_in,
    expect,
    identifier_in,
    is_given,
    is_true,
    object_in,
    objects_in,
    parsed_or,
)
from tokmill.calls.shape import SOURCES, Shape
from tokmill.calls.usage.copies import read_both

_COUNTS = ("input_tokens", "output_tokens")
_GEMINIS_KEYS = ("candidatesTokenCount", "thoughtsTokenCount", "toolUsePromptTokenCount")
_FRAGMENTS = ("prompt_fragments", "system_fragments")
_LENGTH_OF_A_ULID = 26


class Llm(Shape):
    name = "llm"
    identifying_columns = (
        ("datetime_utc", "model", "token_details"),
        ("datetime_utc", "model", "conversation_id", "duration_ms"),
        ("datetime_utc", "model", "prompt", "response"),
    )
    excluding_columns = (*SOURCES, "usage")
    other_columns = (
        *("id", "resolved_model", "response_json", "options_json", "prompt_fragments"),
        *("system", "system_fragments", "reasoning", "attachments"),
        *("tools", "tool_calls", "tool_results"),
        *_COUNTS,
    )
    accounts = Accounts(
        charged=(*_COUNTS, "token_details.*"),
        responses=("response_json", "response_json.chunks"),
        said=("prompt_json", "schema_json", "{prompt,system}_fragments", "tool_results.output"),
        said_texts=("prompt", "system", "response", "reasoning", "conversation_name"),
    )

    def calls(self, row: Object) -> Iterator[Call]:
        response = object_in(row, "response_json")
        # Mistral's plugin keeps the events of a stream.
        call = read_exported(None, objects_in(response, "chunks") or response)
        call.model = row["model"]
        call.answered_by = row.get("resolved_model") or call.answered_by
        call.time = row["datetime_utc"]
        call.session = identifier_in(row, "conversation_id")
        call.identity = _identity(row)
        call.exchange = _exchange(row)
        if any(row.get(name) not in (None, [], "[]", "") for name in _FRAGMENTS):
            call.unread = "the prompt has fragments, whose place in it the log does not show"

        if call.usage:
            read_both(call, call.usage, _usage(row))
        else:
            call.usage = _usage(row)
        # The plugins drop the labels that say which tier answered, so the one asked for stands.
        options = object_in(row, "options_json")
        call.service = call.service or options.get("service_tier")
        if call.usage and is_true(options.get("fast")):
            call.usage = {"speed": "fast"} | object_in(call.usage)
        if "prompt_fragments" in row and "options_json" not in row:
            call.reasons += ("export with --truncate, which leaves out tiers and fees",)
        yield call


def _exchange(row: Object) -> Object | None:
    """Return a body with the row's turns. Those before them in a conversation are in other rows."""
    calls = list(map(_tool_call, objects_in(row, "tool_calls")))
    call_ids = [call["id"] for call in calls]
    earlier_results: list[Object] = []
    own_results: list[Object] = []  # of the tools that the server ran before it replied
    for result in objects_in(row, "tool_results"):
        call_id = result.get("tool_call_id")
        is_own = call_id is not None and call_id in call_ids
        results = own_results if is_own else earlier_results
        results.append({"role": "tool", "tool_call_id": call_id, "content": result.get("output")})

    messages = [*earlier_results, *_question(row)]
    if not messages:
        return None
    reply: Object = {"role": "assistant", "content": row.get("response", "")}
    if row.get("reasoning"):
        reply["reasoning_content"] = row["reasoning"]
    if own_results:
        messages += [{"role": "assistant", "tool_calls": calls}, *own_results]
    elif calls:
        reply["tool_calls"] = calls
    if reply["content"] or "tool_calls" in reply:
        messages.append(reply)
    return {"system": row.get("system"), "messages": messages, "tools": objects_in(row, "tools")}


def _question(row: Object) -> list[Object]:
    content = row.get("prompt")
    if files := [{"type": "file"} for _ in objects_in(row, "attachments")]:
        content = [content or "", *files]
    return [{"role": "user", "content": content}] if content else []


def _tool_call(logged: Object) -> Object:
    function = {"name": logged.get("name"), "arguments": logged.get("arguments") or {}}
    return {"id": logged.get("tool_call_id"), "type": "function", "function": function}


def _identity(row: Object) -> str | None:
    """The tool's own ids are unique. A shorter one may be only the row's number in its file."""
    response_id = identifier_in(row, "id")
    if not response_id:
        return None
    if len(response_id) < _LENGTH_OF_A_ULID:
        return f"llm {response_id} {row['datetime_utc']}"
    return f"llm {response_id}"


def _usage(row: Object) -> Object | None:
    """Put the two counts back into the rest of the usage."""
    details = parsed_or(row.get("token_details"), "token_details", {})
    details = expect(details, dict, "token_details")
    counts = {name: row[name] for name in _COUNTS if is_given(row.get(name))}
    if counts and not details.keys().isdisjoint(_GEMINIS_KEYS):
        counts = _without_what_gemini_lists_apart(counts, details)
    return details | counts or None


def _without_what_gemini_lists_apart(counts: Object, details: Object) -> Object:
    """Gemini's usage has its thoughts and its tools' prompts beside the other counts.

    Later versions of the plugin add them to its two counts, so they must be taken out again.
    """
    prompt = count_in(counts, "input_tokens")
    output = count_in(counts, "output_tokens")
    thoughts = count_in(details, "thoughtsTokenCount")
    is_later_version = "candidatesTokenCount" in details or output == thoughts
    if not is_later_version:
        return counts

    parts = objects_in(details, "promptTokensDetails")
    is_prompt_alone = prompt == sum(count_in(part, "tokenCount") for part in parts)
    of_tools = 0 if is_prompt_alone else count_in(details, "toolUsePromptTokenCount")
    alone = {"input_tokens": max(prompt - of_tools, 0), "output_tokens": max(output - thoughts, 0)}
    return {name: alone[name] for name in counts}
