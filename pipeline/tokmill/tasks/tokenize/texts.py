"""This module makes sequences from a column of text."""

import itertools
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.inputs.batch import Batch
from tokmill.runner.job import CutColumn
from tokmill.runner.required_columns import RequiredColumn
from tokmill.tasks import tokenizing
from tokmill.tasks.row_warnings import WarningFlags
from tokmill.tasks.tokenize import TokenizeOptions
from tokmill.tasks.tokenize.pieces import PIECE_METRICS, Pieces, Splitter, check_room
from tokmill.tasks.tokenize.source import EncodedBatch, SequenceSource
from tokmill.training import token_files
from tokmill.training.sequences import Sequences


class TextSource(SequenceSource):
    def __init__(self, options: TokenizeOptions, encoder: tokenizing.TextEncoder) -> None:
        self._options = options
        self._encoder = encoder
        self._is_megatron = options.format == "megatron"
        self._dtype = token_files.id_dtype(encoder.encoding.n_vocab, is_megatron=self._is_megatron)

        self._max_text_tokens = None  # --max-tokens, less the start and end tokens
        if options.max_tokens:
            check_room(options.max_tokens, encoder.added)
            self._max_text_tokens = options.max_tokens - encoder.added

        hint = "--column (or give --labels for chats)"
        self.required_columns = (RequiredColumn((options.column,), columns.is_text, "text", hint),)
        self.list_fields = [pa.field("ids", pa.list_(pa.from_numpy_dtype(self._dtype)))]
        self._splitter = None
        if options.overflow == "split":
            assert options.max_tokens, "the options refuse to split without --max-tokens"
            self._splitter = Splitter(encoder, options.max_tokens, options.overlap)
            self.other_metrics = PIECE_METRICS
            self.revision_suffix = self._splitter.revision

    def resolved_options(self) -> dict[str, Any]:
        """The ids that wrap each document replace those of the start and end tokens."""
        start, end = self._encoder.wrapping
        sides = {"bos_id": start, "eos": end}
        return {name: ids[0] if len(ids) == 1 else ids for name, ids in sides.items() if ids}

    def encode(self, batch: Batch) -> EncodedBatch:
        encoder = self._encoder
        text, pieces, ids = self._encode_pieces(batch)
        is_present = columns.present(text)
        text_tokens = ids.sizes

        gets_ends = is_present[pieces.input_rows]
        if self._is_megatron and encoder.bos is None:
            # Megatron's preprocessor gives a document with no ids no sequence, and so no end token.
            gets_ends = text_tokens > 0

        ids, is_dropped = self._within_limit(ids)
        ids = Sequences(ids.offsets, ids.values.astype(self._dtype))
        start, end = encoder.wrapping
        for first, last in itertools.zip_longest(reversed(start), end):  # from the inside out
            ids = ids.with_ends(first, last, gets_ends & ~is_dropped)
        metrics = pieces.metrics | {"ids": ids.to_arrow(~is_dropped)}
        if self._splitter:
            metrics["pieces"] = columns.to_arrow((ids.sizes > 0).astype(np.int64))
        return EncodedBatch(
            is_null=~is_present,
            contents=columns.text_rows(text).rows(),
            input_rows=pieces.input_rows,
            metrics=metrics,
            full_tokens=text_tokens + np.where(gets_ends, encoder.added, 0),
            kept_tokens=ids.sizes,
            is_dropped=is_dropped,
            warning_flags=self._warning_flags(text, pieces.input_rows),
            cut_column=CutColumn(self._options.column, pieces.text) if self._splitter else None,
        )

    def _warning_flags(self, text: pa.Array, input_rows: I64) -> WarningFlags:
        """The warnings count documents, so only the first piece of each has its flags."""
        is_first = np.diff(input_rows, prepend=-1) > 0
        by_document = self._encoder.warning_flags(text)
        return {kind: flags[input_rows] & is_first for kind, flags in by_document.items()}

    def _encode_pieces(self, batch: Batch) -> tuple[pa.Array, Pieces, Sequences]:
        """Return the text column, its pieces and their ids. A row that is not split is a piece."""
        encoder = self._encoder
        column = self._options.column
        if self._splitter:
            text, tokens = tokenizing.over_text(batch, column, encoder.count_arrow)
            pieces = self._splitter.split(batch, text, tokens)
            id_lists = encoder.encode_arrow(pieces.text, threads=1)
        else:
            text, id_lists = tokenizing.over_text(batch, column, encoder.encode_arrow)
            pieces = Pieces(text=text, input_rows=np.arange(len(batch)), metrics={})
        return text, pieces, Sequences.of(id_lists)

    def _within_limit(self, ids: Sequences) -> tuple[Sequences, np.ndarray]:
        """Return the sequences cut to fit, and whether each is dropped, which leaves it empty."""
        limit = self._max_text_tokens
        sizes = ids.sizes
        is_dropped = np.zeros(len(sizes), bool)
        if limit is None:
            return ids, is_dropped
        if self._options.overflow == "drop":
            is_dropped = sizes > limit
        kept_sizes = np.where(is_dropped, 0, np.minimum(sizes, limit))
        return ids.cut_to(kept_sizes), is_dropped
