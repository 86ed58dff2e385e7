"""The manifest of an output folder: the truth about what it holds, in SQLite.

A row of `files` is one version of an input file. It is *complete* once all its shards are
committed; the same transaction removes the version that it replaces. So at every moment each
input has one complete version at most, and none is lost before its replacement exists.
"""

import contextlib
import json
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from tokmill.base.errors import DataError, UsageError, cannot_write
from tokmill.inputs.contents import Contents
from tokmill.inputs.files import InputFile
from tokmill.runner.shard import Rejection, ShardResult
from tokmill.runner.store.parts import Part

FORMAT = 1

_TABLES = (
    "CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    """CREATE TABLE files (
        id INTEGER PRIMARY KEY AUTOINCREMENT, location TEXT NOT NULL, name TEXT NOT NULL,
        stamp TEXT NOT NULL, revision TEXT NOT NULL, shard_count INTEGER NOT NULL,
        declared_schema BLOB NOT NULL, contents TEXT)""",
    """CREATE TABLE shards (
        file INTEGER NOT NULL REFERENCES files ON DELETE CASCADE, number INTEGER NOT NULL,
        parts TEXT NOT NULL, rejections TEXT NOT NULL, is_faultless INTEGER NOT NULL,
        kept_schema BLOB NOT NULL, tallies BLOB NOT NULL, PRIMARY KEY (file, number))""",
)


@dataclass
class StoredShard:
    parts: dict[str, Part]
    rejections: list[Rejection]
    is_faultless: bool
    kept_schema: pa.Schema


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
    shards: dict[int, StoredShard] = field(default_factory=dict)

    @property
    def is_complete(self) -> bool:
        return len(self.shards) == self.shard_count


class Manifest:
    def __init__(self, path: Path, folder: Path) -> None:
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
        with self._reporting(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            if not self._format:
                for statement in (*_TABLES, f"PRAGMA user_version = {FORMAT}"):
                    self._db.execute(statement)
                self._format = FORMAT
            yield

    def setting(self, name: str) -> Any:
        rows = self._select("SELECT value FROM settings WHERE name = ?", name)
        return json.loads(rows[0][0]) if rows else None

    def set(self, name: str, value: Any) -> None:
        self._db.execute("REPLACE INTO settings VALUES (?, ?)", (name, json.dumps(value)))

    def files(self) -> list[StoredFile]:
        """In input order."""
        files = {}
        for *plain, schema, contents in self._select("SELECT * FROM files ORDER BY name, id"):
            known = Contents(*json.loads(contents)) if contents else None
            files[plain[0]] = StoredFile(*plain, _schema(schema), known)  # type: ignore[call-arg]
        for file, number, parts, rejections, is_faultless, schema in self._select(
            "SELECT file, number, parts, rejections, is_faultless, kept_schema FROM shards "
            "ORDER BY file, number"
        ):
            files[file].shards[number] = StoredShard(
                {kind: Part(*part) for kind, part in json.loads(parts).items()},
                [Rejection(*rejection) for rejection in json.loads(rejections)],
                bool(is_faultless),
                _schema(schema),
            )
        return list(files.values())

    def tallies(self, file: StoredFile, number: int) -> bytes:
        query = "SELECT tallies FROM shards WHERE file = ? AND number = ?"
        return bytes(self._select(query, file.id, number)[0][0])

    def add_file(
        self, file: InputFile, revision: str, shard_count: int, declared: pa.Schema
    ) -> StoredFile:
        plain = file.location, file.name, file.stamp, revision, shard_count
        statement = "INSERT INTO files VALUES (NULL, ?, ?, ?, ?, ?, ?, NULL)"
        id_ = self._db.execute(statement, (*plain, declared.serialize())).lastrowid
        return StoredFile(id_ or 0, *plain, declared, None)

    def add_shard(self, file: StoredFile, number: int, result: ShardResult) -> None:
        as_json = json.dumps(result.parts), json.dumps(result.rejections)
        values = (
            file.id,
            number,
            *as_json,
            result.is_faultless,
            result.kept_schema.serialize(),
            result.tallies,
        )
        self._db.execute("INSERT INTO shards VALUES (?, ?, ?, ?, ?, ?, ?)", values)
        file.shards[number] = StoredShard(
            result.parts, result.rejections, result.is_faultless, result.kept_schema
        )
        if result.contents:
            statement = "UPDATE files SET contents = ? WHERE id = ?"
            self._db.execute(statement, (json.dumps(result.contents), file.id))

    def update_shard(self, file: StoredFile, number: int) -> None:
        shard = file.shards[number]
        self._db.execute(
            "UPDATE shards SET parts = ?, kept_schema = ? WHERE file = ? AND number = ?",
            (json.dumps(shard.parts), shard.kept_schema.serialize(), file.id, number),
        )

    def follow(self, stored: StoredFile, file: InputFile) -> None:
        """Note that the same contents now have another place or time."""
        statement = "UPDATE files SET location = ?, stamp = ? WHERE id = ?"
        self._db.execute(statement, (file.location, file.stamp, stored.id))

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


def _schema(serialized: bytes) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(serialized))
