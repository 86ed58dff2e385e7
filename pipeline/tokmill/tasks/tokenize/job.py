from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.errors import UsageError
from tokmill.inputs.batch import Batch
from tokmill.runner.job import Measured
from tokmill.tasks import tokenizing
from tokmill.tasks.count.job import Count
from tokmill.training import token_files


class Tokenize(Count):
    name = "tokenize"
    summed = ("tokens",)
    needs_out = True

    def __init__(
        self, column: str | None, tokenizer: str, layout: str, eos: bool, eos_token: str | None
    ) -> None:
        super().__init__(column, tokenizer)
        self._layout = layout
        self._end_id = self._end_token(eos_token) if eos or eos_token else None
        self._width = token_files.id_width(self.encoding.n_vocab, is_megatron=layout == "megatron")
        ids = pa.list_(pa.from_numpy_dtype(self._width))
        self.metrics = pa.schema([("tokens", pa.int64()), ("ids", ids)])
        self.withheld = () if layout == "parquet" else ("ids",)

    def _end_token(self, text: str | None) -> int:
        try:
            return self.encoding.encode_single_token(text) if text else self.encoding.eot_token
        except KeyError:
            fault = f"has no token {text!r}" if text else "does not name its end token"
            raise UsageError(f"{self.encoding.name} {fault}. Name one with --eos-token.") from None

    def options(self) -> dict[str, Any]:
        return super().options() | {"format": self._layout, "eos": self._end_id}

    def summarise(self, summary: dict[str, Any], *_: Any) -> None:
        super().summarise(summary)
        summary["dtype"] = self._width.name

    def measure(self, batch: Batch) -> Measured:
        text, encoded = tokenizing.over_text(batch, self.column, self.encoding.encode_arrow)
        offsets, is_present = columns.to_numpy(encoded.offsets), columns.present(text)
        ids, counts = columns.to_numpy(encoded.values).astype(self._width), np.diff(offsets)
        if self._end_id is not None:
            # Megatron's preprocessor gives an empty document no sequence, and so no end token.
            is_ended = counts > 0 if self._layout == "megatron" else is_present
            ids, counts = np.insert(ids, offsets[1:][is_ended], self._end_id), counts + is_ended
        lists = columns.to_arrow_lists(columns.running_totals(counts), columns.to_arrow(ids))
        tokens = columns.to_arrow(counts.astype(np.int64))
        return Measured({"tokens": tokens, "ids": lists}, is_null=~is_present)

    def assemble(self, withheld: Iterator[pa.RecordBatch], folder: Path) -> None:
        documents = (rows["ids"].drop_null() for rows in withheld)
        if self._layout == "megatron":
            token_files.write_megatron(documents, self._width, folder / "tokens")
        else:
            token_files.write_flat(documents, folder / "tokens.bin")
