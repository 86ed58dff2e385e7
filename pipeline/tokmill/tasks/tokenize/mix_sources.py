"""This module finds the sources that the rows have, and the one that each --share names."""

import contextlib
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.base.errors import UsageError, nearest_names, quoted, some_of
from tokmill.inputs import column_types
from tokmill.tasks.tokenize.mix_options import Share

Source = str | None  # a value of the --mix column

MOST_SOURCES = 100_000  # A column such as an id has more values than are worth remembering.

_NULL = "(null)"  # as the terminal shows it
_LISTED_SOURCES = 10
_COMPARED_SOURCES = 2000  # with a mistyped value


def distinct_values(values: pa.Array) -> tuple[list[Source], I64]:
    """Return the values in the order in which they are first met, and each row's index in those."""
    encoded = values.dictionary_encode(null_encoding="encode")
    return encoded.dictionary.to_pylist(), columns.to_numpy(encoded.indices).astype(np.int64)


class Census:
    """A census adds up the tokens of each source, in memory that is bounded."""

    def __init__(self, column: str, shares: Sequence[Share]) -> None:
        self.tokens: dict[Source, int] = {}  # by source
        self.sequences: dict[Source, int] = {}
        self.all_tokens = 0
        self.is_complete = True  # If not, there were more than MOST_SOURCES.
        self._column = column
        self._shares = shares
        self._wanted = {source for share in shares for source in _meanings(share.value)}
        self._wanted.add(None)  # Rows that lack a value are named, however many values there are.

    def add(self, values: pa.Array, tokens: I64) -> None:
        """Count some rows. One that cannot be drawn has 0 for its tokens."""
        sources, indices = distinct_values(values)
        token_sums = np.zeros(len(sources), np.int64)
        np.add.at(token_sums, indices, tokens)
        sequence_counts = np.bincount(indices[tokens > 0], minlength=len(sources))
        self.all_tokens += int(token_sums.sum())
        sums = zip(sources, token_sums.tolist(), sequence_counts.tolist(), strict=True)
        for source, token_sum, sequence_count in sums:
            if source in self.tokens or source in self._wanted or len(self.tokens) < MOST_SOURCES:
                self.tokens[source] = self.tokens.get(source, 0) + token_sum
                self.sequences[source] = self.sequences.get(source, 0) + sequence_count
            else:
                self.is_complete = False

    def has_every_share(self) -> bool:
        return all(self._found(share) for share in self._shares)

    def parts_by_source(self) -> dict[Source, float]:
        """Return each share under the source that it names. Refuse one that names none."""
        parts: dict[Source, float] = {}
        for share in self._shares:
            found = self._found(share)
            if not found:
                raise self._unknown(share.value)
            source = found[0]
            if source in parts:
                raise UsageError(
                    f"--share names {quoted(spelt(source))} more than once. Give it one share."
                )
            parts[source] = share.part
        return parts

    def _found(self, share: Share) -> list[Source]:
        return [source for source in _meanings(share.value) if source in self.tokens]

    def _unknown(self, value: str) -> UsageError:
        fault = f"--share names {quoted(value)}, but no row has that value in {self._column}."
        known = [spelt(source) for source in self.tokens]
        if not known:
            return UsageError(f"{fault} There are no rows.")
        by_lower_case = {name.lower(): name for name in known[:_COMPARED_SOURCES]}
        for nearest in nearest_names(value.lower(), by_lower_case):
            fault += f" Did you mean {quoted(by_lower_case[nearest])}?"
        listed = some_of(map(quoted, sorted(known)), _LISTED_SOURCES)
        advice = advice_on_folders(self._column, self.tokens)
        return UsageError(f"{fault} The values are {listed}.{advice}")


def advice_on_folders(column: str, sources: Collection[Source]) -> str:
    """Return sentences to add to a message if `_dir` lacks the inputs' own names, or else ""."""
    if column != "_dir" or "." not in sources:
        return ""
    return (
        " _dir is a file's folder below the one that you gave. To mix data/web and data/code, "
        "give their parent folder, data, as the input."
    )


def _meanings(value: str) -> list[Source]:
    """Return the sources that a typed value may stand for, the likeliest first."""
    meanings: list[Source] = [value]
    if value == _NULL:
        meanings.append(None)
    if value.lower() in ("true", "false"):
        meanings += [value.lower(), value.capitalize()]
    if "." in value:  # 1.0 and 0.50 are 1 and 0.5, in a column of numbers
        with contextlib.suppress(ValueError):
            meanings.append(column_types.as_text(float(value)))
    return meanings


def spelt(source: Source) -> str:
    return _NULL if source is None else source
