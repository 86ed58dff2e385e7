"""A *mask* says whether a row, a message, a part or a tool call is to be learnt.

Each trainer has its own name for it. This module knows those names, and refuses any other that
looks like one, since a mask that is passed over teaches a model what it was meant not to learn.
"""

import enum
import functools
import math
import re
from decimal import Decimal
from typing import Any

from tokmill.calls.json_values import Object, is_given, shown


class Mask(enum.IntEnum):
    """If one thing has several masks, the highest holds."""

    NONE = 0
    LEARN = 1
    WEIGHTED = 2  # it is learnt, with a weight that labels cannot hold
    SKIP = 3
    UNDESIRABLE = 4  # it is a bad reply, and so is skipped even where all tokens are learnt


ROW = "the row"  # This is what `mask_of` is told for the columns of a row.

# The names here are in lower case, and without their underscores.
_WEIGHTS = {
    *("weight", "lossweight", "sampleweight", "lossscale"),
    *("loss", "lossmask", "steplossmask", "train", "training", "trainable"),
}
_INVERSE = "masked"  # torchtune's, which is true for what is not learnt
_KTO_TAGS = ("ktotag", "ktolabel")
_LABEL = "label"  # KTO's, or else a class
_KNOWN = {*_WEIGHTS, _INVERSE, *_KTO_TAGS, _LABEL}
_NO_MASKS = {"attentionmask"}
_NO_LOSS = -100  # as in a list of labels that was made for some tokenizer
METADATA_KEYS = ("metadata", "meta")

_WORDS_OF_KEY = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_STRONG_WORD = re.compile(r"\b(?:loss|(?:un)?mask)")
_WEAK_WORD = re.compile(
    r"\b(?:(?:un)?train|learn|supervis|ignore|skip|exclude|(?:un)?desirable)\w*"
    r"|\b(?:weights?|grad|gradients?)\b"
)
# These words also name a row's texts and classes, so only false makes a mask of them.
_WORD_OF_VERDICTS = re.compile(r"\b(?:labels?|targets?|rejected|chosen)\b")
# A weak word makes a column look like a mask only among these, and not in `skip_formatting`.
_WORDS_AROUND_MASKS = {
    *("is", "do", "no", "not", "should", "use", "used", "has", "include", "included", "only"),
    *("for", "in", "on", "to", "from", "per", "this", "last", "flag", "flags", "sft", "kto"),
    *("row", "sample", "example", "turn", "turns", "message", "messages", "step", "steps"),
    *("token", "tokens", "role", "roles", "assistant", "user", "prompt", "input", "inputs"),
    *("reply", "response", "completion", "output", "detail", "details", "index", "indices"),
}
# Under such a key, even a word may be a mask, as in NeMo's `"mask": "User"`.
_NAME_OF_MASKED_ROLES = re.compile(r"\bmasks?$|\btrain on\b|\bto train\b")
_NUMBERS_OF_WORDS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_WORDS_FOR_NO_VALUE = ("none", "null", "nan", "")
_WORDS_FOR_BAD = ("bad", "undesirable", "rejected", "incorrect", "wrong")


@functools.lru_cache(maxsize=1024)
def _words(key: str) -> str:
    return " ".join(_WORDS_OF_KEY.findall(key)).lower()


@functools.lru_cache(maxsize=1024)
def _name(key: str) -> str:
    return re.sub(r"[\s_-]", "", key).lower()


def is_mask(key: str) -> bool:
    return _name(key) in _KNOWN


@functools.lru_cache(maxsize=1024)
def may_be_mask(key: str) -> bool:
    """Tell whether a key is a mask's, or is named like one."""
    if _name(key) in _NO_MASKS:
        return False
    words = _words(key)
    patterns = (_STRONG_WORD, _WEAK_WORD, _WORD_OF_VERDICTS)
    return is_mask(key) or any(pattern.search(words) for pattern in patterns)


def without_masks(fields: Object) -> Object:
    return {key: value for key, value in fields.items() if not is_mask(key)}


def mask_of(fields: Object, what: str) -> Mask:
    """Return the mask among some fields. Raise ValueError for one that is not understood."""
    mask = Mask.NONE
    for key, value in fields.items():
        if may_be_mask(key) and _has_value(value):
            mask = max(mask, _read(key, value, what))
        elif key in METADATA_KEYS and isinstance(value, dict):
            # Any number may stand there, so only a known name that is true or false is a mask.
            for inner_key, inner_value in value.items():
                if type(inner_value) is bool and is_mask(inner_key):
                    mask = max(mask, _read(inner_key, inner_value, what))
    return mask


def _has_value(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip().lower() not in _WORDS_FOR_NO_VALUE
    return is_given(value) and value not in ([], {})


def _read(key: str, value: Any, what: str) -> Mask:
    name = _name(key)
    if name == _LABEL:
        return _read_label(key, value, what)
    if name not in _KNOWN:
        if _looks_like_mask(key, value, is_column=what == ROW):
            raise ValueError(
                f"{shown(key)} of {what} looks like a mask, and is not one that is known. "
                f"{_if_no_mask(key)}. If it is one, replace it with train, which is true for what "
                "is to be learnt"
            )
        return Mask.NONE

    number = _number(value)
    if number is None or not 0 <= number < math.inf:
        raise ValueError(
            f"the mask {shown(key)} of {what} is not true, false or a weight. {_if_no_mask(key)}"
        )
    if name == _INVERSE:
        return Mask.SKIP if number else Mask.LEARN
    if number == 0:
        return Mask.UNDESIRABLE if name in _KTO_TAGS else Mask.SKIP
    return Mask.LEARN if number == 1 else Mask.WEIGHTED


def _read_label(key: str, value: Any, what: str) -> Mask:
    """Only false is sure to mark a bad reply. Many sets keep the number of a class here."""
    word = str(value).strip().lower()
    if word == "false":
        return Mask.UNDESIRABLE
    if _number(value) in (0, -1) or word in _WORDS_FOR_BAD:
        raise ValueError(
            f"{shown(key)} of {what} is {word}, which may mark a bad reply or be a class. Write "
            f"false for a bad reply, or leave such rows out with --where. {_if_no_mask(key)}"
        )
    return Mask.NONE


def _looks_like_mask(key: str, value: Any, *, is_column: bool) -> bool:
    """Tell a mask from a text or a measurement whose name is alike, such as `train_loss`.

    Datasets have all kinds of columns, so a column's name must be more like a mask's.
    """
    words = _words(key)
    if not _STRONG_WORD.search(words):
        other_words = _WORD_OF_VERDICTS.sub("", _WEAK_WORD.sub("", words)).split()
        if is_column and not _WORDS_AROUND_MASKS.issuperset(other_words):
            return False
        if not _WEAK_WORD.search(words):
            items = value if isinstance(value, list) else [value]
            return any(item is False for item in items) or (_NO_LOSS in items)
    if isinstance(value, list | dict) or _NAME_OF_MASKED_ROLES.search(words):
        return True
    if words.endswith(("weight", "weights")):
        return _number(value) is not None
    return _number(value) in (0, 1)


def _number(value: Any) -> float | None:
    """Read a number or a truth value, which a CSV file has as text."""
    if isinstance(value, str):
        value = _NUMBERS_OF_WORDS.get(value.strip().lower(), value)
    if not isinstance(value, int | float | Decimal | str):
        return None
    try:
        return float(value)
    except (ValueError, OverflowError):
        return None


def _if_no_mask(key: str) -> str:
    return f"If it is no mask, give --ignore-key {shown(key)}"
