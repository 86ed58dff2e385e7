from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.inputs.batch import Batch
from tokmill.runner.job import Job, Measured
from tokmill.runner.metrics import Metric, Metrics
from tokmill.runner.required_columns import RequiredColumn
from tokmill.runner.spec import EarlierRun, Inputs, Preflight, Spec
from tokmill.tasks import notes, tokenizing
from tokmill.tasks.count import CountOptions


class Count(Job):
    """The first tokenizer's counts are `tokens`, the second's `tokens_2`, and so on."""

    options: CountOptions

    def __init__(self, options: CountOptions) -> None:
        super().__init__(options)
        names = ["tokens", *(f"tokens_{n}" for n in range(2, len(options.tokenizer) + 1))]
        self._encoders = {
            name: tokenizing.TextEncoder(tokenizing.open_tokenizer(spec), options)
            for name, spec in zip(names, options.tokenizer, strict=True)
        }
        self.encodings = {name: one.encoding for name, one in self._encoders.items()}
        self._metrics = Metrics(
            [
                Metric("tokens", pa.int64(), summed=True, ranked=True, is_main=True),
                Metric("bytes", pa.int64(), summed=True),
                *(Metric(name, pa.int64(), summed=True) for name in names[1:]),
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
        listed = {
            "column": sorted(self.options.column),
            "tokenizer": [encoding.fingerprint for encoding in self.encodings.values()],
        }
        resolved: dict[str, Any] = {
            name: values if values[1:] else values[0] for name, values in listed.items()
        }
        if self._encoders["tokens"].added:  # which tokens they are changes no count
            resolved["added_tokens"] = self._encoders["tokens"].added
        return resolved

    def summarise(
        self, summary: dict[str, Any], breakdowns: Mapping[str, pa.Table], groups: Sequence[str]
    ) -> None:
        notes.summarise(summary, breakdowns)
        sums, size = summary["totals"], summary["totals"]["bytes"]
        summary["totals"] = {"tokens": sums["tokens"], "bytes": size}
        summary["tokenizer"] = tokenizing.describe(self.encodings["tokens"])
        summary["tokenizers"] = [
            {
                "name": encoding.name,
                "totals": {"tokens": sums[metric], "bytes": size},
                "bytes_per_token": size / sums[metric] if sums[metric] else None,
            }
            for metric, encoding in self.encodings.items()
        ]

    def warm_up(self) -> None:
        for encoder in self._encoders.values():
            encoder.warm_up()

    def measure(self, batch: Batch) -> Measured:
        sums = {name: np.zeros(len(batch), np.int64) for name in self._metrics.summed}
        is_null = np.ones(len(batch), bool)
        flags: dict[str, np.ndarray] = {}
        for column in self.options.column:
            for metric, encoder in self._encoders.items():
                text, tokens = tokenizing.over_text(batch, column, encoder.count_arrow)
                sums[metric] += columns.to_numpy(tokens) * columns.present(tokens)
                for kind, is_one in encoder.notes(text).items():
                    flags[kind] = is_one | flags.get(kind, False)
            sums["bytes"] += np.diff(columns.text_rows(text).offsets)
            is_null &= ~columns.present(text)
        for metric, encoder in self._encoders.items():
            sums[metric] += encoder.added  # once for a row, however many columns it has
        metrics = {name: columns.to_arrow(some) for name, some in sums.items()}
        return Measured(metrics, is_null, breakdowns=notes.breakdown(flags))
