"""Scoring logged responses, with an output row for each token. What a log's short list of top
tokens leaves open is given as a bound, or counted as unknown."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.calls.reader import CallReader
from tokmill.inputs.batch import Batch
from tokmill.logits import top_lists
from tokmill.runner.job import Measured
from tokmill.runner.metrics import Metric
from tokmill.runner.required_columns import RequiredColumn
from tokmill.tasks.call_reading import COMMON_METRICS, columns_of_calls, is_any_type, mapped_columns
from tokmill.tasks.common_options import mapped_paths
from tokmill.tasks.logprobs import LogprobsOptions, logged_calls, responses
from tokmill.tasks.logprobs.logged_calls import RESPONSE_FIELDS, LoggedCalls
from tokmill.tasks.logprobs.responses import TOO_UNLIKELY, Logged, Position, Reply, Token
from tokmill.tasks.logprobs.scorer import SUMS, Scorer, by_row
from tokmill.traffic.common_fields import common_fields
from tokmill.traffic.duplicates import duplicate_keys
from tokmill.traffic.output_rows import OutputRows

_NO_REPLY = Logged([[Position(0, Token(None), 0.0, [], [], 0)]])  # for a filler's output row


class OfLogs(Scorer):
    kind = "responses"
    has_duplicate_keys = True
    revision = "3"

    def __init__(self, options: LogprobsOptions) -> None:
        self._options = options
        paths = mapped_paths(options.map)
        self._reader = CallReader(None, None, options.shape, paths)
        self._column = None if options.is_default("column") else options.column
        self._against = options.against if isinstance(options.against, str) else None
        own_names = (*responses.FIELDS, paths.get("response", "response"))
        names: list[str | tuple[str, ...]] = [*own_names, *self._reader.required]
        if self._column:
            names = [self._column]
        self.required_columns = (
            RequiredColumn(names, is_any_type, "responses"),
            *mapped_columns(paths),
        )
        self.optional_columns = (*RESPONSE_FIELDS, *columns_of_calls(self._reader))
        if self._against:
            self.required_columns += (
                RequiredColumn((self._against,), is_any_type, "responses", "--against"),
            )
        self.metrics = [*self._declared_metrics(), *COMMON_METRICS]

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

    def read(self, batch: Batch) -> LoggedCalls:
        return logged_calls.read_logged(batch, self._reader, self._column)

    def measure(self, batch: Batch) -> Measured:
        calls, logged = self.read(batch)
        against: dict[int, Logged] = {}
        if self._against:
            against = logged_calls.in_column(batch, self._reader, self._against, True)
        sizes = np.zeros(len(calls), np.int64)
        for index, of_call in logged.items():
            sizes[index] = sum(map(len, of_call.replies))
        output = OutputRows(batch, calls.rows, sizes)

        tokens: list[Position] = []
        paired: list[Position | None] = []
        choices = np.zeros(len(output), np.int64)
        unlogged = np.zeros(len(output), np.int64)
        while len(tokens) < len(output):  # Each turn of the loop takes one call.
            first = len(tokens)
            of_call = _NO_REPLY if output.is_filler[first] else logged[output.calls[first]]
            row = output.sources[first]
            theirs = against[row].replies if row in against else []
            unlogged[first] = of_call.unlogged_tokens
            for choice, reply in enumerate(of_call.replies):
                choices[len(tokens) : len(tokens) + len(reply)] = choice
                tokens += reply
                if self._against:
                    other = theirs[choice] if choice < len(theirs) else []
                    paired += _in_same_context(reply, other)

        metrics, logprobs = self._metrics(tokens)
        metrics["choice"] = columns.to_arrow(choices)
        metrics |= common_fields(calls, output)
        if self._against:
            metrics |= _compared(tokens, paired)
        sums = by_row({"logprob_squared": np.nan_to_num(logprobs) ** 2, "unlogged": unlogged})
        keys = duplicate_keys(calls, output)
        return Measured(metrics, output.is_empty, output.sources, {SUMS: sums}, keys)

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


def _texts(texts: list[str]) -> pa.Array:
    """A reply has few distinct tokens."""
    places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
    distinct = columns.to_arrow_strings(list(places))
    return distinct.take(
        columns.to_arrow(np.fromiter(map(places.get, texts), np.int64, len(texts)))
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
