"""Two dumps whose rows line up may still say that they are of different texts, and are refused."""

import math

import numpy as np

from tokmill.base.errors import DataError
from tokmill.inputs.cutting.dumps import Dump
from tokmill.inputs.files import InputFile
from tokmill.inputs.formats import kld
from tokmill.inputs.open_file import OpenFile, open_file

_PADDING = -1
_KLD_ADVICE = "Make both from one text, with the same -c and --chunks, and models of one tokenizer"


def check_same_text(main: InputFile, main_format: Dump, other: OpenFile) -> None:
    """Raise DataError if both dumps hold their input's tokens, and those differ."""
    other_format = other.file.format
    assert isinstance(other_format, Dump)
    with open_file(main, is_peek=True) as opened:
        if isinstance(main_format, kld.Kld) and isinstance(other_format, kld.Kld):
            difference = _difference_of_klds(kld.text_of(opened), kld.text_of(other))
        else:
            main_ids = _input_ids(opened, main_format)
            difference = _difference_of_input_ids(main_ids, _input_ids(other, other_format))
    if difference:
        raise DataError(f"{main.location} and {other.file.location} {difference}.")


def _difference_of_klds(main: np.ndarray, other: np.ndarray) -> str | None:
    """Say how two texts differ. Each is an array of tokens with a row for each chunk."""
    if main.shape != other.shape:
        sizes = "{:,} chunks of {:,} tokens and {:,} of {:,}".format(*main.shape, *other.shape)
        return f"have {sizes}. {_KLD_ADVICE}"
    differences = np.argwhere(main != other)
    if not len(differences):
        return None
    chunk, position = differences[0]
    where = f"in chunk {chunk:,} at position {position:,}"
    return f"have different tokens, first {where}. {_KLD_ADVICE}"


def _difference_of_input_ids(main: np.ndarray | None, other: np.ndarray | None) -> str | None:
    if main is None or other is None or len(main) != len(other):
        return None
    differing_rows = np.flatnonzero(main != other)
    if not len(differing_rows):
        return None
    return (
        f"have different input_ids, first in row {differing_rows[0]:,}. Give both models the same "
        "batch, padded on the same side"
    )


def _input_ids(opened: OpenFile, dump: Dump) -> np.ndarray | None:
    """Return a dump's `input_ids` as a flat array, with _PADDING where its mask is 0.

    Two tokenizers may pad with different ids, so without a mask there is nothing to compare.
    """
    tensors = dump.tensors(opened)
    ids = tensors.get("input_ids")
    mask = tensors.get("attention_mask")
    if not (ids and mask and ids.shape == mask.shape):
        return None
    count = math.prod(ids.shape)
    is_text = mask.numbers(opened, 0, count) != 0
    return np.where(is_text, ids.numbers(opened, 0, count).astype(np.int64), _PADDING)
