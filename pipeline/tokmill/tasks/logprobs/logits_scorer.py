"""This module scores rows of logits, each of which holds a whole vocabulary."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import F64, I64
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
from tokmill.tasks.logprobs.scorer import (
    INTERNAL_SUMS,
    KL_COUNTS,
    KL_KEY,
    Scorer,
    breakdown_of_rows,
)
from tokmill.tasks.logprobs.shifting import SHIFTED_COLUMN
from tokmill.tasks.logprobs.summary import InputKind

_LOGITS = "a list of floats"
_LOGIT_TYPES = [*map(pa.from_numpy_dtype, scoring.STORAGES), pa.null()]
_LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
# The probabilities of a .kld file's row may miss 1 by this much, which is 100 times its rounding.
_KLD_MASS_TOLERANCE = 0.01
_METRICS_OF_THE_TOKEN = ("logprob", "rank", "token_text")  # null without --token-column


class LogitsColumn(NamedTuple):
    """This says where one model's logits are."""

    name: str
    is_kld: bool  # they come from a .kld file, and so are logprobs with a floor


class _Tokens(NamedTuple):
    """These are the tokens that a batch's rows predict."""

    ids: I64 | None  # 0 for a row that has none; None without --token-column
    is_wanted: np.ndarray  # by row; false where the token is null or ignored


class _ScoredModel(NamedTuple):
    """This is what one model says of a batch."""

    rows: LogitRows
    scores: Scores
    floors: floors.Floors | None  # for a .kld file
    is_top_list: np.ndarray  # by row: it looks like the top K, and not like a whole vocabulary


class _Faults(NamedTuple):
    """This rejects rows for what is wrong in one column of logits."""

    batch: Batch
    column: str
    is_wanted: np.ndarray  # No other row is rejected, since padding may hold anything.

    def rows_where(self, is_bad: np.ndarray) -> list[int]:
        rows: list[int] = np.flatnonzero(is_bad & self.is_wanted).tolist()
        return rows

    def reject(self, row: int, fault: str) -> None:
        self.batch.reject(row, f"{self.column} {fault}")


def holds_logits(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.FixedShapeTensorType):
        return len(kind.shape) == 1 and kind.value_type in _LOGIT_TYPES
    if isinstance(kind, _LIST_TYPES):
        return kind.value_type in _LOGIT_TYPES
    return bool(kind == pa.null())


def _holds_ids(kind: pa.DataType) -> bool:
    # pandas writes integers as floats once one of them is missing.
    return kind in (pa.null(), pa.float64()) or bool(pa.types.is_integer(kind))


class LogitsScorer(Scorer):
    """This scores the main model's logits, and compares them with the other model's, if any."""

    def __init__(
        self,
        options: LogprobsOptions,
        main: LogitsColumn,
        other: LogitsColumn | None,
        token_column: str | None,
        encoding: Encoding | None,
    ) -> None:
        self._options = options
        self._main = main
        self._other = other
        self._token_column = SHIFTED_COLUMN if options.shift else token_column
        self._encoding = encoding
        self._scale = scoring.scale_for(options.temperature)

        self.input_kind = InputKind.KLD if main.is_kld else InputKind.LOGITS
        self.required_columns = [RequiredColumn((main.name,), holds_logits, _LOGITS)]
        if token_column:
            tokens = RequiredColumn((token_column,), _holds_ids, "an id", "--token-column")
            self.required_columns.append(tokens)
        if other:
            against = RequiredColumn((other.name,), holds_logits, _LOGITS, "--against")
            self.required_columns.append(against)
        self.metrics = list(self._declared_metrics(has_tokens=bool(token_column)))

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
            compare_rows = floors.compare_rows if self.has_kld else kernels.compare_rows
            compare_rows.native()

    def measure(self, batch: Batch) -> Measured:
        tokens = self._tokens(batch)
        main_rows = self._logit_rows(batch, self._main)
        main = self._score(batch, self._main, main_rows, tokens, self._options.top_k)
        is_scored = tokens.is_wanted & (main.scores.status == kernels.SCORED)
        numbers = self._main_numbers(main)
        sums = _symptoms(main, tokens.ids, is_scored)
        breakdowns = {}

        if self._other:
            other_rows = self._logit_rows(batch, self._other)
            if not self._options.vocab_size:
                self._reject_unequal_widths(batch, main_rows, other_rows, is_scored)
            other = self._score(batch, self._other, other_rows, tokens, top_k=0)
            is_scored &= other.scores.status == kernels.SCORED
            numbers |= self._comparison_numbers(main, other)
            sums["top_list_rows"] |= other.is_top_list
            sums["kl_squared"] = _squared(numbers["kl"])
            kl_keys = {KL_KEY: _rounded_to_float32(numbers["kl"])}
            breakdowns[KL_COUNTS] = breakdown_of_rows(len(batch), keys=kl_keys)

        sums["logprob_squared"] = _squared(main.scores.logprob)
        breakdowns[INTERNAL_SUMS] = breakdown_of_rows(len(batch), sums=sums)
        metrics = {name: columns.to_arrow(values) for name, values in numbers.items()}
        metrics |= self._top_lists_and_texts(main.scores, is_scored)
        if tokens.ids is None:
            for name in metrics.keys() & _METRICS_OF_THE_TOKEN:
                metrics[name] = pa.nulls(len(batch), metrics[name].type)
        return Measured(metrics, ~is_scored, breakdowns=breakdowns)

    def _tokens(self, batch: Batch) -> _Tokens:
        if not self._token_column:
            return _Tokens(ids=None, is_wanted=np.ones(len(batch), bool))
        column = batch.integers(self._token_column, "a token id")
        is_wanted = columns.present(column)
        ids = np.where(is_wanted, columns.to_numpy(column), 0)
        if self._options.ignore_id is not None:
            is_wanted &= ids != self._options.ignore_id
        return _Tokens(ids, is_wanted)

    def _logit_rows(self, batch: Batch, column: LogitsColumn) -> LogitRows:
        """Return a column for the kernels. A null cell becomes a row of width 0."""
        lists = batch.number_lists(column.name)
        values = lists.values
        if values.type not in _LOGIT_TYPES:
            values = values.cast(pa.float64())
        offsets = columns.to_numpy(lists.offsets).astype(np.int64)
        return scoring.logit_rows(columns.to_numpy(values), offsets, self._options.vocab_size)

    def _score(
        self, batch: Batch, column: LogitsColumn, rows: LogitRows, tokens: _Tokens, top_k: int
    ) -> _ScoredModel:
        """Score one model's rows, and reject the bad ones. A row's first fault is its reason."""
        faults = _Faults(batch, column.name, tokens.is_wanted)
        scores = scoring.score(rows, tokens.ids, top_k, self._scale)

        is_top_list = np.zeros(len(batch), bool)
        if self._options.vocab_size:
            _reject_narrow_rows(faults, rows, self._options.vocab_size)
        elif not column.is_kld:
            is_top_list = self._find_top_lists(faults, rows, scores)
        for row in faults.rows_where(scores.status > kernels.EMPTY):
            fault = scoring.fault(scores.status[row], rows.widths[row], scores.selected_ids[row])
            faults.reject(row, fault)

        kld_floors = None
        if column.is_kld:
            kld_floors = floors.take_as_stored(rows, scores)
            self._reject_damaged_rows(faults, kld_floors)
        return _ScoredModel(rows, scores, kld_floors, is_top_list)

    def _find_top_lists(self, faults: _Faults, rows: LogitRows, scores: Scores) -> np.ndarray:
        """Say which rows look like lists of the top K, and reject them if that is sure."""
        # The test needs the scores at a temperature of 1. Those take a second pass, which is worth
        # making only if a row has nothing above 0, and so could hold logprobs.
        if self._scale != 1 and (scores.peak[faults.is_wanted] <= 0).any():
            scores = scoring.score(rows, selected=None, top_k=0, scale=1.0)
        is_top_list, is_sure = top_lists.find_top_lists(rows, scores, faults.is_wanted)
        if is_sure:
            for row in faults.rows_where(is_top_list):
                width = rows.widths[row]
                faults.reject(
                    row,
                    f"looks like the top {width:,} logprobs and not a whole vocabulary: the rows "
                    "are sorted, and add up to less than 1. Give all the logits, or the responses "
                    f"as they were logged; if this is all, say so with --vocab-size {width}",
                )
        return is_top_list

    def _reject_damaged_rows(self, faults: _Faults, kld_floors: floors.Floors) -> None:
        is_damaged = kld_floors.least_mass > 1 + _KLD_MASS_TOLERANCE
        if not self._options.vocab_size:  # which may cut off a part of the probability
            is_damaged |= kld_floors.most_mass < 1 - _KLD_MASS_TOLERANCE
        for row in faults.rows_where(is_damaged):
            mass = kld_floors.most_mass[row]
            faults.reject(row, f"is damaged: its probabilities add up to {mass:.4g}")

    def _reject_unequal_widths(
        self, batch: Batch, main: LogitRows, other: LogitRows, is_scored: np.ndarray
    ) -> None:
        assert self._other
        differs = is_scored & (other.widths > 0) & (other.widths != main.widths)
        for row in np.flatnonzero(differs).tolist():
            main_width = main.widths[row]
            other_width = other.widths[row]
            batch.reject(
                row,
                f"{self._main.name} has {main_width:,} logits and {self._other.name} has "
                f"{other_width:,}, so they are not of one vocabulary. If they differ only in "
                f"padding, give --vocab-size {min(main_width, other_width)}, or the tokenizer's "
                "size",
            )

    def _main_numbers(self, main: _ScoredModel) -> dict[str, np.ndarray]:
        scores = main.scores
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
            numbers["floored_tokens"] = main.floors.is_token_floored
        return numbers

    def _comparison_numbers(self, main: _ScoredModel, other: _ScoredModel) -> dict[str, np.ndarray]:
        numbers = {"against_logprob": other.scores.logprob}
        both_models = (main.rows, main.scores, other.rows, other.scores)
        if self.has_kld:
            comparison, floored_mass = floors.compare(*both_models, other.floors)
            numbers["floored_mass"] = floored_mass
        else:
            comparison = scoring.compare(*both_models, self._scale)
        if other.floors:
            numbers["against_floored_tokens"] = other.floors.is_token_floored
        return numbers | {
            "kl": comparison.kl,
            "infinite_kl_rows": np.isinf(comparison.kl),
            "top1_agree": comparison.top1_agree,
            "accept_prob": comparison.accept_prob,
        }

    def _top_lists_and_texts(self, scores: Scores, is_scored: np.ndarray) -> dict[str, pa.Array]:
        # The kernels list each row's best token even with --top-k 0.
        offsets = scores.top_offsets if self._options.top_k else np.zeros_like(scores.top_offsets)
        top_ids = scores.top_ids[: offsets[-1]]
        top_logprobs = scores.top_logprobs[: offsets[-1]]
        metrics = {
            "top_ids": columns.to_arrow_lists(offsets, columns.to_arrow(top_ids)),
            "top_logprobs": columns.to_arrow_lists(offsets, columns.to_arrow(top_logprobs)),
        }
        if self._encoding:
            metrics["top_tokens"] = columns.to_arrow_lists(offsets, self._texts(top_ids))
            metrics["token_text"] = self._texts(np.where(is_scored, scores.selected_ids, 0))
        return metrics

    def _texts(self, ids: I64) -> pa.Array:
        """Return the text of each token, or null for an id that has none."""
        distinct_ids, indices = np.unique(ids, return_inverse=True)
        tokens = list(map(token_bytes(self._encoding), distinct_ids.tolist()))
        texts = columns.to_arrow_strings([token.decode(errors="replace") for token in tokens])
        has_text = np.array([bool(token) for token in tokens], bool)
        return texts.take(columns.to_arrow(indices, has_text[indices]))


def _reject_narrow_rows(faults: _Faults, rows: LogitRows, vocab_size: int) -> None:
    for row in faults.rows_where((rows.widths > 0) & (rows.widths < vocab_size)):
        faults.reject(row, f"has {rows.widths[row]:,} logits, and --vocab-size is {vocab_size:,}")


def _symptoms(main: _ScoredModel, ids: I64 | None, is_scored: np.ndarray) -> dict[str, np.ndarray]:
    """Mark the rows which suggest that the input is not what it is taken for, for the warnings.

    A row is compared only with its neighbours in the same batch.
    """
    widths = main.rows.widths
    is_scored_pair = is_scored[:-1] & is_scored[1:]
    is_uneven = np.zeros(len(is_scored), bool)
    is_uneven[1:] = is_scored_pair & (widths[:-1] != widths[1:])

    # If the tokens are off by one, a row's best token tends to be that of its neighbour.
    hits_next = np.zeros(len(is_scored), bool)
    hits_previous = np.zeros(len(is_scored), bool)
    if ids is not None:
        best_ids = scoring.best_ids(main.scores)
        is_distinct_pair = is_scored_pair & (ids[:-1] != ids[1:])
        hits_next[:-1] = is_distinct_pair & (best_ids[:-1] == ids[1:])
        hits_previous[1:] = is_distinct_pair & (best_ids[1:] == ids[:-1])
    return {
        "top_list_rows": main.is_top_list,
        "uneven_rows": is_uneven,
        "hits_on_next": hits_next,
        "hits_on_previous": hits_previous,
    }


def _squared(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.asarray(values**2)


def _rounded_to_float32(values: F64) -> np.ndarray:
    with np.errstate(over="ignore"):
        return values.astype(np.float32)


def _top_mass(scores: Scores) -> np.ndarray:
    """Return the probability that each row's top list covers."""
    row_count = len(scores.status)
    row_of_entry = np.repeat(np.arange(row_count), np.diff(scores.top_offsets))
    probabilities = np.exp(scores.top_logprobs.clip(max=0))
    return np.minimum(np.bincount(row_of_entry, probabilities, row_count), 1.0)
