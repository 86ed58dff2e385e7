"""Scoring logged responses, with an output row for each token. What a log's short list of top
tokens leaves open is given as a bound, or counted as unknown."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.duplicate_keys import DuplicateKeys, Role
from tokmill.calls.claims import encodable
from tokmill.calls.reader import CallReader
from tokmill.inputs.batch import Batch
from tokmill.logits import top_lists
from tokmill.runner.job import Measured
from tokmill.runner.metrics import Metric
from tokmill.runner.required_columns import RequiredColumn
from tokmill.tasks.logprobs import LogprobsOptions, responses
from tokmill.tasks.logprobs.responses import TOO_UNLIKELY, Logged, Position, Reply, Token
from tokmill.tasks.logprobs.scorer import SUMS, Scorer, by_row

_RESPONSE, _REQUEST = "response", "request"
_OF_RESPONSE = (*responses.FIELDS, *responses.OTHER_FIELDS)
_NO_TOKEN = Position(0, Token(None), 0.0, [], [], 0)  # the one output row of a row that has none


class OfLogs(Scorer):
    kind = "responses"

    def __init__(self, options: LogprobsOptions) -> None:
        self._options, self._reader = options, CallReader()
        self._column = None if options.is_default("column") else options.column
        self._against = options.against if isinstance(options.against, str) else None
        names = [*((name,) for name in (*responses.FIELDS, _RESPONSE)), *self._reader.required]
        self.required_columns = (
            RequiredColumn((self._column,) if self._column else names, bool, "responses"),
        )
        self.optional_columns = (
            _REQUEST,
            *(() if self._column else (*_OF_RESPONSE, *self._reader.columns)),
        )
        self.has_duplicate_keys = not self._column
        if self._against:
            self.required_columns += (
                RequiredColumn((self._against,), bool, "responses", "--against"),
            )
        self.metrics = list(self._declared_metrics())

    def _declared_metrics(self) -> Iterator[Metric]:
        yield Metric("choice", pa.int64())
        yield Metric("position", pa.int64())
        yield Metric("token_text", pa.string())
        yield Metric.total("tokens")
        yield Metric.total("unknown_logprobs")
        yield Metric("logprob", pa.float64(), summed=True)
        yield Metric("rank", pa.int64())
        yield Metric("top_tokens", pa.list_(pa.string()))
        yield Metric("top_logprobs", pa.list_(pa.float64()))
        yield Metric.total("top1_hits")
        yield Metric.total("top1_unknown")
        if self._options.top_k:
            yield Metric.total("top_k_hits")
            yield Metric.total("top_k_unknown")
            yield Metric.total("top_k_mass")
            yield Metric.total("short_tops")
        yield Metric("tail_mass", pa.float64(), summed=True)
        yield Metric("entropy_at_least", pa.float64(), summed=True)
        if self._options.vocab_size:
            yield Metric("entropy_at_most", pa.float64(), summed=True)
        if self._against:
            yield Metric.total("compared_tokens")
            yield Metric("kl_at_least", pa.float64(), summed=True)
            yield Metric("top1_agree", pa.bool_(), summed=True)
            yield Metric.total("top1_agree_unknown")
            yield Metric.total("against_logprob")
            yield Metric.total("against_unknown")

    def read(self, batch: Batch) -> dict[int, list[Logged]]:
        """By index, the rows that have logprobs."""
        if self._column:
            return _of_values(batch, batch.by_row(self._column), self._column)
        fields, is_own = self._reader.fields(batch), self._reader.is_own_log(batch)
        everything = np.ones(len(batch), bool)
        found = _of_values(batch, fields.rows(_OF_RESPONSE, everything), "the row")
        is_left = ~np.isin(np.arange(len(batch)), list(found))
        found |= _of_values(batch, batch.by_row(_RESPONSE, is_left), "the response")
        of_tools = dict[int, list[Logged]]()
        for index, call in self._reader.calls(batch, ~is_own):
            with _rejecting(batch, index, "the response"):
                if any((logged := responses.logged_in(call.response, call.body)).replies):
                    logged.identity = call.identity
                    of_tools.setdefault(index, []).append(logged)
        return {
            index: own for index, own in (found | of_tools).items() if index not in batch.rejections
        }

    def measure(self, batch: Batch) -> Measured:
        logged, others = self.read(batch), dict[int, list[Logged]]()
        if self._against:
            others = _of_values(batch, batch.by_row(self._against), self._against)
        tokens, paired = list[Position](), list[Position | None]()
        runs, keys = list[tuple[int, int, int]](), list[str]()
        for index in range(len(batch)):
            calls = [] if index in batch.rejections else logged.get(index, [])
            own = [(call, n, one) for call in calls for n, one in enumerate(call.replies) if one]
            theirs = others[index][0].replies if index in others else []
            for call, choice, reply in own or [(Logged([]), 0, [_NO_TOKEN])]:
                tokens += reply
                runs.append((index, choice, len(reply)))
                if call.identity:
                    keys += (f"{call.identity} {choice} {token.number}" for token in reply)
                else:
                    keys += [""] * len(reply)
                if self._against:
                    paired += _in_same_context(
                        reply, theirs[choice] if choice < len(theirs) else []
                    )
        table = np.array(runs, np.int64).reshape(-1, 3)
        sources, choices = (np.repeat(table[:, column], table[:, 2]) for column in (0, 1))
        metrics, logprobs = self._metrics(tokens)
        metrics["choice"] = columns.to_arrow(choices)
        if self._against:
            metrics |= _compared(tokens, paired)
        is_null = ~np.isin(np.arange(len(batch)), list(logged))
        unlogged = np.zeros(len(tokens), np.int64)
        unlogged[np.searchsorted(sources, list(logged))] = [
            sum(call.unlogged_tokens for call in calls) for calls in logged.values()
        ]
        sums = by_row({"logprob_squared": np.nan_to_num(logprobs) ** 2, "unlogged": unlogged})
        return Measured(metrics, is_null, sources, {SUMS: sums}, _duplicate_keys(keys))

    def _metrics(self, tokens: Sequence[Position]) -> tuple[dict[str, pa.Array], np.ndarray]:
        count, top_k, size = len(tokens), self._options.top_k, self._options.vocab_size
        logprobs = np.array([token.logprob for token in tokens], float)
        ranks = np.array([token.rank for token in tokens], np.int64)
        depths = np.array([len(token.top) for token in tokens], np.int64)
        flat = np.fromiter(itertools.chain.from_iterable(t.top_logprobs for t in tokens), float)
        flat = flat.clip(TOO_UNLIKELY, 0)
        owners, offsets = np.repeat(np.arange(count), depths), columns.running_totals(depths)
        is_shown = np.arange(len(flat)) - offsets[owners] < top_k

        def summed(values: np.ndarray) -> np.ndarray:
            return np.bincount(owners, values, count).astype(float)

        is_known, p = ~np.isnan(logprobs), np.exp(flat)
        is_extra = is_known & (ranks == 0)  # the row's own token, beside the top
        extra = np.where(is_extra, logprobs, TOO_UNLIKELY)
        tail = (1 - summed(p) - np.exp(extra)).clip(0)
        most = np.ones(count)  # a top of one is only the sampled token, if it is vLLM's
        np.minimum.at(most, owners, np.where((depths[owners] > 1) & (p > 0), p, 1))
        known = -summed(p * flat) - np.exp(extra) * extra
        unlisted = size - depths - is_extra if size else None
        at_least, at_most = top_lists.entropy_bounds(known, tail, most, unlisted)
        numbers = {
            "position": np.array([token.number for token in tokens], np.int64),
            "tokens": np.ones(count, bool),
            "unknown_logprobs": ~is_known,
            "top1_hits": ranks == 1,
            "top1_unknown": depths == 0,
            "top_k_hits": (ranks > 0) & (ranks <= top_k),
            "top_k_unknown": (ranks == 0) & (depths < top_k),
            "top_k_mass": summed(p * is_shown).clip(max=1),
            "short_tops": depths < top_k,
            "tail_mass": tail,
            "entropy_at_least": at_least,
        } | ({} if at_most is None else {"entropy_at_most": at_most})
        shown = columns.running_totals(depths.clip(max=top_k))
        texts = _texts([one.token for token in tokens for one in token.top[:top_k]])
        return {name: columns.to_arrow(values) for name, values in numbers.items()} | {
            "token_text": _texts([token.token.token for token in tokens]),
            "logprob": columns.to_arrow(logprobs, is_known),
            "rank": columns.to_arrow(ranks, ranks > 0),
            "top_tokens": columns.to_arrow_lists(shown, texts),
            "top_logprobs": columns.to_arrow_lists(shown, columns.to_arrow(flat[is_shown])),
        }, logprobs


@contextlib.contextmanager
def _rejecting(batch: Batch, index: int, what: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        batch.reject(index, f"{what} {error}")


def _of_values(batch: Batch, values: dict[int, Any], what: str) -> dict[int, list[Logged]]:
    found, asked = {}, dict[int, Any]()
    if values and batch.has(_REQUEST):
        asked = batch.by_row(_REQUEST, np.isin(np.arange(len(batch)), list(values)))
    for index, value in values.items():
        with _rejecting(batch, index, what):
            if any((logged := responses.logged_in(value, asked.get(index))).replies):
                found[index] = [logged]
    return found


def _texts(texts: list[str]) -> pa.Array:
    """A reply has few distinct tokens."""
    places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
    distinct = columns.to_arrow_strings(list(map(encodable, places)))
    return distinct.take(
        columns.to_arrow(np.fromiter(map(places.get, texts), np.int64, len(texts)))
    )


def _duplicate_keys(keys: list[str]) -> list[DuplicateKeys]:
    is_made = np.fromiter(map(bool, keys), bool, len(keys))
    return (
        [DuplicateKeys(Role.SAME, columns.null_unless(_texts(keys), is_made))]
        if is_made.any()
        else []
    )


def _in_same_context(reply: Reply, other: Reply) -> list[Position | None]:
    """For each position, the other model's. After the first token that differs, the two models
    have read different texts, and there is none."""
    paired: list[Position | None] = []
    for ours, theirs in zip(reply, other, strict=False):
        if ours.number != theirs.number:
            break
        paired.append(theirs)
        if not ours.token.is_same(theirs.token):
            break
    return paired + [None] * (len(reply) - len(paired))


def _known(position: Position, other: Token) -> dict[object, float]:
    """Logprobs by token. Tokens that cannot be told apart are left to the tail."""
    listed = list(zip(position.top, position.top_logprobs, strict=True))
    known = dict[object, float]()
    for token, logprob in listed + [(position.token, position.logprob)] * (not position.rank):
        key = token.key_for(other)
        known[key] = (
            TOO_UNLIKELY if key in known or not token.is_told_apart_from(other) else logprob
        )
    return {key: logprob for key, logprob in known.items() if logprob > TOO_UNLIKELY}


def _compared(tokens: Sequence[Position], paired: Sequence[Position | None]) -> dict[str, pa.Array]:
    kl, logprobs = np.zeros(len(tokens)), np.full(len(tokens), np.nan)
    is_compared, has_tops, agrees = np.zeros((3, len(tokens)), bool)
    for index, (ours, theirs) in enumerate(zip(tokens, paired, strict=True)):
        if theirs is None:
            continue
        p, q = _known(ours, theirs.token), _known(theirs, ours.token)
        kl[index] = top_lists.kl_at_least((p[key], q[key]) for key in p if key in q)
        is_compared[index], has_tops[index] = True, bool(ours.top and theirs.top)
        agrees[index] = has_tops[index] and ours.top[0].is_same(theirs.top[0])
        if ours.token.is_same(theirs.token):
            logprobs[index] = theirs.logprob
    is_known = ~np.isnan(logprobs)
    is_scored = np.array([token.logprob == token.logprob for token in tokens], bool)
    return {
        "compared_tokens": columns.to_arrow(is_compared),
        "kl_at_least": columns.to_arrow(kl, is_compared),
        "top1_agree": columns.to_arrow(agrees, has_tops),
        "top1_agree_unknown": columns.to_arrow(is_compared & ~has_tops),
        "against_logprob": columns.to_arrow(logprobs, is_known & is_scored),
        "against_unknown": columns.to_arrow(is_scored & ~is_known),
    }
