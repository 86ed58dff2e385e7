"""This module reads what `codex exec --json` prints."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tokmill.calls.by_column.fields import Fields
from tokmill.calls.call import HIGHEST_RANK, Call
from tokmill.calls.figures.accounts import Accounts
from tokmill.calls.json_values import Object, identifier_in, object_in
from tokmill.calls.reasons import AtLeast
from tokmill.calls.shape import MEMORY, Shape
from tokmill.calls.shapes.apis.openai_responses import hidden_fee_of
from tokmill.calls.shapes.tools.codex.counts import Counts, as_openai_usage
from tokmill.calls.shapes.tools.codex.threads import fork_key, thread_key

_STARTS_OF_TYPES = ("thread.", "turn.", "item.")
_ENDS_OF_A_TURN = ("turn.completed", "turn.failed")
_SUBAGENTS = AtLeast("subagents whose usage is not logged")


class _Run(NamedTuple):
    thread: str | None = None
    has_answers: bool = False  # the model has answered since the last sums
    reasons: tuple[str, ...] = ()  # of the spend that the sums do not show


class CodexExec(Shape):
    """Each turn ends with the sums of its whole thread so far, unless it fails."""

    name = "codex-exec"
    identifying_columns = (
        ("usage.cached_input_tokens", "type"),
        ("thread_id", "type"),
        ("item.type", "type"),
        ("error.message", "type"),
    )
    other_columns = ("usage", "model", "timestamp", "item.action")
    remembers = True
    accounts = Accounts(
        charged=("usage.*",),
        said=("item.result",),
        said_texts=("item.{text,command,aggregated_output,prompt,query,agents_states.*.message}",),
    )

    def candidate_rows(self, fields: Fields) -> np.ndarray:
        """Many logs have these columns, so the type must be one of ours too."""
        return _has_type(fields, super().candidate_rows(fields), _STARTS_OF_TYPES)

    def rows_without_calls(self, fields: Fields) -> np.ndarray:
        return ~_has_type(fields, fields.has_any(["type"]), _ENDS_OF_A_TURN)

    def remember(self, row: Object, memory: _Run | None) -> _Run | None:
        run = memory or _Run()
        if row["type"] == "thread.started":
            thread = identifier_in(row, "thread_id")
            return run if thread == run.thread else _Run(thread)
        if row["type"] in _ENDS_OF_A_TURN:
            return run._replace(has_answers=False)
        if row["type"] != "item.completed" or row.get("item.type") == "error":
            return memory
        reason = _unlogged_spend(row)
        if reason and reason not in run.reasons:
            run = run._replace(reasons=(*run.reasons, reason))
        return run if run.has_answers else run._replace(has_answers=True)

    def calls(self, row: Object) -> Iterator[Call]:
        run: _Run = row[MEMORY] or _Run()
        usage = object_in(row, "usage")
        has_failed = row["type"] == "turn.failed"
        if row["type"] not in _ENDS_OF_A_TURN or (has_failed and not (run.has_answers or usage)):
            return
        counts = Counts.of(usage)
        call = Call(
            model=row.get("model"),
            time=row.get("timestamp"),
            session=run.thread,
            usage=as_openai_usage(usage) or None,
            reasons=run.reasons,
            is_sum=True,
            is_exported=True,
        )
        if run.thread and usage:
            # Only a thread's largest sums count, and only for what its session's file lacks.
            call.identity = thread_key(run.thread)
            call.rank = int(min(counts.input_tokens + counts.output_tokens, HIGHEST_RANK))
            call.total_of = thread_key(run.thread)
            call.covered_by = (fork_key(run.thread),)
        elif run.thread:  # What the turn used is not known, unless that file is in the input.
            call.covered_by = (thread_key(run.thread), fork_key(run.thread))
        yield call


def _has_type(fields: Fields, only: np.ndarray, starts: tuple[str, ...]) -> np.ndarray:
    has_type = np.zeros(len(only), bool)
    for labels, rows in fields.by_labels(["type"], only):
        has_type[rows] = str(labels.get("type")).startswith(starts)
    return has_type


def _unlogged_spend(row: Object) -> str | None:
    if row.get("item.type") == "collab_tool_call":
        return _SUBAGENTS
    if row.get("item.type") == "web_search":
        return hidden_fee_of({"type": "web_search_call", "action": row.get("item.action")})
    return None
