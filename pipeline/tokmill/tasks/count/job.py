from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.inputs.batch import Batch
from tokmill.runner.job import Job, Measured, RequiredColumn
from tokmill.tasks import tokenizing
from tokmill.tasks.count import CountOptions


class Count(Job):
    """The first tokenizer's counts are `tokens`, the second's `tokens_2`, and so on."""

    options: CountOptions
    ranked = ("tokens",)
    main_total = "tokens"

    def __init__(self, options: CountOptions) -> None:
        super().__init__(options)
        names = ["tokens", *(f"tokens_{n}" for n in range(2, len(options.tokenizer) + 1))]
        self.encodings = dict(
            zip(names, map(tokenizing.open_tokenizer, options.tokenizer), strict=True)
        )
        self.summed = ("tokens", "bytes", *names[1:])
        self.metrics = pa.schema([(name, pa.int64()) for name in self.summed])
        self.required_columns = tuple(
            RequiredColumn((name,), columns.is_text, "text") for name in options.column
        )

    def resolved_options(self) -> dict[str, Any]:
        listed = {
            "column": sorted(self.options.column),
            "tokenizer": [encoding.fingerprint for encoding in self.encodings.values()],
        }
        return {name: values if values[1:] else values[0] for name, values in listed.items()}

    def summarise(self, summary: dict[str, Any], *_: Any) -> None:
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
        for encoding in self.encodings.values():
            encoding.count_arrow(columns.to_arrow_strings([""]))

    def measure(self, batch: Batch) -> Measured:
        sums = {name: np.zeros(len(batch), np.int64) for name in self.summed}
        is_null = np.ones(len(batch), bool)
        for column in self.options.column:
            for metric, encoding in self.encodings.items():
                text, tokens = tokenizing.over_text(batch, column, encoding.count_arrow)
                sums[metric] += columns.to_numpy(tokens) * columns.present(tokens)
            sums["bytes"] += np.diff(columns.text_rows(text).offsets)
            is_null &= ~columns.present(text)
        return Measured({name: columns.to_arrow(some) for name, some in sums.items()}, is_null)
