"""The manifest of an output folder: the truth about what it holds, in SQLite.

A row of `files` is one version of an input file. It is *complete* once all its shards are
committed; the same transaction removes the version that it replaces. So at every moment each
input has one complete version at most, and none is lost before its replacement exists.
"""

import contextlib
import functools
import itertools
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
from tokmill.inputs.format import Position
from tokmill.runner.store.parts import Part

FORMAT = 2
SAVED_STATE = "notes"  # the setting that holds `Spec.saved_state`

# For each format, what makes it from the one before.
_MIGRATIONS = (
    (
        "CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
        """CREATE TABLE files (
            id INTEGER PRIMARY KEY AUTOINCREMENT, location TEXT NOT NULL, name TEXT NOT NULL,
            stamp TEXT NOT NULL, revision TEXT NOT NULL, shard_count INTEGER NOT NULL,
            declared_schema BLOB NOT NULL, contents TEXT)""",
        """CREATE TABLE shards (
            file INTEGER NOT NULL REFERENCES files ON DELETE CASCADE, number INTEGER NOT NULL,
            parts TEXT NOT NULL, rejections TEXT NOT NULL, is_faultless INTEGER NOT NULL,
            kept_schema BLOB NOT NULL, tallies BLOB NOT NULL, PRIMARY KEY (file, number))""",
    ),
    (
        "ALTER TABLE files ADD is_gone INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE shards ADD facts TEXT NOT NULL DEFAULT '{}'",
        "ALTER TABLE shards ADD late_tallies BLOB",
    ),
)


class Rejection(NamedTuple):
    file: str
    row: int
    reason: str


class Facts(msgspec.Struct):
    """Of a shard. The defaults are what holds for one of format 1."""

    output_rows: int = 0
    name: str = ""  # the `_file` in its parts
    metrics: list[str] | None = None  # the columns that its part of `rows/` is known to have
    stopped: Position | None = None  # where a log could be read on from
    unread_bytes: int = 0  # of a last line that was left for being half written
    first_line: int | None = None  # its hash


@dataclass
class StoredShard:
    parts: dict[str, Part]
    rejections: list[Rejection]  # the first few
    is_faultless: bool  # whether `--on-bad-row fail` would have let it through
    kept_schema: pa.Schema
    facts: Facts


@dataclass(eq=False)
class StoredFile:
    id: int
    location: str
    name: str
    stamp: str
    revision: str
    shard_count: int
    declared_schema: pa.Schema  # of its kept and grouped columns, where the file states them
    contents: Contents | None
    is_gone: bool = False  # since before this run
    shards: dict[int, StoredShard] = field(default_factory=dict)

    @property
    def is_complete(self) -> bool:
        return len(self.shards) == self.shard_count

    @property
    def last(self) -> Facts:
        return self.shards[self.shard_count - 1].facts


class Manifest:
    def __init__(self, path: Path | str, folder: Path) -> None:
        self._folder = folder
        with self._reporting():
            self._db = sqlite3.connect(path, isolation_level=None)
            self._db.execute("PRAGMA foreign_keys = ON")
            (self._format,) = self._db.execute("PRAGMA user_version").fetchone()
        if self._format > FORMAT:
            raise UsageError(f"{folder} has format {self._format}. Upgrade tokmill to open it.")

    def close(self) -> None:
        self._db.close()

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """The first one brings an older manifest up to date."""
        with self._reporting(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            if self._format < FORMAT:
                for statement in itertools.chain(*_MIGRATIONS[self._format :]):
                    self._db.execute(statement)
                self._db.execute(f"PRAGMA user_version = {FORMAT}")
                self._format = FORMAT
            yield

    def setting(self, name: str) -> Any:
        rows = self._select("SELECT value FROM settings WHERE name = ?", name)
        return json.loads(rows[0][0]) if rows else None

    def set(self, name: str, value: Any) -> None:
        self._db.execute("REPLACE INTO settings VALUES (?, ?)", (name, json.dumps(value)))

    def files(self) -> list[StoredFile]:
        """In input order."""
        files, is_first = {}, self._format == 1
        for *plain, schema, contents, is_gone in self._select(
            f"SELECT *{', 0' * is_first} FROM files ORDER BY name, id"
        ):
            known = Contents(*json.loads(contents)) if contents else None
            files[plain[0]] = StoredFile(*plain, _schema(schema), known, bool(is_gone))  # type: ignore[call-arg]
        for file, number, parts, rejections, is_faultless, schema, spelt in self._select(
            "SELECT file, number, parts, rejections, is_faultless, kept_schema, "
            f"{repr('{}') if is_first else 'facts'} FROM shards ORDER BY file, number"
        ):
            facts = msgspec.json.decode(spelt, type=Facts)
            facts.name = facts.name or files[file].name
            files[file].shards[number] = StoredShard(
                {kind: Part(*part) for kind, part in json.loads(parts).items()},
                [Rejection(*rejection) for rejection in json.loads(rejections)],
                bool(is_faultless),
                _schema(schema),
                facts,
            )
        return list(files.values())

    def tallies(self, file: StoredFile, number: int) -> list[bytes]:
        query = "SELECT tallies, late_tallies FROM shards WHERE file = ? AND number = ?"
        return list(filter(None, self._select(query, file.id, number)[0]))

    def add_file(
        self, file: InputFile, revision: str, shard_count: int, declared: pa.Schema
    ) -> StoredFile:
        plain = file.location, file.name, file.stamp, revision, shard_count
        statement = "INSERT INTO files VALUES (NULL, ?, ?, ?, ?, ?, ?, NULL, 0)"
        id_ = self._db.execute(statement, (*plain, declared.serialize())).lastrowid
        return StoredFile(id_ or 0, *plain, declared, None)

    def update_file(self, file: StoredFile) -> None:
        contents = file.contents and json.dumps(file.contents)
        self._db.execute(
            "UPDATE files SET (location, name, stamp, shard_count, contents, is_gone) "
            "= (?, ?, ?, ?, ?, ?) WHERE id = ?",
            (
                file.location,
                file.name,
                file.stamp,
                file.shard_count,
                contents,
                file.is_gone,
                file.id,
            ),
        )

    def add_shard(self, file: StoredFile, number: int, shard: StoredShard, tallies: bytes) -> None:
        faults = json.dumps(shard.rejections), shard.is_faultless
        self._db.execute(
            "INSERT INTO shards (file, number, rejections, is_faultless, tallies, parts, "
            "kept_schema, facts) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (file.id, number, *faults, tallies, *_changing(shard)),
        )
        file.shards[number] = shard

    def update_shard(
        self, file: StoredFile, number: int, late_tallies: bytes | None = None
    ) -> None:
        self._db.execute(
            "UPDATE shards SET (parts, kept_schema, facts, late_tallies) "
            "= (?, ?, ?, coalesce(?, late_tallies)) WHERE file = ? AND number = ?",
            (*_changing(file.shards[number]), late_tallies, file.id, number),
        )

    def remove(self, files: Iterable[StoredFile]) -> None:
        self._db.executemany("DELETE FROM files WHERE id = ?", [(file.id,) for file in files])

    def _select(self, query: str, *values: Any) -> list[Any]:
        with self._reporting():
            return self._db.execute(query, values).fetchall() if self._format else []

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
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


@functools.lru_cache(maxsize=64)
def _schema(serialized: bytes) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(serialized))


def _changing(shard: StoredShard) -> tuple[str, pa.Buffer, str]:
    facts = msgspec.json.encode(shard.facts).decode()
    return json.dumps(shard.parts), shard.kept_schema.serialize(), facts
