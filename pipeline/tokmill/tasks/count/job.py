from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.inputs.batch import Batch
from tokmill.runner.job import Job, Measured, RequiredColumn
from tokmill.tasks import tokenizing
from tokmill.tasks.count import CountOptions


class Count(Job):
    options: CountOptions
    metrics = pa.schema([("tokens", pa.int64()), ("bytes", pa.int64())])
    summed: tuple[str, ...] = ("tokens", "bytes")
    ranked = ("tokens",)

    def __init__(self, options: CountOptions) -> None:
        super().__init__(options)
        self.encoding = tokenizing.open_tokenizer(options.tokenizer)
        self.required_columns = (RequiredColumn((options.column,), columns.is_text, "text"),)

    def resolved_options(self) -> dict[str, Any]:
        return {"tokenizer": self.encoding.fingerprint}

    def summarise(self, summary: dict[str, Any], *_: Any) -> None:
        summary["tokenizer"] = tokenizing.describe(self.encoding)

    def warm_up(self) -> None:
        self.encoding.count_arrow(columns.to_arrow_strings([""]))

    def measure(self, batch: Batch) -> Measured:
        text, tokens = tokenizing.over_text(batch, self.options.column, self.encoding.count_arrow)
        sizes = columns.to_arrow(np.diff(columns.text_rows(text).offsets))
        return Measured({"tokens": tokens, "bytes": sizes}, is_null=~columns.present(text))
