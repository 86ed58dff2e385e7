"""A bundle is one set of parts and tallies. It holds the results of shards, its *members*.

Most bundles have one member. Small files share one, since a part costs some kilobytes and some
milliseconds however few its rows. Each part then has the members' rows one after another, and each
tally has the key `tally.MEMBER`.
"""

import collections
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.runner.store import entries, parts
from tokmill.runner.store.parts import ROWS, Part
from tokmill.runner.store.statements import Statement
from tokmill.runner.totals import tally
from tokmill.runner.totals.tally import Entries

_ENTRIES_IN_A_CELL = 1 << 16  # of all tallies; each cell repeats the names of their columns


class Member(NamedTuple):
    """These say how much of its bundle's parts is a shard's. A lone one needs only the first."""

    output_rows: int
    rejected_rows: int = 0
    lines: int | None = 0  # None if it has no line hashes, although other members may have


class BundleFacts(msgspec.Struct):
    """The manifest stores these facts about a bundle as JSON, under these names."""

    members: list[Member]
    metrics: list[str]  # the job's columns in its part of `rows/`
    key_bytes: int  # that its duplicate keys take in memory
    statement: Statement


@dataclass(eq=False)
class Bundle:
    parts: dict[str, Part]  # by kind
    kept_schema: pa.Schema  # the types of the `--keep` columns in its part of `rows/`
    facts: BundleFacts
    id: int | None = None  # once it is in a manifest
    new_tallies: bytes = b""  # packed, until it is in a manifest

    @property
    def is_shared(self) -> bool:
        return len(self.facts.members) > 1

    @property
    def output_rows(self) -> int:
        return sum(member.output_rows for member in self.facts.members)

    def starts(self, kind: str = ROWS) -> I64:
        """Return where each member's rows start in a part of this kind, and last where all end."""
        members = self.facts.members
        if kind == parts.REJECTED:
            sizes = [member.rejected_rows for member in members]
        elif kind == parts.LINE_HASHES:
            sizes = [member.lines or 0 for member in members]
        else:
            sizes = [member.output_rows for member in members]
        return columns.running_totals(np.array(sizes, np.int64))

    def members_of(self, rows: I64, kind: str = ROWS) -> I64:
        """Return the member that has each of these rows of a part."""
        return np.searchsorted(self.starts(kind)[1:-1], rows, side="right")

    def rows_of(self, member: int, kind: str) -> slice:
        """Return the rows that a member has in a part of this kind."""
        if not self.is_shared:
            return slice(None)
        starts = self.starts(kind)
        return slice(int(starts[member]), int(starts[member + 1]))


class BundleWriter:
    """A writer takes the results of batches in order, and makes a bundle of them."""

    def __init__(
        self,
        staging: Path | None,
        *,
        is_durable: bool,
        keep: Collection[str],
        metrics: Sequence[str],
        statement: Statement,
    ) -> None:
        """`staging` is None if there will be no parts. `keep` and `metrics` are in `rows/`."""
        self.output_rows = 0
        self._staging = staging
        self._is_durable = is_durable
        self._keep = keep
        self._metrics = list(metrics)
        self._writers: dict[str, parts.PartWriter] = {}  # by kind of part
        self._tallies = tally.Tallies()
        self._statement = statement
        self._deferred = _EntryBuffer(functools.partial(self._write, parts.DEFERRED_SUMS))
        self._details = _EntryBuffer(functools.partial(self._write, parts.DETAILS))
        self._key_bytes = 0

    def add(
        self,
        output_rows: int,
        tables: Mapping[str, pa.Table],
        tallies: Mapping[str, pa.Table],
        deferred: Mapping[str, Entries],
        details: Entries | None,
    ) -> None:
        """Add a batch, whose keys and entries number its output rows from 0."""
        self.add_tallies(tallies)
        for kind, table in tables.items():
            if kind == parts.DUPLICATE_KEYS:
                self._add_keys(table)
            else:
                self._write(kind, table)
        self._deferred.add(deferred, self.output_rows)
        if details and len(details.rows):
            self._details.add({parts.DETAILS: details}, self.output_rows)
        self.output_rows += output_rows

    def add_tallies(self, tallies: Mapping[str, pa.Table]) -> None:
        self._tallies.add(tallies)

    def finish(self, members: Sequence[Member] = ()) -> Bundle:
        """Close the parts. Without `members`, all that was added is one shard's."""
        self._deferred.flush()
        self._details.flush()
        written = {kind: writer.finish() for kind, writer in self._writers.items()}
        facts = BundleFacts(
            list(members or [Member(self.output_rows)]),
            self._metrics,
            self._key_bytes,
            self._statement,
        )
        tallies = tally.pack(self._tallies.merged())
        return Bundle(written, self._kept_schema(), facts, new_tallies=tallies)

    def _add_keys(self, keys: pa.Table) -> None:
        rows = columns.to_arrow(tally.numbers_of(keys, "row") + self.output_rows)
        self._key_bytes += keys.nbytes
        self._write(
            parts.DUPLICATE_KEYS, keys.set_column(keys.column_names.index("row"), "row", rows)
        )

    def _write(self, kind: str, table: pa.Table) -> None:
        if kind not in self._writers:
            assert self._staging
            self._writers[kind] = parts.PartWriter(self._staging, kind, is_durable=self._is_durable)
        self._writers[kind].write(table)

    def _kept_schema(self) -> pa.Schema:
        fields = self._writers[ROWS].schema if ROWS in self._writers else ()
        return pa.schema([field for field in fields if field.name in self._keep])


class _EntryBuffer:
    """A buffer gathers the entries of batches, and writes them a cell at a time."""

    def __init__(self, write: Callable[[pa.Table], None]) -> None:
        self._write = write
        self._pieces: dict[str, list[Entries]] = collections.defaultdict(list)  # by name
        self._count = 0

    def add(self, named: Mapping[str, Entries], first_row: int) -> None:
        for name, (rows, table) in named.items():
            self._pieces[name].append(Entries(rows + first_row, table))
            self._count += len(rows)
        if self._count >= _ENTRIES_IN_A_CELL:
            self.flush()

    def flush(self) -> None:
        if self._pieces:
            named = {name: entries.joined(pieces) for name, pieces in self._pieces.items()}
            self._write(entries.packed(named))
        self._pieces.clear()
        self._count = 0
