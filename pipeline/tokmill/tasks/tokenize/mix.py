"""This module works out how much of each source a mix has, and refuses one that cannot be made."""

import json
import math
import shutil
from collections.abc import Iterator, Sequence
from fractions import Fraction
from pathlib import Path

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.base.errors import UsageError, quoted
from tokmill.runner.job import ReduceInput
from tokmill.runner.spec import REDUCE_COLUMN
from tokmill.tasks.tokenize import TokenizeOptions
from tokmill.tasks.tokenize.files import REJECTED_REPLY, SPLIT, is_in_split
from tokmill.tasks.tokenize.mix_sources import (
    MOST_SOURCES,
    Census,
    Source,
    advice_on_folders,
    distinct_values,
    spelt,
)
from tokmill.tasks.tokenize.summary import LeftOutSource, MixedSource, MixLeftOut
from tokmill.training import mixing
from tokmill.training.mixing import Candidates, Mixer, Quota
from tokmill.training.splits import TRAIN

_LISTED_LEFT_OUT = 1000
_NO_QUOTA = -1
_TOKEN_FILE_SUFFIXES = (".bin", ".idx", ".parquet")


def refuse_early(
    options: TokenizeOptions, schema: pa.Schema, column_values: Iterator[pa.Array] | None
) -> None:
    """Refuse what is known to fail before anything is tokenized."""
    if options.total_tokens:
        _check_room(options, schema, options.total_tokens, copies=0)
    if column_values is None:
        return
    census = Census(str(options.mix), options.share)
    for values in column_values:
        census.add(values, np.zeros(len(values), np.int64))
        if census.has_every_share():
            return
    census.parts_by_source()  # which refuses


def warnings_about_sources(options: TokenizeOptions, mixed: Sequence[MixedSource]) -> list[str]:
    """Warn of a mix that has nothing to mix, unless --share asked for just that source."""
    if len(mixed) != 1 or options.share:
        return []
    column = str(options.mix)
    source = mixed[0].value
    fault = f"--mix {column} finds only one source, {quoted(spelt(source))}, so nothing is mixed."
    return [fault + advice_on_folders(column, [source])]


class Mix:
    """A mix counts the stored rows when it is made, and can then be drawn once."""

    def __init__(
        self, options: TokenizeOptions, schema: pa.Schema, read_input: ReduceInput
    ) -> None:
        """`schema` has the list columns of the token files."""
        self._options = options
        self._schema = schema
        self._read_input = read_input
        self._census = Census(str(options.mix), options.share)
        self._row_count = 0
        for values, tokens in self._values_and_tokens():
            self._census.add(values, tokens)
            self._row_count += len(tokens)

        self._wanted_tokens = self._tokens_by_source(self._parts_by_source())
        self._quotas = {
            source: Quota(json.dumps([options.seed, source]), tokens, self._census.tokens[source])
            for source, tokens in self._wanted_tokens.items()
            if tokens
        }
        self._drawn_tokens: dict[Source, int] = {}
        sequences = self._census.sequences
        copies = sum(
            sequences[source] * quota.epochs_begun for source, quota in self._quotas.items()
        )
        _check_room(options, schema, math.ceil(sum(self._wanted_tokens.values())), copies)

    def _values_and_tokens(self) -> Iterator[tuple[pa.Array, I64]]:
        """Yield the source and the tokens of all rows. One that cannot be drawn has no tokens."""
        names = ["tokens"]
        if self._options.validation:
            names.append(SPLIT)
        if self._options.labels:
            names.append(REJECTED_REPLY)
        for batch in self._read_input(*names, REDUCE_COLUMN):
            tokens = np.where(is_in_split(batch, TRAIN), columns.to_numpy(batch["tokens"]), 0)
            yield batch[REDUCE_COLUMN], tokens

    def _parts_by_source(self) -> dict[Source, Fraction]:
        """Return the share of each source. They add up to exactly 1."""
        if not self._options.share:
            return self._parts_of_input()
        parts = {}
        for source, part in self._census.parts_by_source().items():
            if part and not self._census.tokens[source]:
                raise UsageError(
                    f"the source {quoted(source)} has no tokens to draw: all its rows are empty, "
                    "dropped, repeated or held out for validation. Give its --share to the others."
                )
            parts[source] = Fraction(str(part))  # so that 0.1 is a tenth
        whole = sum(parts.values())
        return {source: part / whole for source, part in parts.items()}

    def _parts_of_input(self) -> dict[Source, Fraction]:
        census = self._census
        if not census.is_complete:
            raise UsageError(
                f"--mix {self._options.mix} has more than {MOST_SOURCES:,} values. Name a column "
                "with fewer, or choose some with --share."
            )
        if not census.all_tokens:
            raise UsageError("--mix has no tokens to draw: no row is left to train on.")
        return {
            source: Fraction(tokens, census.all_tokens)
            for source, tokens in self._largest_first()
            if tokens
        }

    def _tokens_by_source(self, parts: dict[Source, Fraction]) -> dict[Source, Fraction]:
        available = self._census.tokens
        largest_without_repeats = min(
            available[source] / part for source, part in parts.items() if part
        )
        total = self._options.total_tokens or largest_without_repeats
        return {source: part * total for source, part in parts.items()}

    def _largest_first(self) -> list[tuple[Source, int]]:
        return sorted(self._census.tokens.items(), key=lambda item: item[1], reverse=True)

    def sequences(self, scratch: Path) -> Iterator[pa.RecordBatch]:
        """Yield the list columns of the mix, in its order."""
        mixer = Mixer(list(self._quotas.values()), scratch)
        all_rows = self._read_input(*self._schema.names)
        yield from mixer.mixed(self._candidates(), all_rows, self._row_count)
        self._drawn_tokens = dict(zip(self._quotas, mixer.drawn_tokens.tolist(), strict=True))

    def _candidates(self) -> Iterator[Candidates]:
        quota_numbers = {source: number for number, source in enumerate(self._quotas)}
        first_row = 0
        for values, tokens in self._values_and_tokens():
            sources, indices = distinct_values(values)
            by_index = [quota_numbers.get(source, _NO_QUOTA) for source in sources]
            numbers = np.array(by_index, np.int64)[indices]
            chosen = np.flatnonzero((numbers != _NO_QUOTA) & (tokens > 0))
            yield Candidates(first_row + chosen, numbers[chosen], tokens[chosen])
            first_row += len(tokens)

    def drawn(self) -> list[MixedSource]:
        """Say what each source gave. Call this once all `sequences` have been read."""
        mixed = []
        for source in self._wanted_tokens:
            tokens = self._drawn_tokens.get(source, 0)
            epochs = tokens / self._census.tokens[source] if tokens else 0.0
            mixed.append(MixedSource(value=source, tokens=tokens, epochs=epochs))
        return mixed

    def left_out(self) -> MixLeftOut | None:
        """Name the sources that have tokens but no --share."""
        census = self._census
        tokens = census.all_tokens - sum(census.tokens[source] for source in self._wanted_tokens)
        if not tokens:
            return None
        sources = [
            LeftOutSource(value=source, tokens=of_source)
            for source, of_source in self._largest_first()
            if of_source and source not in self._wanted_tokens
        ]
        listed = sources[:_LISTED_LEFT_OUT]
        listed += [source for source in sources[_LISTED_LEFT_OUT:] if source.value is None]
        return MixLeftOut(tokens=tokens, sources=listed)


def _check_room(options: TokenizeOptions, schema: pa.Schema, tokens: int, copies: int) -> None:
    """Refuse a mix that the disk cannot hold while it is sorted, when nothing is compressed."""
    assert options.out, "a mix is refused without --out"
    bytes_per_token = sum(field.type.value_type.byte_width for field in schema)
    needed = tokens * bytes_per_token + copies * mixing.SCRATCH_BYTES_PER_COPY
    room = _room_in(options.out)
    if needed > room:
        raise UsageError(
            f"a mix of {tokens:,} tokens needs {needed / 1e9:,.1f} GB, and the disk of "
            f"{options.out} has room for {room / 1e9:,.1f} GB. Give a smaller --total-tokens, or "
            "make room."
        )


def _room_in(folder: Path) -> int:
    """Return the free bytes, with those of the token files that a new mix replaces."""
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    disk = shutil.disk_usage(existing)
    if not disk.total:  # Some mounted buckets state no size.
        return 2**63
    replaced = [path for path in folder.glob("*") if path.suffix in _TOKEN_FILE_SUFFIXES]
    return disk.free + sum(path.lstat().st_size for path in replaced)
