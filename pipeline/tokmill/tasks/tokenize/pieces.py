"""`--overflow split` cuts the text of a long document into pieces, each of which is a sequence."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.bpe import chunks
from tokmill.bpe.special_tokens import any_of
from tokmill.inputs.batch import Batch
from tokmill.runner.metrics import Metric
from tokmill.tasks.tokenizing import TextEncoder

PIECE_METRICS = (
    Metric("piece", pa.int64()),  # its number within its document
    Metric("start", pa.int64()),  # its first character there
    Metric.total("split_rows"),
)


class Pieces(NamedTuple):
    """These columns have a value for each piece of a batch's documents."""

    text: pa.Array
    input_rows: I64
    metrics: dict[str, pa.Array]


class _Cuts(NamedTuple):
    """These lists have a value for each position where a piece follows another."""

    rows: list[int]
    characters: list[int]  # from the start of the row
    byte_offsets: list[int]  # from the start of the column's buffer


def split_long_rows(
    batch: Batch, text: pa.Array, tokens: pa.Array, encoder: TextEncoder, max_tokens: int
) -> Pieces:
    """Cut each row whose `tokens` are more than `max_tokens`, or reject it if that cannot be done.

    The pieces share the text's buffer, since a cut is only one more offset into it.
    """
    text_rows = columns.text_rows(text)
    is_too_long = columns.present(tokens) & (columns.to_numpy(tokens) > max_tokens)
    cuts = _find_cuts(batch, text_rows, is_too_long, encoder, max_tokens)

    # Every row is its own first piece. Each cut adds a piece before the next row.
    next_rows = np.array(cuts.rows, np.int64) + 1
    input_rows = np.insert(np.arange(len(batch)), next_rows, cuts.rows)
    starts = np.insert(np.zeros(len(batch), np.int64), next_rows, cuts.characters)
    offsets = np.insert(text_rows.offsets, next_rows, cuts.byte_offsets)

    first_piece_of_row = np.searchsorted(input_rows, input_rows)
    numbers = np.arange(len(input_rows)) - first_piece_of_row
    is_second_piece = numbers == 1  # a row that was split has exactly one
    return Pieces(
        text=columns.to_arrow_text(np.frombuffer(text_rows.text, np.uint8), offsets),
        input_rows=input_rows,
        metrics={
            "piece": columns.to_arrow(numbers),
            "start": columns.to_arrow(starts),
            "split_rows": columns.to_arrow(is_second_piece.astype(np.int64)),
        },
    )


def _find_cuts(
    batch: Batch,
    text_rows: columns.TextRows,
    is_too_long: np.ndarray,
    encoder: TextEncoder,
    max_tokens: int,
) -> _Cuts:
    data, offsets = text_rows
    cuts = _Cuts(rows=[], characters=[], byte_offsets=[])
    for row in np.flatnonzero(is_too_long).tolist():
        if row in batch.rejections:
            continue
        document = bytes(data[offsets[row] : offsets[row + 1]]).decode()
        try:
            bounds = _piece_bounds(document, encoder, max_tokens)
        except ValueError as error:
            batch.reject(row, f"{error}. Raise --max-tokens")
            continue
        byte_offset = int(offsets[row])
        for start, end in bounds[:-1]:  # the last piece ends where the row does
            byte_offset += len(document[start:end].encode())
            cuts.rows.append(row)
            cuts.characters.append(end)
            cuts.byte_offsets.append(byte_offset)
    return cuts


def _piece_bounds(document: str, encoder: TextEncoder, max_tokens: int) -> list[tuple[int, int]]:
    """Return each piece's start and end in characters. No cut parts a parsed special token."""
    encoding = encoder.encoding
    if not (encoder.parses and encoding.special_tokens_set):
        return chunks.cut(document, encoding.count, max_tokens)

    def count_parsed(text: str) -> int:
        return len(encoding.encode(text, allowed_special="all"))

    special_pattern = any_of(frozenset(encoding.special_tokens_set))
    return chunks.cut(document, count_parsed, max_tokens, keep_whole=special_pattern)
