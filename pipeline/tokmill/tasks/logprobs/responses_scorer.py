"""This module scores logged responses, with an output row for each token.

A log lists only a few top tokens at each position. What that leaves open is given as a bound, or
is counted as unknown.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.calls.logprobs import NOT_LISTED, LoggedToken, ReplyPosition, ResponseLogprobs
from tokmill.inputs.batch import Batch
from tokmill.runner.job import Measured
from tokmill.runner.metrics import Metric
from tokmill.runner.required_columns import RequiredColumn
from tokmill.tasks.call_reading import COMMON_METRICS, is_any_type
from tokmill.tasks.logprobs import LogprobsOptions
from tokmill.tasks.logprobs.logged_calls import LogprobsReader
from tokmill.tasks.logprobs.reply_comparison import comparison_metrics, counterparts_in
from tokmill.tasks.logprobs.reply_metrics import PositionArrays
from tokmill.tasks.logprobs.scorer import INTERNAL_SUMS, Scorer, breakdown_of_rows
from tokmill.tasks.logprobs.summary import InputKind
from tokmill.traffic.common_fields import common_fields
from tokmill.traffic.duplicates import duplicate_keys
from tokmill.traffic.output_rows import OutputRows
from tokmill.traffic.texts import with_spaces

# An input row with no logprobs has one output row, whose metrics the runner makes null.
_FILLER_POSITION = ReplyPosition(
    number=0, token=LoggedToken(None), logprob=0.0, top=[], top_logprobs=[], rank=NOT_LISTED
)
_FILLER = ResponseLogprobs([[_FILLER_POSITION]])


class _FlatReplies(NamedTuple):
    """These are all the replies of a batch, with an item for each output row."""

    positions: list[ReplyPosition]
    counterparts: list[ReplyPosition | None]  # the other model's; empty without --against
    choices: I64
    unlogged_tokens: I64  # a call's are in its first output row


class ResponsesScorer(Scorer):
    input_kind = InputKind.RESPONSES
    has_duplicate_keys = True
    revision = "3"

    def __init__(self, options: LogprobsOptions) -> None:
        self._options = options
        self._reader = LogprobsReader(options)
        self._against = options.against if isinstance(options.against, str) else None

        self.required_columns = list(self._reader.required_columns)
        if self._against:
            against = RequiredColumn((self._against,), is_any_type, "responses", "--against")
            self.required_columns.append(against)
        self.optional_columns = self._reader.optional_columns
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

    def measure(self, batch: Batch) -> Measured:
        calls, by_call = self._reader.read(batch)
        other_by_row = self._reader.in_column(batch, self._against) if self._against else {}
        position_counts = np.zeros(len(calls), np.int64)
        for index, response in by_call.items():
            position_counts[index] = response.position_count
        output = OutputRows(batch, calls.rows, position_counts)

        flat = self._flattened(output, by_call, other_by_row)
        arrays = PositionArrays(flat.positions)
        metrics = arrays.metrics(self._options.top_k, self._options.vocab_size)
        metrics["choice"] = columns.to_arrow(flat.choices)
        metrics |= common_fields(calls, output)
        if self._against:
            metrics |= comparison_metrics(flat.positions, flat.counterparts, arrays.has_logprob)

        sums = {
            "logprob_squared": np.nan_to_num(arrays.logprobs) ** 2,
            "unlogged": flat.unlogged_tokens,
        }

        def token_names() -> pa.Array:
            names = with_spaces(metrics["choice"], metrics["position"])
            return columns.null_unless(names, ~output.is_filler)

        part_names = token_names if self._options.is_ledger else None
        return Measured(
            metrics,
            is_null=output.is_empty,
            sources=output.sources,
            breakdowns={INTERNAL_SUMS: breakdown_of_rows(len(output), sums=sums)},
            duplicate_keys=duplicate_keys(calls, output, part_names=part_names),
        )

    def _flattened(
        self,
        output: OutputRows,
        by_call: Mapping[int, ResponseLogprobs],
        other_by_row: Mapping[int, ResponseLogprobs],
    ) -> _FlatReplies:
        positions: list[ReplyPosition] = []
        counterparts: list[ReplyPosition | None] = []
        choices = np.zeros(len(output), np.int64)
        unlogged_tokens = np.zeros(len(output), np.int64)

        call_starts = np.flatnonzero(np.diff(output.calls, prepend=-1))
        for start in call_starts.tolist():
            response = _FILLER if output.is_filler[start] else by_call[output.calls[start]]
            unlogged_tokens[start] = response.unlogged_tokens
            for choice, reply in enumerate(response.replies):
                choices[len(positions) : len(positions) + len(reply)] = choice
                positions += reply
                if self._against:
                    other = other_by_row.get(output.sources[start])
                    counterparts += counterparts_in(other, choice, reply)
        return _FlatReplies(positions, counterparts, choices, unlogged_tokens)
