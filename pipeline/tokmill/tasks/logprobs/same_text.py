"""Refusing two dumps whose rows line up, but which say that they are of different texts."""

import math

import numpy as np

from tokmill.base.errors import DataError
from tokmill.inputs.cutting.dumps import Dump
from tokmill.inputs.files import InputFile
from tokmill.inputs.formats import kld
from tokmill.inputs.open_file import OpenFile, open_file

_PADDING = -1


def check_same_text(file: InputFile, dump: Dump, other: OpenFile) -> None:
    their_dump = other.file.format
    assert isinstance(their_dump, Dump)
    with open_file(file, is_peek=True) as opened:
        if isinstance(dump, kld.Kld) and isinstance(their_dump, kld.Kld):
            cause = _of_klds(kld.text_of(opened), kld.text_of(other))
        else:
            cause = _of_batches(_input_ids(opened, dump), _input_ids(other, their_dump))
    if cause:
        raise DataError(f"{file.location} and {other.file.location} {cause}.")


def _of_klds(ours: np.ndarray, theirs: np.ndarray) -> str:
    advice = "Make both from one text, with the same -c and --chunks, and models of one tokenizer"
    if ours.shape != theirs.shape:
        sizes = "{:,} chunks of {:,} tokens and {:,} of {:,}".format(*ours.shape, *theirs.shape)
        return f"have {sizes}. {advice}"
    for chunk, position in np.argwhere(ours != theirs)[:1]:
        return f"have different tokens, first in chunk {chunk:,} at position {position:,}. {advice}"
    return ""


def _of_batches(ours: np.ndarray | None, theirs: np.ndarray | None) -> str:
    if ours is not None and theirs is not None and len(ours) == len(theirs):
        for row in np.flatnonzero(ours != theirs)[:1]:
            return (
                f"have different input_ids, first in row {row:,}. Give both models the same "
                "batch, padded on the same side"
            )
    return ""


def _input_ids(opened: OpenFile, dump: Dump) -> np.ndarray | None:
    """Flat. Two tokenizers may pad with different ids, so without a mask nothing is known."""
    tensors = dump.tensors(opened)
    ids, mask = tensors.get("input_ids"), tensors.get("attention_mask")
    if not (ids and mask and ids.shape == mask.shape):
        return None
    values, is_text = (one.numbers(opened, 0, math.prod(ids.shape)) for one in (ids, mask))
    return np.where(is_text != 0, values.astype(np.int64), _PADDING)
