"""The manifest is the truth about what an output folder holds. It is a SQLite database.

A row of `files` is one version of an input file. It is *complete* once all its shards are
committed; the same transaction removes the version that it replaces. So at every moment each
input has one complete version at most, and none is lost before its replacement exists.

A row of `bundles` lists the parts and holds the tallies of one or more shards. It is removed with
the last of them.
"""

import contextlib
import functools
import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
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
from tokmill.runner.store.blobs import compressed, decompressed
from tokmill.runner.store.bundles import Bundle, BundleFacts
from tokmill.runner.store.parts import LINE_HASHES, Part
from tokmill.runner.store.setting_keys import SettingKey

FORMAT = upgrades.NEWEST_FORMAT

_PAGES_WORTH_FREEING = 16
_ALL_FILES = "SELECT * FROM files ORDER BY name, id"
_ALL_SHARDS = "SELECT * FROM shards ORDER BY file, number"
_ALL_BUNDLES = "SELECT id, parts, kept_schema, facts FROM bundles"  # tallies can be large


class Rejection(NamedTuple):
    file: str
    row: int
    reason: str


class Overlap(NamedTuple):
    """These first rows of a log are not its own: a ledger has counted them as another file's."""

    rows: int
    first_line: int  # its hash
    # This is the hash of the stored contents that end with these rows, whose log goes on in this
    # one. It is None if that log has other lines after them.
    follows: str | None


class ShardFacts(msgspec.Struct, omit_defaults=True):
    """The manifest stores these facts about a shard as JSON, under these names."""

    name: str = ""  # the `_file` in its parts
    stopped: LinePosition | None = None  # where a log could be read on from
    unread_bytes: int = 0  # of a last line that was left for being half written
    first_line: int | None = None  # the hash of its first line, in a ledger
    ending: list[int] = []  # as `contents.ending_of` its last line, in a ledger
    overlap: Overlap | None = None  # only a first shard can have one


@dataclass
class StoredShard:
    bundle: Bundle
    member: int  # its number in that bundle
    rejections: list[Rejection]  # the first few
    is_faultless: bool  # whether `--on-bad-row fail` would have let it through
    facts: ShardFacts

    @property
    def output_rows(self) -> int:
        return self.bundle.facts.members[self.member].output_rows

    @property
    def has_line_hashes(self) -> bool:
        lines = self.bundle.facts.members[self.member].lines
        return LINE_HASHES in self.bundle.parts and lines is not None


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

    @property
    def overlap(self) -> Overlap | None:
        return self.shards[0].facts.overlap if 0 in self.shards else None

    @property
    def first_line(self) -> int | None:
        """This is the hash of a complete log's first line, in a ledger."""
        if self.overlap:
            return self.overlap.first_line
        hashes = (shard.facts.first_line for shard in self.shards.values())
        return next((first for first in hashes if first is not None), None)

    @property
    def has_line_hashes(self) -> bool:
        return all(shard.has_line_hashes for shard in self.shards.values())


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
        return json.loads(decompressed(rows[0][0]).to_pybytes()) if rows else None

    def set(self, key: SettingKey, value: Any) -> None:
        blob = compressed(json.dumps(value).encode())
        self._db.execute("REPLACE INTO settings VALUES (?, ?)", (key, blob))

    def files(self) -> list[StoredFile]:
        """Return the stored files, in input order."""
        with self._reporting_errors():
            files = {row["id"]: _stored_file(row) for row in self._select(_ALL_FILES)}
            bundles = {row["id"]: _bundle(row) for row in self._select(_ALL_BUNDLES)}
            for row in self._select(_ALL_SHARDS):
                shard = _stored_shard(row, bundles[row["bundle"]])
                files[row["file"]].shards[row["number"]] = shard
        return list(files.values())

    def tallies(self, bundle: Bundle) -> list[pa.Buffer]:
        """Return a bundle's packed tallies: its own, and those that the reduce stage added."""
        (row,) = self._select("SELECT tallies, late_tallies FROM bundles WHERE id = ?", bundle.id)
        return [decompressed(blob) for blob in row if blob]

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

    def add_shard(self, file: StoredFile, number: int, shard: StoredShard) -> None:
        """Store a shard, and its bundle if that is new."""
        values = (file.id, number, json.dumps(shard.rejections), shard.is_faultless)
        self._db.execute(
            "INSERT INTO shards (file, number, rejections, is_faultless, bundle, member, facts) "
            "VALUES (?, ?, ?, ?, ?, ?, ?)",
            (*values, self._id_of(shard.bundle), shard.member, _json_text(shard.facts)),
        )
        file.shards[number] = shard

    def update_shard(self, file: StoredFile, number: int) -> None:
        """Store a shard's changes, and its bundle if that is new."""
        shard = file.shards[number]
        self._db.execute(
            "UPDATE shards SET (bundle, member, facts) = (?, ?, ?) WHERE file = ? AND number = ?",
            (self._id_of(shard.bundle), shard.member, _json_text(shard.facts), file.id, number),
        )

    def _id_of(self, bundle: Bundle) -> int | None:
        if bundle.id is None:
            cursor = self._db.execute(
                "INSERT INTO bundles (parts, kept_schema, facts, tallies) VALUES (?, ?, ?, ?)",
                (*_changeable_cells(bundle), compressed(bundle.new_tallies)),
            )
            bundle.id = cursor.lastrowid
            bundle.new_tallies = b""
        return bundle.id

    def update_bundle(self, bundle: Bundle, reduced_tallies: bytes | None = None) -> None:
        """Store a bundle's changes. Without `reduced_tallies`, it keeps those that it has."""
        blob = compressed(reduced_tallies) if reduced_tallies else None
        self._db.execute(
            "UPDATE bundles SET (parts, kept_schema, facts, late_tallies) "
            "= (?, ?, ?, coalesce(?, late_tallies)) WHERE id = ?",
            (*_changeable_cells(bundle), blob, bundle.id),
        )

    def remove(self, files: Sequence[StoredFile]) -> list[tuple[str, Part]]:
        """Remove these files. Return the parts that are then of no use, with their kinds."""
        self._db.executemany("DELETE FROM files WHERE id = ?", [(file.id,) for file in files])
        shards = (shard for file in files for shard in file.shards.values())
        return self.remove_if_unused(shard.bundle for shard in shards)

    def remove_if_unused(self, bundles: Iterable[Bundle]) -> list[tuple[str, Part]]:
        """Remove those of these bundles that no shard is in, and return their parts."""
        unused_parts: list[tuple[str, Part]] = []
        for bundle in dict.fromkeys(bundles):
            if not self._select("SELECT 1 FROM shards WHERE bundle = ? LIMIT 1", bundle.id):
                self._db.execute("DELETE FROM bundles WHERE id = ?", (bundle.id,))
                unused_parts += bundle.parts.items()
        return unused_parts

    def copy_all_of(self, other: "Manifest") -> None:
        """Replace all files and bundles by those of another manifest, with their ids."""
        for table in ("files", "bundles", "shards"):
            self._db.execute(f"DELETE FROM {table}")
            for row in other._db.execute(f"SELECT * FROM {table}"):
                self._db.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)

    def shrink(self) -> None:
        """Give back the space of what was removed, if that is much. Call this in no transaction."""
        ((pages,),) = self._select("PRAGMA page_count")
        ((free_pages,),) = self._select("PRAGMA freelist_count")
        if free_pages > max(_PAGES_WORTH_FREEING, pages // 3):
            with contextlib.suppress(sqlite3.OperationalError):  # there may be no room to do it
                self._db.execute("VACUUM")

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
        except (sqlite3.DatabaseError, msgspec.DecodeError) as error:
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


def _stored_shard(row: sqlite3.Row, bundle: Bundle) -> StoredShard:
    return StoredShard(
        bundle=bundle,
        member=row["member"],
        rejections=[Rejection(*rejection) for rejection in json.loads(row["rejections"])],
        is_faultless=bool(row["is_faultless"]),
        facts=msgspec.json.decode(row["facts"], type=ShardFacts),
    )


def _bundle(row: sqlite3.Row) -> Bundle:
    return Bundle(
        parts={kind: Part(*part) for kind, part in json.loads(row["parts"]).items()},
        kept_schema=_schema(row["kept_schema"]),
        facts=msgspec.json.decode(row["facts"], type=BundleFacts),
        id=row["id"],
    )


@functools.lru_cache(maxsize=64)
def _schema(serialized: bytes) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(serialized))


def _changeable_cells(bundle: Bundle) -> tuple[object, ...]:
    """Return the cells `parts`, `kept_schema` and `facts`, which can change after the commit."""
    return json.dumps(bundle.parts), bundle.kept_schema.serialize(), _json_text(bundle.facts)


def _json_text(facts: msgspec.Struct) -> str:
    return msgspec.json.encode(facts).decode()
