from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.errors import UsageError
from tokmill.inputs.batch import Batch
from tokmill.runner.job import Held, Job, Measured, Reduced, RequiredColumn
from tokmill.tasks import tokenizing
from tokmill.tasks.tokenize import TokenizeOptions
from tokmill.training import token_files


class Tokenize(Job):
    options: TokenizeOptions
    summed = ("tokens",)
    ranked = ("tokens",)

    def __init__(self, options: TokenizeOptions) -> None:
        super().__init__(options)
        self.encoding, layout = tokenizing.open_tokenizer(options.tokenizer), options.format
        self.required_columns = (RequiredColumn((options.column,), columns.is_text, "text"),)
        is_ended = options.eos or options.eos_token
        self._end_id = self._end_token(options.eos_token) if is_ended else None
        self._width = token_files.id_width(self.encoding.n_vocab, is_megatron=layout == "megatron")
        ids = pa.list_(pa.from_numpy_dtype(self._width))
        self.metrics = pa.schema([("tokens", pa.int64()), ("ids", ids)])
        if layout != "parquet":
            self.held, self.metrics = ("ids",), self.metrics.remove(1)

    def _end_token(self, text: str | None) -> int:
        try:
            return self.encoding.encode_single_token(text) if text else self.encoding.eot_token
        except KeyError:
            fault = f"has no token {text!r}" if text else "does not name its end token"
            raise UsageError(f"{self.encoding.name} {fault}. Name one with --eos-token.") from None

    def needs_out(self, *, returns_rows: bool) -> bool:
        return self.options.format != "parquet" or not returns_rows

    def resolved_options(self) -> dict[str, Any]:
        return {"tokenizer": self.encoding.fingerprint, "eos": self._end_id}

    def summarise(self, summary: dict[str, Any], *_: Any) -> None:
        summary["tokenizer"] = tokenizing.describe(self.encoding)
        summary["dtype"] = self._width.name

    def warm_up(self) -> None:
        self.encoding.encode_arrow(columns.to_arrow_strings([""]))

    def measure(self, batch: Batch) -> Measured:
        text, encoded = tokenizing.over_text(batch, self.options.column, self.encoding.encode_arrow)
        offsets, is_present = columns.to_numpy(encoded.offsets), columns.present(text)
        ids, counts = columns.to_numpy(encoded.values).astype(self._width), np.diff(offsets)
        if self._end_id is not None:
            # Megatron's preprocessor gives an empty document no sequence, and so no end token.
            is_ended = counts > 0 if self.options.format == "megatron" else is_present
            ids, counts = np.insert(ids, offsets[1:][is_ended], self._end_id), counts + is_ended
        lists = columns.to_arrow_lists(columns.running_totals(counts), columns.to_arrow(ids))
        tokens = columns.to_arrow(counts.astype(np.int64))
        return Measured({"tokens": tokens, "ids": lists}, is_null=~is_present)

    def reduce(self, held: Held, folder: Path) -> Reduced:
        documents = (rows["ids"].drop_null() for rows in held())
        if self.options.format == "megatron":
            token_files.write_megatron(documents, self._width, folder / "tokens")
        else:
            token_files.write_flat(documents, folder / "tokens.bin")
        return Reduced()
