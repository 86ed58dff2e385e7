"""This module reads the events of Copilot CLI, as it saves them for a session and prints them.

A *leg* is the part of a session that one shutdown sums up. Checkpoints cut it into *stretches*.
Each goes by the id of the event that began it, which a fork keeps.
"""

import contextlib
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tokmill.calls.by_column.fields import Fields
from tokmill.calls.call import Call
from tokmill.calls.figures.accounts import Accounts
from tokmill.calls.json_values import (
    Object,
    count_in,
    first_of,
    identifier_in,
    object_in,
    value_in,
)
from tokmill.calls.reasons import AtLeast, MayRepeat
from tokmill.calls.shape import MEMORY, Shape
from tokmill.calls.shapes.agents.copilot_totals import (
    CHARGE,
    NO_TOTALS,
    OUTPUT,
    REQUESTS,
    Replies,
    Totals,
    totals_in,
)
from tokmill.calls.shapes.agents.records import (
    OWN_LOG_COLUMNS,
    rows_of_types,
    rows_where,
    sum_of,
    unique_id,
)
from tokmill.calls.shapes.reports import usage_of_charge

_SELLER = "github-copilot"
_CHARGE_IN_A_DOLLAR = 10**11  # An AI credit is a cent.

_EVENT = re.compile(r"(session|assistant|user|tool|subagent|system|hook|skill|model|permission)\.")
_START = "session.start"
_RESUME = "session.resume"
_REPLY = "assistant.message"
_CHECKPOINT = "session.usage_checkpoint"
_SHUTDOWN = "session.shutdown"
_COMPACTION = "session.compaction_complete"
_RECEIPTS = ("session.usage_record", "assistant.usage")  # Each has the usage of one call.
_WITH_CALLS = (_REPLY, _CHECKPOINT, _SHUTDOWN, _COMPACTION, *_RECEIPTS)
_SETTINGS = (_START, _RESUME, "session.model_change", "session.context_changed")

# The input includes the cache, and the output the reasoning. Early compactions have the last three.
_COUNTS = {
    "inputTokens": "prompt_tokens",
    "outputTokens": "completion_tokens",
    "cacheReadTokens": "cached_tokens",
    "cacheWriteTokens": "cache_write_tokens",
    "reasoningTokens": "output_reasoning_tokens",
    "input": "prompt_tokens",
    "output": "completion_tokens",
    "cachedInput": "cached_tokens",
}
_TOKENS = "{input,output,cacheRead,cacheWrite,reasoning}Tokens"
_OF_A_CALL = "data.{,usage.,toolUsage.,compactionTokensUsed.}"
_OF_A_MODEL = (
    "data.{modelMetrics.*,accountingSnapshot.modelMetrics.*,agentMetrics.*,"
    "providerModelMetrics.metrics,accountingSnapshot.providerModelMetrics.metrics}."
)
_BY_KIND = "tokenDetails.{input,output,cache_read,cache_write}.tokenCount"
# The figures of totals are running ones, so they need not fit into the calls of their row.
_RUNNING_FIGURES = (
    _OF_A_MODEL + "usage." + _TOKENS,
    _OF_A_MODEL + _BY_KIND,
    "data.{,accountingSnapshot.}" + _BY_KIND,
)


class _Session(NamedTuple):
    id: str | None = None
    folder: str | None = None
    model: Any = None  # the latest that was chosen or that answered
    leg: str | None = None
    stretch: str | None = None
    at_shutdown: Totals = NO_TOTALS
    at_checkpoint: Totals = NO_TOTALS
    has_receipts: bool = False
    replies: Replies = Replies()  # in this leg, since it was last resumed
    summary_tokens: int = 0  # which its compactions have written since then
    latest_reply: str | None = None


class CopilotCli(Shape):
    """Only late versions log the usage of each call. In others it is in the session's totals."""

    name = "copilot-cli"
    identifying_columns = (("data", "type"), ("exitCode", "type", "usage.premiumRequests"))
    excluding_columns = (*OWN_LOG_COLUMNS, "messages", "model", "uuid")
    other_columns = ("id", "timestamp", "_file")
    remembers = True
    accounts = Accounts(
        charged=(
            _OF_A_CALL + _TOKENS,
            "data.compactionTokensUsed.{input,output,cachedInput}",
            "data.responseUsage.*",
        ),
        repeats=(
            _OF_A_CALL + "copilotUsage.tokenDetails.tokenCount",
            _OF_A_CALL + "{totalTokens,acceptedPredictionTokens,rejectedPredictionTokens}",
            "data.toolUsage.{input,output}TokensDetails.{text,image}Tokens",
            "data.responseChunk.usage.*",
        ),
        harmless=(
            *_RUNNING_FIGURES,
            # These are charged, but their unit is neither a token nor a dollar.
            "data.{,accountingSnapshot.}" + CHARGE,
            _OF_A_MODEL + CHARGE,
            _OF_A_CALL + "copilotUsage." + CHARGE,
            # These are a subagent's sum, and the replies of calls that have other events.
            "data.{totalTokens,message.outputTokens,response.outputTokens}",
            # These count premium requests, which are no dollars.
            "{usage.premiumRequests,data.cost,data.usage.cost}",
            "data.accountingSnapshot.totalPremiumRequestCost",
            _OF_A_MODEL + "requests.cost",
            # These are sizes of the context.
            "data.{current,system,conversation,toolDefinitions,preCompaction,postCompaction}Tokens",
            "data.{pre,post}TruncationTokensInMessages",
            "data.{tokensRemoved,tokensRemovedDuringTruncation}",
            "data.accountingSnapshot.lastCall{Input,Output}Tokens",
            "data.{,usage.}toolTokenCount",
            "data.{promptCacheBreakState,usageAccountingWatermarks}.*",
            # These stand in a block of usage, but are no amounts.
            "usage.codeChanges.lines{Added,Removed}",
            _OF_A_CALL + "{accounting.sequence,copilotUsage.tokenDetails.batchSize}",
            "data.usage.{numToolCalls,availableToolCount,toolCounts.*,quotaSnapshots.*}",
            "data.usage.{requestBodyBytes,requestBodyWireBytes}",
        ),
        said=("data.{toolRequests,attachments,permissionRequest,promptRequest,requestMessages}",),
        said_texts=(
            "data.{transformedContent,reasoningText,summaryContent,deltaContent,partialOutput}",
            "data.{result,input,output,error,toolTelemetry}.*",
            "data.{result,summary,message}",
        ),
    )

    def candidate_rows(self, fields: Fields) -> np.ndarray:
        is_candidate = super().candidate_rows(fields)
        if not is_candidate.any():
            return is_candidate
        is_event = rows_where(fields, "type", _EVENT.match, is_candidate)
        return np.asarray(is_event | (is_candidate & fields.has_any(["usage.premiumRequests"])))

    def rows_without_calls(self, fields: Fields) -> np.ndarray:
        may_have_call = rows_of_types(fields, *_WITH_CALLS)
        signs = ("toolUsage", "responseUsage", "responseChunk.usage", "modelMetrics")
        return np.asarray(~may_have_call & ~fields.has_any(f"data.{sign}" for sign in signs))

    def rows_to_remember(self, fields: Fields) -> np.ndarray:
        has_type = rows_of_types(fields, *_WITH_CALLS, *_SETTINGS)
        return np.asarray(has_type | fields.has_any(["data.modelMetrics"]))

    def remember(self, row: Object, memory: _Session | None) -> _Session | None:
        session = memory or _Session()
        with contextlib.suppress(ValueError):  # `calls` makes a bad row of it
            session = _after(row, session)
        return memory if session == memory else session

    def calls(self, row: Object) -> Iterator[Call]:
        session: _Session = row[MEMORY] or _Session()
        # What is printed has no event that starts it.
        session = session._replace(
            leg=session.leg or row.get("_file"), stretch=session.stretch or row.get("_file")
        )
        for call in _calls_of_event(row, session):
            call.time = row.get("timestamp")
            call.project = session.folder
            call.session = session.id
            call.is_exported = True
            if session.id:  # A saved event outranks its printed copy.
                call.rank += 1
            yield call


def _kind_of(event: Object) -> Any:
    """Return an event's type. Any other that has the totals of a shutdown is taken for one."""
    if event["type"] != _CHECKPOINT and "modelMetrics" in object_in(event, "data"):
        return _SHUTDOWN
    return event["type"]


def _after(row: Object, session: _Session) -> _Session:
    """Return what is known of a session after one of its events."""
    kind = _kind_of(row)
    data = object_in(row, "data")
    if kind == _START:
        session = _Session(id=identifier_in(data, "sessionId"))
    event_id = _event_id(row, session)

    if kind in _SETTINGS:
        folder = identifier_in(object_in(data, "context") or data, "cwd")
        model = first_of(data, "selectedModel", "newModel")
        session = session._replace(folder=folder or session.folder, model=model or session.model)
    if kind in (_START, _RESUME):
        # Only a version with checkpoints or receipts restores what a process had not summed up.
        is_restored = session.has_receipts or session.at_checkpoint.charge > 0
        leg = session.leg if is_restored else event_id
        return session._replace(leg=leg, stretch=event_id, replies=Replies(), summary_tokens=0)
    if kind == _REPLY:
        return _after_reply(data, session)
    if kind in _RECEIPTS:
        return session._replace(has_receipts=True)
    if kind == _COMPACTION:
        written = sum_of(object_in(data, "compactionTokensUsed"), OUTPUT, "output")
        return session._replace(summary_tokens=session.summary_tokens + written)
    if kind == _CHECKPOINT and any(_totals_of_event(row, session)):
        return session._replace(stretch=event_id, at_checkpoint=totals_in(data))
    if kind == _SHUTDOWN and any(_totals_of_event(row, session)):
        totals = totals_in(data)
        session = session._replace(at_shutdown=totals, at_checkpoint=totals)
        session = session._replace(replies=Replies(), summary_tokens=0)
        return session._replace(leg=event_id, stretch=event_id)
    return session


def _after_reply(data: Object, session: _Session) -> _Session:
    reply_id = identifier_in(data, "apiCallId")
    if reply_id and reply_id == session.latest_reply:  # It is another chunk of the same reply.
        return session
    if "parentToolCallId" not in data:
        session = session._replace(model=data.get("model") or session.model)
    replies = Replies(session.replies.number + 1, session.replies.tokens + sum_of(data, OUTPUT))
    return session._replace(replies=replies, latest_reply=reply_id)


def _event_id(row: Object, session: _Session) -> str:
    return unique_id(row.get("id"), session.id) or f"{session.id} {row.get('timestamp')}"


def _leg_key(session: _Session) -> str:
    return f"copilot leg {session.leg}"


def _stretch_key(session: _Session) -> str:
    return f"copilot {session.stretch}"


def _calls_of_event(row: Object, session: _Session) -> Iterator[Call]:
    kind = _kind_of(row)
    data = object_in(row, "data")
    if kind in (_CHECKPOINT, _SHUTDOWN):
        yield from _totals_of_event(row, session)
    elif kind == _REPLY:
        yield _call_of_reply(row, session)
    elif kind in _RECEIPTS:
        call = _call_of_usage(object_in(data, "usage") or data, row, session)
        call.covers += (_stretch_key(session),)
        yield call
    elif kind == _COMPACTION:
        if "compactionTokensUsed" in data and not session.has_receipts:
            call = _call_of_usage(object_in(data, "compactionTokensUsed"), row, session)
            call.model = call.model or session.model
            yield call
    elif "toolUsage" in data:
        yield _call_of_usage(object_in(data, "toolUsage"), row, session)
    elif usage := object_in(data, "responseUsage") or object_in(data, "responseChunk", "usage"):
        model_call = object_in(data, "modelCall")
        record = {"model": model_call.get("model"), "apiCallId": model_call.get("api_id")}
        yield _call_of_usage(record, row, session, usage)


def _call_of_reply(row: Object, session: _Session) -> Call:
    """A reply has no count of its prompt, so it is unpriced unless another event covers it."""
    data = object_in(row, "data")
    call = Call(model=data.get("model") or session.model, host=_SELLER)
    if "outputTokens" in data:
        call.usage = {"completion_tokens": data["outputTokens"]}
    call.identity = f"copilot {_event_id(row, session)}"
    call.covered_by = (_stretch_key(session),)
    return call


def _usage_of(counts: Object, charge: float) -> Object:
    usage = {name: counts[key] for key, name in _COUNTS.items() if key in counts}
    if charge > 0:  # It is 0 with the user's own key, and on a plan that counts requests.
        usage |= usage_of_charge(charge / _CHARGE_IN_A_DOLLAR)
    return usage


def _call_of_usage(
    record: Object, row: Object, session: _Session, usage: Object | None = None
) -> Call:
    """Return the call of a record, which has its counts unless `usage` is given."""
    usage = usage or _usage_of(record, count_in(object_in(record, "copilotUsage"), CHARGE))
    call = Call(model=record.get("model"), host=_SELLER, usage=usage)
    if record.get("isByok"):
        call.host = identifier_in(record, "modelProvider") or "custom_provider"
    call_id = value_in(record, "accounting", "usageId") or record.get("apiCallId")
    call_id = unique_id(call_id, session.id) or _event_id(row, session)
    call.identity = f"copilot {call_id} {sum_of(usage, 'prompt_tokens')}"
    call.covers = (_leg_key(session),)
    return call


def _totals_of_event(row: Object, session: _Session) -> Iterator[Call]:
    """Yield what a shutdown adds to the one before, or a checkpoint to any earlier totals."""
    totals = totals_in(object_in(row, "data"))
    is_checkpoint = row["type"] == _CHECKPOINT
    if is_checkpoint:
        growth = totals.since(session.at_checkpoint, Replies())
    else:
        growth = totals.since(session.at_shutdown, session.replies)
    # Without receipts, only the replies and the compactions can show what a shutdown leaves out.
    is_checked = not (is_checkpoint or session.has_receipts)
    beyond_replies = growth.total(OUTPUT) - session.replies.tokens
    lacks_replies = is_checked and beyond_replies < 0
    lacks_compactions = is_checked and 0 <= beyond_replies < session.summary_tokens

    closed_key = f"copilot closed {session.leg}"
    for call in _calls_of_growth(growth.with_models_charged(), session):
        call.is_sum = True
        call.identity = f"copilot {_event_id(row, session)} {call.model}"
        if not lacks_compactions:
            call.total_of = _leg_key(session)
        call.covers = (_stretch_key(session),)
        if is_checkpoint:  # A shutdown has the same charges, and says which models they are for.
            call.covered_by = (closed_key,)
        else:
            call.covers += (closed_key,)
        if lacks_replies:
            call.reasons += (AtLeast("totals that lack some calls"),)
        if not (session.id or _is_of_one_run(row)):
            call.reasons += (MayRepeat("running total whose start is not in the file"),)
        yield call


def _is_of_one_run(row: Object) -> bool:
    return bool(value_in(row, "data", "accountingSnapshot", "totalUserRequests") == 1)


def _calls_of_growth(growth: Totals, session: _Session) -> Iterator[Call]:
    for model, sums in growth.by_model.items():
        usage = _usage_of(sums, sums.get(CHARGE, 0))
        if usage and sums[REQUESTS]:
            usage["requests"] = sums[REQUESTS]
        yield Call(model=model, host=_SELLER, usage=usage)
    # Receipts have all that the models' totals have lost.
    has_rest = not (growth.by_model and session.has_receipts)
    if has_rest and (charge := growth.charge_beyond_the_models()):
        yield Call(host=_SELLER, usage=_usage_of({}, charge))
