"""The files that a trainer reads, put together from the sequences of all rows."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.threads import made_ahead
from tokmill.runner.job import ReduceInput
from tokmill.tasks.tokenize import TokenizeOptions
from tokmill.training import token_files
from tokmill.training.shuffle import shuffled
from tokmill.training.splits import TRAIN, VALIDATION

SPLIT, REJECTED_REPLY = "split", "rejected_reply"  # the reduce inputs beside the sequences


def are_assembled(options: TokenizeOptions) -> bool:
    """Say whether the run puts files together from all rows, beside the parts of `rows/`."""
    arranges = options.shuffle or options.validation or options.shard_tokens
    return bool(options.format != "parquet" or arranges or (options.labels and options.out))


class Files:
    def __init__(self, options: TokenizeOptions, schema: pa.Schema) -> None:
        """`schema` has the lists to write, with the ids first."""
        self._options, self._schema = options, schema

    def write(self, read_input: ReduceInput, folder: Path) -> list[dict[str, Any]]:
        """The name, split, sequences and tokens of each file."""
        options, written = self._options, []
        for split in (TRAIN, VALIDATION) if options.validation else (TRAIN,):
            batches = self._of_split(read_input, split)
            if options.shuffle:
                batches = shuffled(batches, options.seed, folder)
            if options.workers != 1:
                batches = made_ahead(batches)
            stem = split if options.validation or options.format == "parquet" else "tokens"
            if options.shard_tokens:
                shards = enumerate(token_files.in_shards(batches, options.shard_tokens))
                named: Iterable[Any] = ((f"{stem}-{number:05}", shard) for number, shard in shards)
            else:
                named = [(stem, batches)]
            for name, shard in named:
                if listed := self._write_one(shard, folder / name):
                    written.append(listed | {"split": split})
        return written

    def _of_split(self, read_input: ReduceInput, split: str) -> Iterator[pa.RecordBatch]:
        for batch in read_input():
            is_chosen = columns.present(batch[self._schema.names[0]])
            if SPLIT in batch.column_names:  # the two names differ in length
                is_chosen &= np.diff(columns.text_rows(batch[SPLIT]).offsets) == len(split)
            if REJECTED_REPLY in batch.column_names:
                is_chosen &= ~columns.to_numpy(batch[REJECTED_REPLY])
            if is_chosen.any():
                lists = batch.select(self._schema.names)
                yield lists if is_chosen.all() else lists.filter(columns.to_arrow(is_chosen))

    def _write_one(self, batches: Iterable[pa.RecordBatch], prefix: Path) -> dict[str, Any] | None:
        layout = self._options.format
        path = prefix.with_suffix(".parquet" if layout == "parquet" else ".bin")
        listed: dict[str, Any] = {"name": path.name, "sequences": 0, "tokens": 0}

        def counted() -> Iterator[pa.RecordBatch]:
            for batch in batches:
                listed["sequences"] += len(batch)
                listed["tokens"] += len(batch[0].flatten())
                yield batch

        documents = (batch[0] for batch in counted())
        if layout == "megatron":
            width = np.dtype(str(self._schema[0].type.value_type))
            token_files.write_megatron(documents, width, prefix)
        elif layout == "bin":
            token_files.write_flat(documents, path)
        else:
            token_files.write_parquet(counted(), self._schema, path)
            if not listed["sequences"]:  # `datasets` cannot load a file with no rows
                path.unlink()
                return None
        return listed
