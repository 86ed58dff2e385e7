"""This module puts the token files together, from the stored sequences of all rows."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.threads import made_ahead
from tokmill.runner.job import ReduceInput
from tokmill.tasks.tokenize import TokenizeOptions
from tokmill.tasks.tokenize.summary import TokenFile
from tokmill.training import token_files
from tokmill.training.shuffle import shuffled
from tokmill.training.splits import TRAIN, VALIDATION

# These reduce inputs decide which file a sequence goes to, if any.
SPLIT = "split"
REJECTED_REPLY = "rejected_reply"


def has_token_files(options: TokenizeOptions) -> bool:
    """Say whether these options call for token files, beside the parts of `rows/`."""
    if options.format != "parquet":
        return True
    if options.shuffle or options.validation or options.shard_tokens or options.mix:
        return True
    return bool(options.labels and options.out)


def is_in_split(batch: pa.RecordBatch, split: str) -> np.ndarray:
    """Say for each row of a reduce input whether it belongs in a split's files.

    The first column has the ids or their number. Both are null for a row that is null, rejected,
    dropped or a duplicate.
    """
    is_chosen = columns.present(batch[0])
    if SPLIT in batch.column_names:
        # The two splits' names differ in length, so no text has to be compared.
        name_lengths = np.diff(columns.text_rows(batch[SPLIT]).offsets)
        is_chosen &= name_lengths == len(split)
    if REJECTED_REPLY in batch.column_names:
        is_chosen &= ~columns.to_numpy(batch[REJECTED_REPLY])
    return is_chosen


class TokenFileWriter:
    def __init__(self, options: TokenizeOptions, schema: pa.Schema, folder: Path) -> None:
        """Prepare to write to `folder`. `schema` has the list columns, with the ids first."""
        self._options = options
        self._schema = schema
        self._folder = folder

    def write(
        self, read_input: ReduceInput, mix: Iterator[pa.RecordBatch] | None
    ) -> list[TokenFile]:
        """Write the files of each split, and describe them. A `mix` replaces the training split."""
        written = list(self._write_split(mix or self._in_order(TRAIN, read_input), TRAIN))
        if self._options.validation:
            written += self._write_split(self._in_order(VALIDATION, read_input), VALIDATION)
        return written

    def _in_order(self, split: str, read_input: ReduceInput) -> Iterator[pa.RecordBatch]:
        batches = self._sequences_of(split, read_input)
        if self._options.shuffle:
            return shuffled(batches, self._options.seed, self._folder)
        return batches

    def _sequences_of(self, split: str, read_input: ReduceInput) -> Iterator[pa.RecordBatch]:
        """Yield the list columns of the rows that belong in a split's files, in input order."""
        for batch in read_input():
            is_chosen = is_in_split(batch, split)
            if is_chosen.any():
                lists = batch.select(self._schema.names)
                yield lists if is_chosen.all() else lists.filter(columns.to_arrow(is_chosen))

    def _write_split(self, batches: Iterator[pa.RecordBatch], split: str) -> Iterator[TokenFile]:
        options = self._options
        if options.workers != 1:
            batches = made_ahead(batches)

        is_named_for_split = options.validation or options.format == "parquet"
        stem = split if is_named_for_split else "tokens"
        for file_stem, file_batches in self._by_file(batches, stem):
            file = self._write_file(file_batches, file_stem, split)
            if options.format == "parquet" and not file.sequences:
                (self._folder / file.name).unlink()  # `datasets` cannot load a file with no rows
            else:
                yield file

    def _by_file(
        self, batches: Iterator[pa.RecordBatch], stem: str
    ) -> Iterator[tuple[str, Iterator[pa.RecordBatch]]]:
        """Yield each file's name without its suffix, and its batches."""
        if shard_tokens := self._options.shard_tokens:
            for number, shard in enumerate(token_files.in_shards(batches, shard_tokens)):
                yield f"{stem}-{number:05}", shard
        else:
            yield stem, batches

    def _write_file(self, batches: Iterable[pa.RecordBatch], stem: str, split: str) -> TokenFile:
        file_format = self._options.format
        suffix = ".parquet" if file_format == "parquet" else ".bin"
        file = TokenFile(name=stem + suffix, sequences=0, tokens=0, split=split)
        counted_batches = _counted_into(file, batches)
        if file_format == "parquet":
            token_files.write_parquet(counted_batches, self._schema, self._folder / file.name)
            return file

        id_lists = (batch[0] for batch in counted_batches)
        if file_format == "megatron":
            dtype = np.dtype(id_type_name(self._schema[0]))
            token_files.write_megatron(id_lists, dtype, prefix=self._folder / stem)
        else:
            token_files.write_flat(id_lists, self._folder / file.name)
        return file


def id_type_name(ids_field: pa.Field) -> str:
    """Return the type of one id in a list column, such as "uint16"."""
    return str(ids_field.type.value_type)


def _counted_into(file: TokenFile, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Pass the batches on, and add their sequences and tokens to the file's."""
    for batch in batches:
        file.sequences += len(batch)
        file.tokens += len(batch[0].flatten())
        yield batch
