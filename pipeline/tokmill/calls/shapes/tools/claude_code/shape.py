"""This module tells which rows are lines of Claude Code, and makes their calls."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tokmill.calls.by_column.fields import Fields
from tokmill.calls.call import Call
from tokmill.calls.json_values import Object, identifier, number_in
from tokmill.calls.shape import MEMORY, Shape
from tokmill.calls.shapes.tools.claude_code import lines, messages, side_calls, survey, totals
from tokmill.calls.shapes.tools.claude_code.accounts import ACCOUNTS
from tokmill.calls.shapes.tools.claude_code.survey import Finding

_NO_FINDING = Finding()

# A row is surely a line if it has one of these sets of columns.
_SURE_COLUMNS = (
    ("sessionId", "type", "uuid"),
    ("leafUuid", "type"),  # a summary
    ("isSnapshotUpdate", "type"),
    ("agentId", "key", "type"),  # a line of a workflow's journal
    ("runId", "workflowProgress"),  # the record of a workflow
    ("session_id", "subtype", "uuid"),
    ("subtype", "data.session_id"),  # The Python SDK wraps a system's line.
    ("session_id", "event.type", "uuid"),
)
# So is a row that has one of these types, and names a session.
_TYPES_OF_LINES = frozenset(
    (
        *("user", "stream_event", "rate_limit_event", "tool_progress", "tool_use_summary"),
        *("mode", "permission-mode", "last-prompt", "ai-title", "custom-title", "agent-name"),
        *("cost-state", "queue-operation", "bridge-session", "pr-link"),
        *("api-request", "api-request-shape", "api-request-blob"),
    )
)
# A host and Claude Code exchange these. They have a `request` or a `response` that is no model's.
_TYPES_OF_CONTROL = frozenset(("control_request", "control_response"))

# A line has a call, or bears on another line's, only if it has one of these columns.
_COLUMNS_OF_CALLS = (
    *("message.usage", "message.model", "data.message.message.usage"),
    *("event.message", "event.usage", "usage", "message_id"),
    *("modelUsage", "model_usage", *totals.COSTS, "workflowProgress"),
    *("toolUseResult.totalTokens", "toolUseResult.searchCount"),
    *("tool_use_result.totalTokens", "tool_use_result.searchCount"),
    *("data.session_id", "data.usage"),
)


class ClaudeCode(Shape):
    name = "claude-code"
    identifying_columns = (
        *_SURE_COLUMNS,
        ("sessionId", "type"),
        ("message.usage", "type"),
        ("session_id", "message", "type"),
        ("session_id", "message_id", "content", "uuid"),  # a message of the Python SDK
        *(("session_id", name) for name in ("modelUsage", "model_usage", "num_turns")),
        *(("session_id", "type", "subtype", name) for name in totals.COSTS),
        ("type", "modelUsage"),
        ("type", "num_turns", "total_cost_usd"),
        ("session_id", "subtype", "tools"),  # an early version's `init` line
        ("tool_use_result", "content", "uuid"),
    )
    excluding_columns = (
        *("prompt_tokens", "input_tokens", "usageMetadata", "messages", "request", "response"),
    )
    other_columns = (
        *("type", "subtype", "sessionId", "session_id", "uuid", "timestamp", "cwd", "model"),
        *("message", "data", "event", "costUSD", "aborted", "isAbortedMidStream"),
        *("message_id", "content", "stop_reason", "usage"),
        *("agentId", "isSidechain", "parent_tool_use_id", "toolUseResult", "tool_use_result"),
        *("modelUsage", "model_usage", totals.GROWTH, *totals.COSTS),
        *("startTime", "result_index", "subagent_stats"),
        *("num_turns", "duration_ms", "duration_api_ms", "workflowProgress", "totalTokens"),
        *("leafUuid", "isSnapshotUpdate", "key", "runId"),
    )
    surveys = True
    accounts = ACCOUNTS

    def columns(self) -> tuple[str, ...]:
        """Leave out the columns that only identify a row, so that no usage is built twice."""
        return self.other_columns

    def candidate_rows(self, fields: Fields) -> np.ndarray:
        is_candidate = super().candidate_rows(fields)
        is_candidate |= _has_type(fields, _TYPES_OF_LINES, fields.has_all(["session_id", "uuid"]))
        return np.asarray(is_candidate | _is_control(fields))

    def rows_without_calls(self, fields: Fields) -> np.ndarray:
        is_line = _is_control(fields)
        for names in _SURE_COLUMNS:
            is_line |= fields.has_all(names)
        names_session = fields.has_any(["sessionId", "session_id"])
        is_line |= _has_type(fields, _TYPES_OF_LINES, names_session & ~is_line)

        is_needed = fields.has_any(_COLUMNS_OF_CALLS)
        is_needed |= fields.has_all(["subtype", "cwd"]) & ~fields.has_any(["sessionId"])  # `init`
        for name in filter(fields.has, ("message", "data", "event", "toolUseResult")):
            if fields.batch.declared(name) is not None:  # A table may have an object as text.
                is_needed |= fields.batch.is_text(name)
        return np.asarray(is_line & ~is_needed)

    def recognises(self, row: Object) -> bool:
        if "message" in row and "usage" not in row:
            # Other agents' lines have a `message` and a `type` too.
            is_reply = row.get("type") == "assistant"
            return is_reply or (lines.session_of(row) is not None and "uuid" in row)
        if "usage" in row and "model" in row:  # A user's own log has these two.
            return "message_id" in row and "content" in row
        is_other_line = "uuid" in row or "workflowProgress" in row
        return is_other_line or totals.is_total(row) or "subtype" in row

    def needs_whole_file(self, rows: Iterable[Object]) -> bool:
        return survey.needs_other_lines(rows)

    def survey(self, rows: Iterable[tuple[int, Object]], *, is_whole: bool) -> dict[int, Any]:
        return survey.findings_in(rows, is_whole=is_whole)

    def calls(self, row: Object) -> list[Call]:
        finding: Finding = row.get(MEMORY) or _NO_FINDING
        session = lines.session_of(row)
        calls = []
        if finding.statements:
            for total, series in finding.statements:
                calls += totals.calls_of_total(total, series, finding.model)
        elif call := _call_of_message(row, finding) or _side_call(row, finding):
            call.covers += (lines.session_key(session),)
            calls.append(call)
        for call in calls:
            call.session = session
            call.project = identifier(row.get("cwd") or finding.folder)
            call.time = row.get("timestamp") or finding.time
        return calls

    def repeats_other_rows(self, row: Object) -> bool:
        return lines.is_task_event(row)


def _call_of_message(line: Object, finding: Finding) -> Call | None:
    if finding.opening:
        message = messages.ended_by(finding.opening, lines.closing_event_in(line))
    else:
        message = lines.message_in(line)
    if not message:
        return None
    call = messages.call_of_message(message, finding.draft)
    call.tool_cost = line.get("costUSD")
    if key := side_calls.subagent_key(line, message):
        call.covers = (key,)
    return call


def _side_call(line: Object, finding: Finding) -> Call | None:
    if "workflowProgress" in line:
        return side_calls.call_of_workflow(line)
    result = lines.tool_result_in(line)
    if side_calls.is_subagents_result(result):
        call = side_calls.call_of_subagent(result, finding.model)
    elif "query" in result and number_in(result.get("searchCount")):
        call = side_calls.call_of_searches(result, finding.model)
    else:
        return None
    if "uuid" in line:  # A replayed line keeps it.
        call.identity = f"claude-code {line['uuid']}"
    call.covered_by += (totals.key_of_any_total(lines.session_of(line)),)
    return call


def _is_control(fields: Fields) -> np.ndarray:
    return _has_type(fields, _TYPES_OF_CONTROL, fields.has_any(["request", "response"]))


def _has_type(fields: Fields, types: frozenset[str], only: np.ndarray) -> np.ndarray:
    has_type = np.zeros(len(only), bool)
    if fields.has("type"):
        for labels, indices in fields.by_labels(["type"], only):
            has_type[indices] = labels.get("type") in types
    return has_type
