"""`--shift`: the token that each position of a dump predicts, from the model's inputs or labels."""

import functools
import math
from collections.abc import Mapping

import numpy as np

from tokmill.base import columns
from tokmill.base.errors import DataError
from tokmill.inputs.cutting.dumps import Cut, Shape, Tensor
from tokmill.inputs.files import InputFile
from tokmill.inputs.open_file import OpenFile

SHIFTED = "--shift"  # the column's name
NO_LABEL = -100  # as Transformers marks it

_MASK, _POSITIONS = "attention_mask", "position_ids"

Stored = tuple[OpenFile, Tensor]


class Shifter:
    """A position has no token where its sequence ends. The shape says where that is; so do a
    change in the attention mask, and positions that start again, as in a packed batch.
    """

    def __init__(
        self, tokens: Stored, others: Mapping[str, Stored], rows: Shape, main: InputFile
    ) -> None:
        self._tokens, self._count = tokens, math.prod(rows)
        self._marks = {name: others[name] for name in (_MASK, _POSITIONS) if name in others}
        shapes = [rows]
        for name, (_, tensor) in {"": tokens, **self._marks}.items():
            is_shared = name == _POSITIONS and tensor.shape in ((1, *rows[-1:]), rows[-1:])
            if not is_shared:  # by all the sequences of a batch, as Transformers allows
                tensor.check_fits(rows, main)
                if math.prod(tensor.shape) != self._count:
                    raise DataError(f"{main.location}: {tensor.name} has several numbers to a row.")
                shapes.append(tensor.shape[: -1 if tensor.shape[-1:] == (1,) else None] or (1,))
        # Where one side is flat, the other tells the sequences apart.
        self._length = max(1, min(shape[-1] for shape in shapes if shape))

    def cut(self, first: int, count: int) -> Cut:
        places = np.arange(first, first + count)
        has_next = (places + 1) % self._length != 0
        _, following = self._pairs(self._tokens, places)
        if mask := self._marks.get(_MASK):
            own, next_ = self._pairs(mask, places)
            has_next &= (own != 0) & (own == next_)
        if positions := self._marks.get(_POSITIONS):
            own, next_ = self._pairs(positions, places)
            has_next &= next_ > own
        has_next &= following != NO_LABEL
        return functools.partial(columns.to_arrow, following, has_next)

    def _pairs(self, stored: Stored, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values at these places, and at the next ones. The last of all is its own next."""
        opened, tensor = stored
        size = max(1, math.prod(tensor.shape))
        own = places % size
        both = np.stack([own, np.minimum(own + 1, size - 1)])
        first, last = (int(both.min()), int(both.max())) if len(places) else (0, -1)
        values = tensor.numbers(opened, first, last + 1 - first)[both - first]
        return values[0], values[1]
