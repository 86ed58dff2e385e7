"""Claude Code's transcripts, and the events that it and the Agent SDK print as JSON."""

from collections.abc import Iterator

from tokmill.calls.call import Call
from tokmill.calls.exchanges import read_exported
from tokmill.calls.json_values import (
    Object,
    first_of,
    identifier_in,
    number_in,
    object_in,
    value_in,
)
from tokmill.calls.shape import Shape

_MADE_UP = "<synthetic>"  # the model of a message that Claude Code wrote itself
_SUMS = ("Tokens", "Requests")


class ClaudeCode(Shape):
    name = "claude-code"
    identifying_columns = (
        ("sessionId", "type"),
        ("message.usage", "type"),
        ("modelUsage", "session_id"),
        ("leafUuid", "type"),  # a file may have nothing but these two kinds of line
        ("isSnapshotUpdate", "type"),
    )
    excluding_columns = ("prompt_tokens", "input_tokens", "messages", "request", "response")
    other_columns = ("message", "data", "timestamp", "costUSD", "usage", "uuid", "cwd")

    def recognises(self, row: Object) -> bool:
        is_line = "uuid" in row or "role" in object_in(row, "message") or "message.usage" in row
        return "modelUsage" in row or (is_line and "usage" not in row)

    def calls(self, row: Object) -> Iterator[Call]:
        session = f"claude-code session {first_of(row, 'sessionId', 'session_id')}"
        # The sums that end a run count only where its messages are not in the input.
        for model, sums in object_in(row, "modelUsage").items():
            usage = {name: n for name, n in object_in(sums).items() if name.endswith(_SUMS)}
            usage.pop("maxOutputTokens", None)
            yield Call(
                model=model,
                usage=usage,
                project=identifier_in(row, "cwd"),
                session=identifier_in(row, "sessionId", "session_id"),
                tool_cost=value_in(sums, "costUSD"),
                covered_by=(session,),
                reasons=("cache writes of no known lifetime",)
                * bool(usage.get("cacheCreationInputTokens")),
                is_sum=True,
                is_exported=True,
            )
        # A `progress` line wraps a line of a subagent, whose own file may have it too.
        line = object_in(row, "data", "message") if row.get("type") == "progress" else row
        message = object_in(line, "message")
        if line.get("type") == "assistant" and message.get("model") != _MADE_UP and message:
            call = read_exported(None, message)
            call.time, call.tool_cost = row.get("timestamp"), row.get("costUSD")
            call.covers = (session,)
            call.project = identifier_in(row, "cwd")
            call.session = identifier_in(row, "sessionId", "session_id")
            if message.get("id"):  # each block of a message has a line, with the usage so far
                call.identity = f"claude-code {message['id']}"
                call.rank = int(min(number_in(value_in(call.usage, "output_tokens")), 2**31))
            yield call
