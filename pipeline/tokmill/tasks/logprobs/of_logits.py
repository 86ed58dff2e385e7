"""Scoring rows that each hold a whole vocabulary."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.bpe.encoding import Encoding
from tokmill.inputs.batch import Batch
from tokmill.inputs.formats import kld
from tokmill.logits import floors, kernels, scoring, top_lists
from tokmill.logits.entries import token_bytes
from tokmill.logits.kernels import LogitRows, Scores
from tokmill.runner.job import Measured
from tokmill.runner.metrics import Metric
from tokmill.runner.required_columns import RequiredColumn
from tokmill.tasks.logprobs import LogprobsOptions
from tokmill.tasks.logprobs.scorer import KL_VALUES, SUMS, Scorer, by_row
from tokmill.tasks.logprobs.shifting import SHIFTED

_LOGITS = "a list of floats"
_LOGIT_TYPES = [*map(pa.from_numpy_dtype, scoring.STORAGES), pa.null()]
_LIST_TYPES = pa.ListType, pa.LargeListType, pa.FixedSizeListType
_MASS_ROUNDING = 0.01  # of a .kld file's row; its own is a hundredth of that


class Model(NamedTuple):
    column: str
    is_kld: bool


class _Scored(NamedTuple):
    rows: LogitRows
    scores: Scores
    floors: floors.Floors | None
    is_top_list: np.ndarray


def holds_logits(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.FixedShapeTensorType):
        return len(kind.shape) == 1 and kind.value_type in _LOGIT_TYPES
    return kind == pa.null() or (isinstance(kind, _LIST_TYPES) and kind.value_type in _LOGIT_TYPES)


def _holds_ids(kind: pa.DataType) -> bool:
    """pandas writes integers as floats once one of them is missing."""
    return kind in (pa.null(), pa.float64()) or bool(pa.types.is_integer(kind))


class OfLogits(Scorer):
    def __init__(
        self,
        options: LogprobsOptions,
        main: Model,
        other: Model | None,
        tokens: str | None,
        encoding: Encoding | None,
    ) -> None:
        self._options, self._main, self._other, self._encoding = options, main, other, encoding
        self._scale = scoring.scale_for(options.temperature)
        self._tokens = SHIFTED if options.shift else tokens
        self.kind = "kld" if main.is_kld else "logits"
        self.required_columns = (RequiredColumn((main.column,), holds_logits, _LOGITS),)
        if tokens:
            self.required_columns += (
                RequiredColumn((tokens,), _holds_ids, "an id", "--token-column"),
            )
        if other:
            self.required_columns += (
                RequiredColumn((other.column,), holds_logits, _LOGITS, "--against"),
            )
        self.metrics = list(self._declared_metrics(has_tokens=bool(tokens)))

    def _declared_metrics(self, *, has_tokens: bool) -> Iterator[Metric]:
        yield Metric("logprob", pa.float64(), summed=has_tokens)
        yield Metric("rank", pa.int64(), ranked=has_tokens)
        yield Metric("entropy", pa.float64(), summed=True, list_order=-1)
        yield Metric("top_ids", pa.list_(pa.int64()))
        yield Metric("top_logprobs", pa.list_(pa.float64()))
        if self._options.top_k:
            yield Metric.total("top_k_mass", list_order=-1)
        if has_tokens:
            yield Metric.total("masked_tokens")
            yield Metric.total("top1_hits")
            if self._options.top_k:
                yield Metric.total("top_k_hits")
            if self._main.is_kld:
                yield Metric.total("floored_tokens")
        if self._encoding:
            yield Metric("token_text", pa.string())
            yield Metric("top_tokens", pa.list_(pa.string()))
        if self._other:
            yield Metric("kl", pa.float64(), summed=True)
            yield Metric.total("infinite_kl_rows")
            yield Metric("top1_agree", pa.bool_(), summed=True)
            yield Metric("accept_prob", pa.float64(), summed=True)
            if has_tokens:
                yield Metric.total("against_logprob")
            if has_tokens and self._other.is_kld:
                yield Metric.total("against_floored_tokens")
            if self._other.is_kld:
                yield Metric.total("floored_mass")

    @property
    def has_kld(self) -> bool:
        return self._main.is_kld or bool(self._other and self._other.is_kld)

    def warm_up(self) -> None:
        kernels.score_rows.native()
        kernels.find_falling.native()
        if self.has_kld:
            kld.expand.native()
            floors.find_lowest.native()
        if self._other:
            (floors.compare_rows if self.has_kld else kernels.compare_rows).native()

    def measure(self, batch: Batch) -> Measured:
        ids, has_token = self._token_ids(batch)
        main = self._score(batch, self._main, self._rows(batch, self._main), ids, has_token)
        scores = main.scores
        is_scored = has_token & (scores.status == kernels.SCORED)
        numbers = {
            "entropy": scores.entropy,
            "logprob": scores.logprob,
            "rank": scores.rank,
            "masked_tokens": np.isinf(scores.logprob),
            "top1_hits": scores.rank == 1,
            "top_k_hits": scores.rank <= self._options.top_k,
            "top_k_mass": _top_mass(scores),
        }
        if main.floors:
            numbers["floored_tokens"] = main.floors.has_token
        sums, breakdowns = _signs(main, ids, is_scored), {}
        if self._other:
            rows = self._rows(batch, self._other)
            if not self._options.vocab_size:
                self._reject_other_widths(batch, main.rows, rows, is_scored)
            other = self._score(batch, self._other, rows, ids, has_token)
            is_scored &= other.scores.status == kernels.SCORED
            numbers |= self._compared(main, other)
            sums["top_list_rows"] |= other.is_top_list
            sums["kl_squared"] = _squared(numbers["kl"])
            with np.errstate(over="ignore"):
                breakdowns[KL_VALUES] = by_row({}, kl=numbers["kl"].astype(np.float32))
        sums["logprob_squared"] = _squared(scores.logprob)
        metrics = {name: columns.to_arrow(values) for name, values in numbers.items()}
        metrics |= self._listed(scores, is_scored)
        if ids is None:
            for name in {"logprob", "rank", "token_text"} & metrics.keys():
                metrics[name] = pa.nulls(len(batch), metrics[name].type)
        return Measured(metrics, ~is_scored, breakdowns=breakdowns | {SUMS: by_row(sums)})

    def _token_ids(self, batch: Batch) -> tuple[I64 | None, np.ndarray]:
        """The ids, and whether each row has one. Those that do not have 0."""
        if not self._tokens:
            return None, np.ones(len(batch), bool)
        has_token = columns.present(column := batch.integers(self._tokens, "a token id"))
        ids = np.where(has_token, columns.to_numpy(column), 0)
        if self._options.ignore_id is not None:
            has_token &= ids != self._options.ignore_id
        return ids, has_token

    def _rows(self, batch: Batch, model: Model) -> LogitRows:
        """A null row has no logits."""
        lists = batch.number_lists(model.column)
        values = lists.values if lists.type.value_type in _LOGIT_TYPES else lists.values.cast("f8")
        offsets = columns.to_numpy(lists.offsets).astype(np.int64)
        return scoring.logit_rows(columns.to_numpy(values), offsets, self._options.vocab_size)

    def _score(
        self, batch: Batch, model: Model, rows: LogitRows, ids: I64 | None, has_token: np.ndarray
    ) -> _Scored:
        def reject(is_bad: np.ndarray, fault: str, *values: np.ndarray) -> None:
            for index in np.flatnonzero(is_bad & has_token).tolist():  # padding may hold anything
                batch.reject(index, f"{model.column} {fault.format(*(v[index] for v in values))}")

        size, top_k = self._options.vocab_size, self._options.top_k * (model is self._main)
        scores = scoring.score(rows, ids, top_k, self._scale)
        is_top_list, levels = np.zeros(len(batch), bool), None
        if size:
            is_narrow = (rows.widths > 0) & (rows.widths < size)
            reject(is_narrow, f"has {{:,}} logits, and --vocab-size is {size:,}", rows.widths)
        elif not model.is_kld:
            # At another temperature the sum takes a second pass, which only logprobs are worth.
            needs_pass = self._scale != 1 and (scores.peak[has_token] <= 0).any()
            plain = scoring.score(rows, None, 0, 1.0) if needs_pass else scores
            is_top_list, is_sure = top_lists.recognised(rows, plain, has_token)
            reject(
                is_top_list & is_sure,
                "looks like the top {0:,} logprobs and not a whole vocabulary: the rows are "
                "sorted, and add up to less than 1. Give all the logits, or the responses as they "
                "were logged; if this is all, say so with --vocab-size {0}",
                rows.widths,
            )
        for index in np.flatnonzero(has_token & (scores.status > kernels.EMPTY)).tolist():
            fault = scoring.fault(
                scores.status[index], rows.widths[index], scores.selected_ids[index]
            )
            batch.reject(index, f"{model.column} {fault}")
        if model.is_kld:
            levels = floors.take_as_stored(rows, scores)
            is_damaged = levels.least_mass > 1 + _MASS_ROUNDING
            is_damaged |= (levels.most_mass < 1 - _MASS_ROUNDING) & (not size)
            reject(is_damaged, "is damaged: its probabilities add up to {:.4g}", levels.most_mass)
        return _Scored(rows, scores, levels, is_top_list)

    def _reject_other_widths(
        self, batch: Batch, main: LogitRows, other: LogitRows, is_scored: np.ndarray
    ) -> None:
        assert self._other
        differs = is_scored & (other.widths > 0) & (other.widths != main.widths)
        for index in np.flatnonzero(differs).tolist():
            ours, theirs = main.widths[index], other.widths[index]
            batch.reject(
                index,
                f"{self._main.column} has {ours:,} logits and {self._other.column} has "
                f"{theirs:,}, so they are not of one vocabulary. If they differ only in padding, "
                f"give --vocab-size {min(ours, theirs)}, or the tokenizer's size",
            )

    def _compared(self, main: _Scored, other: _Scored) -> dict[str, np.ndarray]:
        both = main.rows, main.scores, other.rows, other.scores
        numbers = {"against_logprob": other.scores.logprob}
        if self.has_kld:
            comparison, numbers["floored_mass"] = floors.compare(*both, other.floors)
        else:
            comparison = scoring.compare(*both, self._scale)
        if other.floors:
            numbers["against_floored_tokens"] = other.floors.has_token
        return numbers | comparison._asdict() | {"infinite_kl_rows": np.isinf(comparison.kl)}

    def _listed(self, scores: Scores, is_scored: np.ndarray) -> dict[str, pa.Array]:
        """The top K, and the text of tokens."""
        offsets = scores.top_offsets if self._options.top_k else np.zeros_like(scores.top_offsets)
        ids, logprobs = scores.top_ids[: offsets[-1]], scores.top_logprobs[: offsets[-1]]
        flat = {"top_ids": columns.to_arrow(ids), "top_logprobs": columns.to_arrow(logprobs)}
        single = {}
        if self._encoding:
            flat["top_tokens"] = self._texts(ids)
            single["token_text"] = self._texts(np.where(is_scored, scores.selected_ids, 0))
        return single | {name: columns.to_arrow_lists(offsets, one) for name, one in flat.items()}

    def _texts(self, ids: I64) -> pa.Array:
        distinct, places = np.unique(ids, return_inverse=True)
        tokens = list(map(token_bytes(self._encoding), distinct.tolist()))
        texts = columns.to_arrow_strings([token.decode(errors="replace") for token in tokens])
        has_text = np.array([bool(token) for token in tokens], bool)
        return texts.take(columns.to_arrow(places, has_text[places]))


def _signs(main: _Scored, ids: I64 | None, is_scored: np.ndarray) -> dict[str, np.ndarray]:
    """Of input that is not what it is taken for. Rows are held against their batch's neighbours."""
    after, before, uneven = np.zeros((3, len(is_scored)), bool)
    widths, is_pair = main.rows.widths, is_scored[:-1] & is_scored[1:]
    uneven[1:] = is_pair & (widths[:-1] != widths[1:])
    if ids is not None:
        best, is_pair = scoring.best_ids(main.scores), is_pair & (ids[:-1] != ids[1:])
        after[:-1], before[1:] = is_pair & (best[:-1] == ids[1:]), is_pair & (best[1:] == ids[:-1])
    return {
        "top_list_rows": main.is_top_list,
        "uneven_rows": uneven,
        "hits_on_next": after,
        "hits_on_previous": before,
    }


def _squared(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.asarray(values**2)


def _top_mass(scores: Scores) -> np.ndarray:
    count = len(scores.status)
    owners = np.repeat(np.arange(count), np.diff(scores.top_offsets))
    return np.minimum(np.bincount(owners, np.exp(scores.top_logprobs.clip(max=0)), count), 1.0)
