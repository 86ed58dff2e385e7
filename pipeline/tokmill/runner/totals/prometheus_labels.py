"""A group's key becomes labels that Prometheus takes, and that no other key has."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

OTHERS = "(others)"  # the value of each label in the series that adds up the unlisted groups

# Prometheus sets the first two itself, and keeps the next two for histograms. The rest are ours.
_RESERVED = {"job", "instance", "le", "quantile", "run", "command", "metric", "bound", "cause"}
_LIKE_A_STAND_IN = re.compile(r"\(+(null|empty|others)\)+")


class Labeller:
    """A labeller gives each column a label's name of its own, and remembers it."""

    def __init__(self, columns: Iterable[str]) -> None:
        self._names: dict[str, str] = {}  # by column
        # Of two columns that clash, the one that needs no change keeps its name.
        for column in sorted(columns, key=lambda column: (_plain_name(column) != column, column)):
            self._name_of(column)

    def labels(self, key: Mapping[str, Any]) -> dict[str, str]:
        return {self._name_of(column): _label_value(value) for column, value in key.items()}

    def of_others(self, columns: Iterable[str]) -> dict[str, str]:
        return {self._name_of(column): OTHERS for column in columns}

    def _name_of(self, column: str) -> str:
        if column not in self._names:
            plain = _plain_name(column)
            numbered = (f"{plain}_{number}" for number in itertools.count(2))
            candidates = itertools.chain([plain], numbered)
            taken = self._names.values()
            self._names[column] = next(name for name in candidates if name not in taken)
        return self._names[column]


def _plain_name(column: str) -> str:
    """Spell a column's name in snake case, in ASCII, and with a letter first."""
    with_word_breaks = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", column)
    decomposed = unicodedata.normalize("NFKD", with_word_breaks).lower()
    spelt = "".join(map(_in_ascii, decomposed))
    name = "_".join(re.findall(r"[a-z0-9]+", spelt))
    if name in _RESERVED or not name[:1].isalpha():
        return f"column_{name}".removesuffix("_")
    return name


def _in_ascii(character: str) -> str:
    if character.isascii():
        return character
    return "" if unicodedata.combining(character) else f"u{ord(character):04x}"


def _label_value(value: Any) -> str:
    """Prometheus takes an empty value for no label at all, so nulls and empty text get words."""
    if value is None:
        return "(null)"
    if isinstance(value, bool):
        return str(value).lower()
    text = str(value)
    if _LIKE_A_STAND_IN.fullmatch(text):
        return f"({text})"
    return text or "(empty)"
