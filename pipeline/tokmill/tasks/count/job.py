"""This job counts the tokens and the bytes of text columns."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.inputs.batch import Batch
from tokmill.runner.job import Breakdown, Measured, Remeasured, RestatingJob, StoredRows
from tokmill.runner.metrics import Metric, Metrics
from tokmill.runner.required_columns import RequiredColumn
from tokmill.runner.spec import EarlierRun, Inputs, Preflight, Spec
from tokmill.runner.totals.run_totals import RunTotals
from tokmill.runner.totals.tally import Entries
from tokmill.tasks import row_warnings, tokenizing
from tokmill.tasks.count import CountOptions, costs
from tokmill.tasks.count.summary import CountSummary, CountTotals, TokenizerCount
from tokmill.tasks.row_warnings import WarningFlags
from tokmill.tasks.tokenizer_description import TokenizerDescription


class Count(RestatingJob):
    """The first tokenizer's counts are the metric `tokens`, the second's `tokens_2`, and so on."""

    options: CountOptions

    def __init__(self, options: CountOptions) -> None:
        super().__init__(options)
        self._further_metrics = [f"tokens_{n}" for n in range(2, len(options.tokenizer) + 1)]
        token_metrics = ["tokens", *self._further_metrics]
        self._encoders = {
            metric: tokenizing.TextEncoder(tokenizing.open_tokenizer(spec), options)
            for metric, spec in zip(token_metrics, options.tokenizer, strict=True)
        }
        self._metrics = Metrics(
            [
                Metric("tokens", pa.int64(), summed=True, ranked=True, is_main=True),
                Metric("bytes", pa.int64(), summed=True),
                *(Metric(metric, pa.int64(), summed=True) for metric in self._further_metrics),
            ]
        )

    def preflight(self) -> Preflight:
        return Preflight(metrics=self._metrics)

    def bind(self, inputs: Inputs, earlier: EarlierRun) -> Spec:
        return Spec(
            metrics=self._metrics,
            required_columns=[
                RequiredColumn((name,), columns.is_text, "text") for name in self.options.column
            ],
            resolved_options=self._resolved_options(),
        )

    def _resolved_options(self) -> dict[str, Any]:
        fingerprints = [encoder.encoding.fingerprint for encoder in self._encoders.values()]
        resolved: dict[str, Any] = {
            "column": _unwrapped_if_single(sorted(self.options.column)),
            "tokenizer": _unwrapped_if_single(fingerprints),
        }
        added_tokens = [encoder.added for encoder in self._encoders.values()]
        if any(added_tokens):  # which tokens they are changes no count
            are_equal = len(set(added_tokens)) == 1
            resolved["added_tokens"] = added_tokens[0] if are_equal else added_tokens
        return resolved

    def warm_up(self) -> None:
        for encoder in self._encoders.values():
            encoder.warm_up()

    def measure(self, batch: Batch) -> Measured:
        sums = {metric: np.zeros(len(batch), np.int64) for metric in self._metrics.summed}
        is_null = np.ones(len(batch), bool)
        flags: WarningFlags = {}
        for column in self.options.column:
            for metric, encoder in self._encoders.items():
                text, tokens = tokenizing.over_text(batch, column, encoder.count_arrow)
                sums[metric] += np.where(columns.present(tokens), columns.to_numpy(tokens), 0)
                for kind, is_flagged in encoder.warning_flags(text).items():
                    flags[kind] = is_flagged | flags.get(kind, False)
            sums["bytes"] += np.diff(columns.text_rows(text).offsets)
            is_null &= ~columns.present(text)
        for metric, encoder in self._encoders.items():
            sums[metric] += encoder.added  # once for a row, however many columns it has
        metrics = {metric: columns.to_arrow(values) for metric, values in sums.items()}
        flagged = row_warnings.as_entries(flags)
        breakdowns = self._breakdowns(metrics, flagged)
        details = flagged if self.options.out else None
        return Measured(metrics, is_null, breakdowns=breakdowns, details=details)

    def remeasure(self, stored: StoredRows) -> Remeasured:
        breakdowns = self._breakdowns(stored.metrics, stored.details)
        return Remeasured(dict(stored.metrics), breakdowns, stored.details)

    def _breakdowns(
        self, metrics: Mapping[str, pa.Array], flagged: Entries | None
    ) -> dict[str, Breakdown]:
        further_counts = {metric: metrics[metric] for metric in self._further_metrics}
        return row_warnings.breakdowns_of(flagged) | costs.length_breakdowns(further_counts)

    def summarise(self, totals: RunTotals) -> CountSummary:
        tokenizers = []
        for spec, (metric, encoder) in zip(
            self.options.tokenizer, self._encoders.items(), strict=True
        ):
            name = encoder.encoding.name
            count = _tokenizer_count(name, totals.sums[metric], totals.sums["bytes"])
            is_model = spec.lower() != name.lower()  # an encoding or a file keeps its own name
            tokenizers.append(costs.with_cost(count, spec, metric, totals) if is_model else count)
        return CountSummary(
            **totals.common_fields(),
            totals=tokenizers[0].totals,
            groups=totals.groups(self._group_totals_class()),
            notes=row_warnings.count_and_warn(totals.breakdowns),
            tokenizer=TokenizerDescription.of(self._encoders["tokens"].encoding),
            tokenizers=tokenizers,
        )

    def _group_totals_class(self) -> Callable[..., CountTotals]:
        """Return a subclass of `CountTotals` with a field for each tokenizer after the first."""
        fields = [(metric, int) for metric in self._further_metrics]
        subclass = msgspec.defstruct("GroupTotals", fields, bases=(CountTotals,), kw_only=True)
        assert issubclass(subclass, CountTotals)
        return subclass


def _unwrapped_if_single(values: list[str]) -> str | list[str]:
    """Return a single value without its list, which is how output folders store it."""
    return values[0] if len(values) == 1 else values


def _tokenizer_count(name: str, tokens: int, text_bytes: int) -> TokenizerCount:
    return TokenizerCount(
        name=name,
        totals=CountTotals(tokens=tokens, bytes=text_bytes),
        bytes_per_token=text_bytes / tokens if tokens else None,
    )
