"""This format reads what `llama-perplexity --kl-divergence-base` writes.

After `_logits_` come the context size, the vocabulary's size and the number of chunks, then every
chunk's tokens, all as int32. Then each chunk has a record for each position of its second half but
the last: a float32 scale and minimum, and a uint16 for each token of the vocabulary, padded to an
even count. A logprob is scale * value + minimum.
"""

import functools
import struct
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base.array_types import F32, U16
from tokmill.inputs.cutting.dumps import Cut, Dump, Shape, Tensor, as_lists, mapped, read_exactly
from tokmill.inputs.files import InputFile
from tokmill.inputs.open_file import OpenFile
from tokmill.jit.kernel import entry_point

TOKEN = "token"

_MAGIC = b"_logits_"
_HEADER = struct.Struct("<8s3i")
_TOKEN_BYTES = 4
_WORD_BYTES = 2
_FLOAT_WORDS = 4  # the scale and the minimum take as much room as this many uint16


class _Sizes(NamedTuple):
    context: int  # the tokens in a chunk
    vocabulary: int
    chunks: int

    @property
    def token_bytes(self) -> int:
        return _TOKEN_BYTES * self.chunks * self.context


@entry_point
def expand(records: U16, scales: F32, minima: F32, logprobs: F32) -> None:
    """Turn each record into a row of logprobs, given its scale and its minimum."""
    stride, width = len(records) // len(scales), len(logprobs) // len(scales)
    for row in range(len(scales)):
        values = records[row * stride + _FLOAT_WORDS : (row + 1) * stride]
        out, scale, minimum = logprobs[row * width : (row + 1) * width], scales[row], minima[row]
        for index in range(width):
            out[index] = scale * np.float32(np.int32(values[index])) + minimum


def _record_bytes(vocabulary: int) -> int:
    padding = vocabulary % 2
    return _WORD_BYTES * (_FLOAT_WORDS + vocabulary + padding)


def _expanded(stored: Any, count: int, vocabulary: int) -> pa.Array:
    logprobs = np.empty((count, vocabulary), np.float32)
    if count:
        as_floats = np.frombuffer(stored, "<f4").reshape(count, -1)
        scales = as_floats[:, 0].copy()
        minima = as_floats[:, 1].copy()
        expand(np.frombuffer(stored, "<u2"), scales, minima, logprobs)
    return as_lists(logprobs)


class _Logprobs(Tensor):
    """This tensor is the records, which are expanded as they are decoded."""

    def cut(self, opened: OpenFile, rows: Shape, first: int, count: int) -> Cut:
        vocabulary = self.shape[-1]
        size = _record_bytes(vocabulary)
        stored = mapped(opened, self.offset + first * size, count * size)
        return functools.partial(_expanded, stored, count, vocabulary)


@dataclass(frozen=True)
class _Derived(Tensor):
    """This tensor follows from a row's number: its chunk, its position, or the token after it."""

    context: int

    def numbers(self, opened: OpenFile, first: int, count: int) -> np.ndarray:
        rows = np.arange(first, first + count, dtype=np.int64)
        chunks, rows_in_chunk = np.divmod(rows, self.shape[1])
        if self.name == "chunk":
            return chunks
        positions = self.context // 2 + rows_in_chunk
        if self.name == "position" or not count:
            return positions
        return self._tokens_at(opened, chunks * self.context + positions + 1)

    def _tokens_at(self, opened: OpenFile, indices: np.ndarray) -> np.ndarray:
        """Return the tokens at these rising indices, which count through all the chunks."""
        start = int(indices[0])
        count = int(indices[-1]) + 1 - start
        stored = mapped(opened, self.offset + _TOKEN_BYTES * start, _TOKEN_BYTES * count)
        return np.asarray(np.frombuffer(stored, "<i4")[indices - start], np.int64)


class Kld(Dump):
    name = "kld"
    extensions = ("kld",)

    def _header(self, file: InputFile, stream: Any) -> tuple[list[Tensor], int]:
        sizes = _read_sizes(stream)
        rows_per_chunk = sizes.context - 1 - sizes.context // 2
        rows = (sizes.chunks, rows_per_chunk)
        records_start = _HEADER.size + sizes.token_bytes
        records_bytes = sizes.chunks * rows_per_chunk * _record_bytes(sizes.vocabulary)
        shape = (*rows, sizes.vocabulary)
        logprobs = _Logprobs(file, self.main_column or "", np.dtype("f4"), shape, records_start)
        derived = [
            _Derived(file, name, np.dtype(np.int64), rows, _HEADER.size, sizes.context)
            for name in (TOKEN, "chunk", "position")
        ]
        return [logprobs, *derived], records_start + records_bytes


def text_of(opened: OpenFile) -> np.ndarray:
    """Return all the tokens that the model read, with a row for each chunk."""
    sizes = _read_sizes(opened.handle)
    stored = mapped(opened, _HEADER.size, sizes.token_bytes)
    return np.frombuffer(stored, "<i4").reshape(sizes.chunks, sizes.context)


def _read_sizes(stream: Any) -> _Sizes:
    magic, context, vocabulary, chunks = _HEADER.unpack(read_exactly(stream, 0, _HEADER.size))
    if magic != _MAGIC:
        raise ValueError("it does not start with _logits_, as those of llama-perplexity do")
    if context < 3 or vocabulary < 1 or chunks < 0:  # a shorter chunk would have no record
        raise ValueError(
            f"it has {chunks} chunks of {context} tokens, and a vocabulary of {vocabulary}"
        )
    return _Sizes(context, vocabulary, chunks)
