"""The manifest is the truth about what an output folder holds. It is a SQLite database.

A row of `files` is one version of an input file. It is *complete* once all its shards are
committed; the same transaction removes the version that it replaces. So at every moment each
input has one complete version at most, and none is lost before its replacement exists.
"""

import contextlib
import functools
import json
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from tokmill.base.errors import DataError, UsageError, cannot_write
from tokmill.inputs.contents import Contents
from tokmill.inputs.files import InputFile
from tokmill.inputs.format import LinePosition
from tokmill.runner.store import upgrades
from tokmill.runner.store.parts import Part
from tokmill.runner.store.setting_keys import SettingKey

FORMAT = upgrades.NEWEST_FORMAT

_ALL_FILES = "SELECT * FROM files ORDER BY name, id"
_ALL_SHARDS = (  # without their tallies, which can be large
    "SELECT file, number, parts, rejections, is_faultless, kept_schema, facts "
    "FROM shards ORDER BY file, number"
)


class Rejection(NamedTuple):
    file: str
    row: int
    reason: str


class ShardFacts(msgspec.Struct):
    """The manifest stores these facts about a shard as JSON, under these names."""

    output_rows: int = 0
    name: str = ""  # the `_file` in its parts
    metrics: list[str] = []  # the job's columns in its part of `rows/`
    stopped: LinePosition | None = None  # where a log could be read on from
    unread_bytes: int = 0  # of a last line that was left for being half written
    first_line: int | None = None  # the hash of its first line, in a ledger


@dataclass
class StoredShard:
    parts: dict[str, Part]  # by kind
    rejections: list[Rejection]  # the first few
    is_faultless: bool  # whether `--on-bad-row fail` would have let it through
    kept_schema: pa.Schema  # the types of the `--keep` columns in its part of `rows/`
    facts: ShardFacts


@dataclass(eq=False)
class StoredFile:
    """This is one version of an input file, with those of its shards that are committed."""

    id: int
    location: str
    name: str
    stamp: str  # as `InputFile.stamp`: the file's size and times
    revision: str
    shard_count: int
    declared_schema: pa.Schema  # of its kept and grouped columns, where the file states them
    contents: Contents | None
    is_gone: bool = False  # whether an earlier run has already found its input gone
    shards: dict[int, StoredShard] = field(default_factory=dict)  # by number

    @property
    def is_complete(self) -> bool:
        return len(self.shards) == self.shard_count

    @property
    def has_contents(self) -> bool:
        """This is false for an empty file, and for one that was not hashed."""
        return bool(self.contents and self.contents.size)

    @property
    def is_faultless(self) -> bool:
        return all(shard.is_faultless for shard in self.shards.values())

    @property
    def last_shard_facts(self) -> ShardFacts:
        """The facts of the last shard say where the reading of the file ended."""
        return self.shards[self.shard_count - 1].facts

    def has_parts(self, kind: str) -> bool:
        """Say whether every shard has a part of this kind."""
        return all(kind in shard.parts for shard in self.shards.values())


class Manifest:
    """The methods that change a manifest must be called within `transaction`."""

    def __init__(self, path: Path | str, folder: Path, find_part: upgrades.FindPart) -> None:
        self._folder = folder
        with self._reporting_errors():
            self._db = sqlite3.connect(path, isolation_level=None)
            try:
                self._open(find_part)
            except BaseException:
                self._db.close()
                raise

    def _open(self, find_part: upgrades.FindPart) -> None:
        self._db.execute("PRAGMA foreign_keys = ON")
        (stored_format,) = self._db.execute("PRAGMA user_version").fetchone()
        if stored_format > FORMAT:
            raise UsageError(
                f"{self._folder} has format {stored_format}, and this version reads up to format "
                f"{FORMAT}. Upgrade tokmill to open it."
            )
        upgrades.upgrade_manifest(self._db, stored_format, find_part)

    def close(self) -> None:
        self._db.close()

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        with self._reporting_errors(), self._db:
            if not self._db.in_transaction:  # an upgrade leaves its own open, to be joined
                self._db.execute("BEGIN IMMEDIATE")
            yield

    def setting(self, key: SettingKey) -> Any:
        rows = self._select("SELECT value FROM settings WHERE name = ?", key)
        return json.loads(rows[0][0]) if rows else None

    def set(self, key: SettingKey, value: Any) -> None:
        self._db.execute("REPLACE INTO settings VALUES (?, ?)", (key, json.dumps(value)))

    def files(self) -> list[StoredFile]:
        """Return the stored files, in input order."""
        files = {row["id"]: _stored_file(row) for row in self._select(_ALL_FILES)}
        for row in self._select(_ALL_SHARDS):
            files[row["file"]].shards[row["number"]] = _stored_shard(row)
        return list(files.values())

    def tallies(self, file: StoredFile, number: int) -> list[bytes]:
        """Return a shard's packed tallies: its own, and those that the reduce stage added."""
        query = "SELECT tallies, late_tallies FROM shards WHERE file = ? AND number = ?"
        (row,) = self._select(query, file.id, number)
        return [packed for packed in row if packed]

    def add_file(
        self, file: InputFile, revision: str, shard_count: int, declared_schema: pa.Schema
    ) -> StoredFile:
        values = (file.location, file.name, file.stamp, revision, shard_count)
        cursor = self._db.execute(
            "INSERT INTO files (location, name, stamp, revision, shard_count, declared_schema) "
            "VALUES (?, ?, ?, ?, ?, ?)",
            (*values, declared_schema.serialize()),
        )
        assert cursor.lastrowid is not None
        return StoredFile(cursor.lastrowid, *values, declared_schema, contents=None)

    def update_file(self, file: StoredFile) -> None:
        contents = json.dumps(file.contents) if file.contents else None
        values = (file.location, file.name, file.stamp, file.shard_count, contents, file.is_gone)
        self._db.execute(
            "UPDATE files SET (location, name, stamp, shard_count, contents, is_gone) "
            "= (?, ?, ?, ?, ?, ?) WHERE id = ?",
            (*values, file.id),
        )

    def add_shard(self, file: StoredFile, number: int, shard: StoredShard, tallies: bytes) -> None:
        rejections = json.dumps(shard.rejections)
        self._db.execute(
            "INSERT INTO shards (file, number, rejections, is_faultless, tallies, parts, "
            "kept_schema, facts) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (file.id, number, rejections, shard.is_faultless, tallies, *_changeable_cells(shard)),
        )
        file.shards[number] = shard

    def update_shard(
        self, file: StoredFile, number: int, reduced_tallies: bytes | None = None
    ) -> None:
        """Store a shard's changes. Without `reduced_tallies`, it keeps those that it has."""
        self._db.execute(
            "UPDATE shards SET (parts, kept_schema, facts, late_tallies) "
            "= (?, ?, ?, coalesce(?, late_tallies)) WHERE file = ? AND number = ?",
            (*_changeable_cells(file.shards[number]), reduced_tallies, file.id, number),
        )

    def remove(self, files: Iterable[StoredFile]) -> None:
        self._db.executemany("DELETE FROM files WHERE id = ?", [(file.id,) for file in files])

    def _select(self, query: str, *values: Any) -> list[sqlite3.Row]:
        with self._reporting_errors():
            cursor = self._db.execute(query, values)
            cursor.row_factory = sqlite3.Row
            return cursor.fetchall()

    @contextlib.contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            is_full = error.sqlite_errorcode == sqlite3.SQLITE_FULL
            raise cannot_write(self._folder, error, is_full) from None
        except sqlite3.DatabaseError as error:
            raise DataError(
                f"the manifest of {self._folder} is damaged ({error}). Restore the folder from a "
                "backup, or give another to --out."
            ) from None


def _stored_file(row: sqlite3.Row) -> StoredFile:
    return StoredFile(
        id=row["id"],
        location=row["location"],
        name=row["name"],
        stamp=row["stamp"],
        revision=row["revision"],
        shard_count=row["shard_count"],
        declared_schema=_schema(row["declared_schema"]),
        contents=Contents(*json.loads(row["contents"])) if row["contents"] else None,
        is_gone=bool(row["is_gone"]),
    )


def _stored_shard(row: sqlite3.Row) -> StoredShard:
    return StoredShard(
        parts={kind: Part(*part) for kind, part in json.loads(row["parts"]).items()},
        rejections=[Rejection(*rejection) for rejection in json.loads(row["rejections"])],
        is_faultless=bool(row["is_faultless"]),
        kept_schema=_schema(row["kept_schema"]),
        facts=msgspec.json.decode(row["facts"], type=ShardFacts),
    )


@functools.lru_cache(maxsize=64)
def _schema(serialized: bytes) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(serialized))


def _changeable_cells(shard: StoredShard) -> tuple[object, ...]:
    """Return the cells `parts`, `kept_schema` and `facts`, which can change after the commit."""
    facts = msgspec.json.encode(shard.facts).decode()
    return json.dumps(shard.parts), shard.kept_schema.serialize(), facts
