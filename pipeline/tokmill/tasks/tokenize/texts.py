"""Sequences from a column of text."""

import itertools

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.base.errors import UsageError
from tokmill.bpe import chunks
from tokmill.bpe.special_tokens import any_of
from tokmill.inputs.batch import Batch
from tokmill.runner.metrics import Metric
from tokmill.runner.required_columns import RequiredColumn
from tokmill.tasks import tokenizing
from tokmill.tasks.tokenize import TokenizeOptions
from tokmill.tasks.tokenize.source import Encoded, Source
from tokmill.training import token_files
from tokmill.training.sequences import Sequences


class Texts(Source):
    def __init__(self, options: TokenizeOptions, encoder: tokenizing.TextEncoder) -> None:
        self._options, self._encoder = options, encoder
        option = "--column (or give --labels for chats)"
        self.required_columns = (
            RequiredColumn((options.column,), columns.is_text, "text", option),
        )
        is_megatron = options.format == "megatron"
        self._width = token_files.id_dtype(encoder.encoding.n_vocab, is_megatron=is_megatron)
        self.sequences, self.others = (
            [pa.field("ids", pa.list_(pa.from_numpy_dtype(self._width)))],
            [],
        )
        self._room = options.max_tokens and options.max_tokens - encoder.added  # for the text
        if self._room is not None and self._room < 1:
            raise UsageError("--max-tokens leaves no room beside the start and end tokens.")
        if options.overflow == "split":
            self.others = [
                Metric("piece", pa.int64()),
                Metric("start", pa.int64()),
                Metric.total("split_rows"),
            ]

    def encode(self, batch: Batch) -> Encoded:
        options, encoder, metrics = self._options, self._encoder, dict[str, pa.Array]()
        if options.overflow == "split":
            text, tokens = tokenizing.over_text(batch, options.column, encoder.count_arrow)
            sources, pieces, metrics = self._split(batch, text, tokens)
            lists = encoder.encode_arrow(pieces, threads=1)
        else:
            text, lists = tokenizing.over_text(batch, options.column, encoder.encode_arrow)
            sources, pieces = np.arange(len(batch)), text
        ids, is_present = Sequences.of(lists), columns.present(text)
        sizes, is_dropped = ids.sizes, np.zeros(len(sources), bool)
        # Megatron's preprocessor gives a document with no ids no sequence, and so no end token.
        has_ends = is_present[sources]
        if options.format == "megatron" and encoder.bos is None:
            has_ends = sizes > 0
        if self._room:
            is_dropped = (sizes > self._room) & (options.overflow == "drop")
            ids = ids.cut_to(np.minimum(sizes, self._room) * ~is_dropped)
        ids = ids._replace(values=ids.values.astype(self._width))
        ids = ids.with_ends(encoder.bos, encoder.eos, has_ends & ~is_dropped)
        return Encoded(
            ~is_present,
            columns.text_rows(text).rows(),
            sources,
            metrics | {"ids": ids.to_arrow(~is_dropped)},
            sizes + encoder.added * has_ends,
            ids.sizes,
            is_dropped,
            encoder.notes(pieces),
        )

    def _split(
        self, batch: Batch, text: pa.Array, tokens: pa.Array
    ) -> tuple[I64, pa.Array, dict[str, pa.Array]]:
        """Each piece's row, the pieces, which share the text's buffer, and their metrics."""
        assert self._room
        data, offsets = columns.text_rows(text)
        rows, characters, places = list[int](), list[int](), list[int]()  # of each cut
        for row in np.flatnonzero(
            (columns.to_numpy(tokens) > self._room) & columns.present(tokens)
        ):
            if row in batch.rejections:
                continue
            whole = bytes(data[offsets[row] : offsets[row + 1]]).decode()
            try:
                pieces = self._pieces(whole, self._room)[:-1]
            except ValueError as error:
                batch.reject(int(row), f"{error}. Raise --max-tokens")
                continue
            sizes = (len(whole[start:end].encode()) for start, end in pieces)
            rows += [int(row)] * len(pieces)
            characters += (end for _, end in pieces)
            places += list(itertools.accumulate(sizes, initial=offsets[row]))[1:]
        after = np.array(rows, np.int64) + 1
        sources = np.insert(np.arange(len(batch)), after, rows)
        piece = np.arange(len(sources)) - np.searchsorted(sources, sources)
        metrics = {
            "piece": piece,
            "start": np.insert(np.zeros(len(batch), np.int64), after, characters),
            "split_rows": (piece == 1).astype(np.int64),
        }
        cut = columns.to_arrow_text(
            np.frombuffer(data, np.uint8), np.insert(offsets, after, places)
        )
        return sources, cut, {name: columns.to_arrow(values) for name, values in metrics.items()}

    def _pieces(self, text: str, room: int) -> list[tuple[int, int]]:
        encoding = self._encoder.encoding
        if not (self._encoder.parses and encoding.special_tokens_set):
            return chunks.cut(text, encoding.count, room)

        def count(some: str) -> int:
            return len(encoding.encode(some, allowed_special="all"))

        return chunks.cut(
            text, count, room, keep_whole=any_of(frozenset(encoding.special_tokens_set))
        )
