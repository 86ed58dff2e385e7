"""`--overflow split` cuts the text of a long document into pieces, each of which is a sequence."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.base.errors import UsageError
from tokmill.bpe.chunker import Chunker
from tokmill.inputs.batch import Batch
from tokmill.runner.metrics import Metric
from tokmill.tasks.tokenizing import TextEncoder

PIECE_METRICS = (
    Metric("piece", pa.int64()),  # its number within its document
    Metric("start", pa.int64()),  # its first character there
    Metric("end", pa.int64()),  # the character after its last
    Metric.total("split_rows"),
    Metric.total("pieces"),  # those that have ids
)


class Pieces(NamedTuple):
    """These columns have a value for each piece of a batch's documents."""

    text: pa.Array
    input_rows: I64
    metrics: dict[str, pa.Array]


class _CutRow(NamedTuple):
    row: int
    bounds: I64  # a start and an end for each piece, in characters
    texts: list[bytes]


class Splitter:
    def __init__(self, encoder: TextEncoder, max_tokens: int, overlap: int) -> None:
        """Raise UsageError if a piece would have no room for text of its own."""
        self._encoding = encoder.encoding
        self._chunker = Chunker(
            encoder.encoding, max_tokens, overlap, added_tokens=encoder.added, parses=encoder.parses
        )
        room = self._chunker.room
        reserved = self._chunker.reserved
        check_room(max_tokens, reserved)
        if overlap >= room:
            beside = f", beside {reserved} for its start and end" if reserved else ""
            raise UsageError(
                f"--overlap {overlap} leaves no room for new text: a piece has at most {room} "
                f"tokens of text{beside}. Give an --overlap below {room}, or raise --max-tokens."
            )

    @property
    def revision(self) -> str:
        """Stored pieces hold only for one room, which the tokenizer's fingerprint does not tell."""
        return f"pieces-2/{self._chunker.room}/{self._encoding.wrapping.size}"

    def split(self, batch: Batch, text: pa.Array, tokens: pa.Array) -> Pieces:
        """Cut each row that does not fit, or reject it if that cannot be done."""
        import pyarrow.compute as pc

        text_rows = columns.text_rows(text)
        cut_rows = list(self._cut_rows(batch, text, tokens))
        piece_counts = np.ones(len(batch), np.int64)
        for cut in cut_rows:
            piece_counts[cut.row] = len(cut.texts)
        input_rows = np.repeat(np.arange(len(batch)), piece_counts)
        first_pieces = columns.running_totals(piece_counts)

        # A row that is not cut is its own piece.
        whole = columns.to_arrow_text(np.frombuffer(text_rows.text, np.uint8), text_rows.offsets)
        starts = np.zeros(len(input_rows), np.int64)
        ends = columns.to_numpy(pc.utf8_length(whole))[input_rows]
        sizes = np.diff(text_rows.offsets)[input_rows]
        for cut in cut_rows:
            own = slice(first_pieces[cut.row], first_pieces[cut.row + 1])
            starts[own] = cut.bounds[:, 0]
            ends[own] = cut.bounds[:, 1]
            sizes[own] = list(map(len, cut.texts))

        data = np.frombuffer(b"".join(_bytes_in_order(text_rows, cut_rows)), np.uint8)
        numbers = np.arange(len(input_rows)) - first_pieces[input_rows]
        is_second_piece = numbers == 1  # a row that was split has exactly one
        return Pieces(
            text=columns.to_arrow_text(data, columns.running_totals(sizes)),
            input_rows=input_rows,
            metrics={
                "piece": columns.to_arrow(numbers),
                "start": columns.to_arrow(starts),
                "end": columns.to_arrow(ends),
                "split_rows": columns.to_arrow(is_second_piece.astype(np.int64)),
            },
        )

    def _cut_rows(self, batch: Batch, text: pa.Array, tokens: pa.Array) -> Iterator[_CutRow]:
        data, offsets = columns.text_rows(text)
        is_too_long = columns.with_zeros(tokens) > self._chunker.room
        may_be_too_long = is_too_long
        if self._chunker.counts_both_ways:
            may_be_too_long = is_too_long | self._encoding.holds_special(text)
        for row in np.flatnonzero(may_be_too_long).tolist():
            if row in batch.rejections:
                continue
            document = bytes(data[offsets[row] : offsets[row + 1]]).decode()
            try:
                bounds = self._chunker.bounds(document, is_too_long=is_too_long[row])
            except ValueError as error:
                batch.reject(row, f"{error}. Raise --max-tokens")
                continue
            texts = [document[start:end].encode() for start, end in bounds]
            yield _CutRow(row, np.array(bounds, np.int64), texts)


def check_room(max_tokens: int, reserved: int) -> None:
    """Refuse a limit that the start and end tokens take all of."""
    if max_tokens <= reserved:
        raise UsageError(
            f"--max-tokens {max_tokens} leaves no room for text, since it counts "
            f"the start and end tokens too. Give at least {reserved + 1}."
        )


def _bytes_in_order(rows: columns.TextRows, cut_rows: list[_CutRow]) -> Iterator[bytes]:
    """Yield the text of all rows, with the pieces of each cut row in its place."""
    position = rows.offsets[0]
    for cut in cut_rows:
        yield bytes(rows.text[position : rows.offsets[cut.row]])
        yield from cut.texts
        position = rows.offsets[cut.row + 1]
    yield bytes(rows.text[position : rows.offsets[-1]])
