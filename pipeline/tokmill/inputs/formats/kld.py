"""What `llama-perplexity --kl-divergence-base` writes.

After `_logits_` come the context size, the vocabulary's size and the number of chunks, then every
chunk's tokens, all as int32. Then each chunk has a record for each position of its second half but
the last: a float32 scale and minimum, and a uint16 for each token of the vocabulary, padded to an
even count. A logprob is scale * value + minimum.
"""

import functools
import struct
from dataclasses import dataclass
from typing import Any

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
_FLOAT_WORDS = 4  # the scale and the minimum, as uint16


@entry_point
def expand(records: U16, scales: F32, minima: F32, logprobs: F32) -> None:
    stride, width = len(records) // len(scales), len(logprobs) // len(scales)
    for row in range(len(scales)):
        values = records[row * stride + _FLOAT_WORDS : (row + 1) * stride]
        out, scale, minimum = logprobs[row * width : (row + 1) * width], scales[row], minima[row]
        for index in range(width):
            out[index] = scale * np.float32(np.int32(values[index])) + minimum


def _record_bytes(width: int) -> int:
    return 2 * (_FLOAT_WORDS + width + width % 2)


def _expanded(stored: Any, count: int, width: int) -> pa.Array:
    logprobs = np.empty((count, width), np.float32)
    if count:
        scales, minima = np.frombuffer(stored, "<f4").reshape(count, -1)[:, :2].T.copy()
        expand(np.frombuffer(stored, "<u2"), scales, minima, logprobs)
    return as_lists(logprobs)


class _Logprobs(Tensor):
    def cut(self, opened: OpenFile, rows: Shape, first: int, count: int) -> Cut:
        size = _record_bytes(width := self.shape[-1])
        stored = mapped(opened, self.offset + first * size, count * size)
        return functools.partial(_expanded, stored, count, width)


@dataclass(frozen=True)
class _OfPlace(Tensor):
    """A row's chunk, its position in that, or the token that follows it."""

    context: int

    def numbers(self, opened: OpenFile, first: int, count: int) -> np.ndarray:
        chunks, places = np.divmod(np.arange(first, first + count, dtype=np.int64), self.shape[1])
        positions = places + self.context // 2
        if self.name != TOKEN or not count:
            return chunks if self.name == "chunk" else positions
        following = chunks * self.context + positions + 1
        start, size = int(following[0]), int(following[-1] - following[0]) + 1
        tokens = np.frombuffer(mapped(opened, self.offset + 4 * start, 4 * size), "<i4")
        return np.asarray(tokens[following - start], np.int64)


class Kld(Dump):
    name = "kld"
    extensions = ("kld",)

    def _header(self, file: InputFile, stream: Any) -> tuple[list[Tensor], int]:
        context, width, chunks = _sizes(stream)
        rows, records = (chunks, context - 1 - context // 2), _HEADER.size + 4 * chunks * context
        logprobs = _Logprobs(file, self.main_column or "", np.dtype("f4"), (*rows, width), records)
        others = (
            _OfPlace(file, name, np.dtype(np.int64), rows, _HEADER.size, context)
            for name in (TOKEN, "chunk", "position")
        )
        return [logprobs, *others], records + rows[0] * rows[1] * _record_bytes(width)


def text_of(opened: OpenFile) -> np.ndarray:
    """All the tokens that the model read, by chunk."""
    context, _, chunks = _sizes(opened.handle)
    stored = mapped(opened, _HEADER.size, 4 * chunks * context)
    return np.frombuffer(stored, "<i4").reshape(chunks, context)


def _sizes(stream: Any) -> tuple[int, int, int]:
    magic, context, width, chunks = _HEADER.unpack(read_exactly(stream, 0, _HEADER.size))
    if magic != _MAGIC:
        raise ValueError("it does not start with _logits_, as those of llama-perplexity do")
    if context < 3 or width < 1 or chunks < 0:
        raise ValueError(f"it has {chunks} chunks of {context} tokens, and a vocabulary of {width}")
    return context, width, chunks
