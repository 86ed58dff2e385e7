"""With `--shift`, each position of a dump is scored on the next token of its sequence."""

import functools
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.base.errors import DataError
from tokmill.inputs.cutting.dumps import Cut, Shape, Tensor
from tokmill.inputs.files import InputFile
from tokmill.inputs.open_file import OpenFile

SHIFTED_COLUMN = "--shift"  # has the next tokens

_NO_LABEL = -100  # as Transformers marks a token with no loss


class OpenTensor(NamedTuple):
    """This is a tensor with the open dump that holds it."""

    dump: OpenFile
    tensor: Tensor


class Shifter:
    """A shifter gives each row of a dump the next token, or null where its sequence ends.

    The shapes say where that is. So do a change in the attention mask, and position ids that start
    again, as in a packed batch.
    """

    def __init__(
        self, tokens: OpenTensor, tensors: Mapping[str, OpenTensor], rows: Shape, main: InputFile
    ) -> None:
        """Take the mask and the position ids from `tensors`. `rows` is the row shape of `main`."""
        self._tokens = tokens
        self._mask = tensors.get("attention_mask")
        self._position_ids = tensors.get("position_ids")

        by_row = [tokens.tensor]  # the tensors that must have a number for each row
        if self._mask:
            by_row.append(self._mask.tensor)
        if self._position_ids and not _is_shared_by_sequences(self._position_ids.tensor, rows):
            by_row.append(self._position_ids.tensor)
        for tensor in by_row:
            _check_one_number_a_row(tensor, rows, main)

        # Where one shape is flat, another tells the sequences apart.
        lengths = [_sequence_length(tensor.shape) for tensor in by_row]
        if rows:
            lengths.append(rows[-1])
        self._sequence_length = max(1, min(lengths))

    def cut(self, first: int, count: int) -> Cut:
        """Take the next tokens of `count` rows, from row `first` on."""
        rows = np.arange(first, first + count)
        _, next_tokens = _values_and_next(self._tokens, rows)
        has_next = next_tokens != _NO_LABEL
        has_next &= (rows + 1) % self._sequence_length != 0
        if self._mask:
            mask, next_mask = _values_and_next(self._mask, rows)
            has_next &= (mask != 0) & (mask == next_mask)
        if self._position_ids:
            position, next_position = _values_and_next(self._position_ids, rows)
            has_next &= next_position > position
        return functools.partial(columns.to_arrow, next_tokens, has_next)


def _is_shared_by_sequences(position_ids: Tensor, rows: Shape) -> bool:
    """Say whether one sequence's ids stand for those of the whole batch, as Transformers allows."""
    one_sequence = rows[-1:]
    return position_ids.shape in (one_sequence, (1, *one_sequence))


def _check_one_number_a_row(tensor: Tensor, rows: Shape, main: InputFile) -> None:
    tensor.check_fits(rows, main)
    if math.prod(tensor.shape) != math.prod(rows):
        raise DataError(
            f"{main.location}: --shift expected one number in {tensor.name} for each position, "
            f"but its shape is {tensor.shape}, and that of the positions is {rows}."
        )


def _sequence_length(shape: Shape) -> int:
    """Return the size of the last axis, not counting one of size 1 at the very end."""
    if shape and shape[-1] == 1:
        shape = shape[:-1]
    return shape[-1] if shape else 1


def _values_and_next(source: OpenTensor, rows: I64) -> tuple[np.ndarray, np.ndarray]:
    """Return a tensor's values at these rows, and at the rows after them.

    A tensor that the sequences share repeats for each. Its last value stands for its own next.
    """
    dump, tensor = source
    if not len(rows):
        nothing = tensor.numbers(dump, 0, 0)
        return nothing, nothing
    size = max(1, math.prod(tensor.shape))
    indices = rows % size
    next_indices = np.minimum(indices + 1, size - 1)
    first = int(indices.min())
    last = int(next_indices.max())
    values = tensor.numbers(dump, first, last + 1 - first)
    return values[indices - first], values[next_indices - first]
