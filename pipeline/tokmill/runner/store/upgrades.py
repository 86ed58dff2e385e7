"""This module brings what older releases stored up to date. No other code knows of old formats.

The manifest is upgraded when it is opened. What a folder lacks because it is older than an option
or a metric depends on the job, so that is filled in as the options and the tallies are loaded.
"""

import functools
import json
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from tokmill.inputs.timestamps import DAY, Clock
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.metrics import OWN_TIME
from tokmill.runner.options import RunOptions
from tokmill.runner.row_status import OWN_COLUMNS
from tokmill.runner.store.blobs import compressed
from tokmill.runner.store.parts import DUPLICATE_KEYS, ROWS, Part
from tokmill.runner.store.setting_keys import SettingKey
from tokmill.runner.store.statements import Statement
from tokmill.runner.totals import budgets, row_times, tally

FindPart = Callable[[str, Part], Path]
_Tallies = dict[str, pa.Table]

# For each format, the statements that make its tables from those of the format before.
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
    (
        """CREATE TABLE bundles (
            id INTEGER PRIMARY KEY AUTOINCREMENT, parts TEXT NOT NULL, kept_schema BLOB NOT NULL,
            facts TEXT NOT NULL, tallies BLOB NOT NULL, late_tallies BLOB)""",
        # Each shard becomes the one member of a bundle.
        """INSERT INTO bundles SELECT rowid, parts, kept_schema, bundle_facts(facts, parts),
            compressed(tallies), compressed(late_tallies) FROM shards""",
        """CREATE TABLE members (
            file INTEGER NOT NULL REFERENCES files ON DELETE CASCADE, number INTEGER NOT NULL,
            bundle INTEGER NOT NULL, member INTEGER NOT NULL, rejections TEXT NOT NULL,
            is_faultless INTEGER NOT NULL, facts TEXT NOT NULL,
            PRIMARY KEY (file, number)) WITHOUT ROWID""",
        """INSERT INTO members SELECT file, number, rowid, 0, rejections, is_faultless, facts
            FROM shards""",
        "DROP TABLE shards",
        "ALTER TABLE members RENAME TO shards",
        "CREATE INDEX shards_by_bundle ON shards (bundle)",
        "UPDATE settings SET value = compressed(CAST(value AS BLOB))",
    ),
)
NEWEST_FORMAT = len(_MIGRATIONS)

_UNKNOWN_SIZE = -1  # no file has it, so the file is written again
_DAYS_OF_CHAT = ("days", "#day")  # the name of a tally, and of its key


def upgrade_manifest(db: sqlite3.Connection, stored_format: int, find_part: FindPart) -> None:
    """Upgrade a manifest in a transaction that is left open, if it needs any change.

    The run's first commit makes the upgrade last, so a run that is refused changes nothing.
    """
    if stored_format == NEWEST_FORMAT:
        return
    db.execute("BEGIN IMMEDIATE")
    db.create_function("compressed", 1, lambda data: data and compressed(data))
    for old_format, migration in enumerate(_MIGRATIONS[stored_format:], stored_format):
        # Some releases changed only the tables, so any manifest of format 2 can need these.
        if old_format == 2:
            _fill_in_shard_facts(db, find_part)
            _fill_in_job_file_sizes(db)
            options = _setting(db, SettingKey.OPTIONS) or {}
            db.create_function("bundle_facts", 2, functools.partial(_bundle_facts, options))
        for statement in migration:
            db.execute(statement)
    db.execute(f"PRAGMA user_version = {NEWEST_FORMAT}")


def _bundle_facts(options: Mapping[str, Any], shard_facts: str, parts: str) -> str:
    """Make the facts of a bundle from those of a shard of format 2."""
    facts = json.loads(shard_facts)
    _, key_bytes = json.loads(parts).get(DUPLICATE_KEYS, ("", 0))  # they were not compressed
    statement = {"group_by": options["group_by"], "timezone": options.get("timezone", "UTC")}
    return json.dumps(
        {
            "members": [[facts.get("output_rows", 0), 0, 0]],
            "metrics": facts["metrics"],
            "key_bytes": key_bytes,
            "statement": statement,
        }
    )


def _fill_in_shard_facts(db: sqlite3.Connection, find_part: FindPart) -> None:
    """Give each shard of format 1 its file's name, and the shape of its part of `rows/`."""
    shards = db.execute(
        "SELECT file, number, name, parts, facts FROM shards JOIN files ON id = file "
        """WHERE facts = '{}' OR instr(facts, '"metrics":null')"""
    ).fetchall()
    if not shards:
        return
    kept_columns = _setting(db, SettingKey.OPTIONS).get("keep", ())
    for file_id, number, file_name, parts_json, facts_json in shards:
        facts = json.loads(facts_json)
        facts["name"] = facts.get("name") or file_name
        facts["metrics"] = []
        if row_part := json.loads(parts_json).get(ROWS):
            facts |= _facts_of_rows(find_part(ROWS, Part(*row_part)), len(kept_columns))
        db.execute(
            "UPDATE shards SET facts = ? WHERE file = ? AND number = ?",
            (json.dumps(facts), file_id, number),
        )


def _facts_of_rows(path: Path, kept_columns: int) -> dict[str, Any]:
    import pyarrow.parquet as pq

    try:
        with pa.OSFile(bytes(path)) as stream:
            parquet = pq.ParquetFile(stream)
            metrics = parquet.schema_arrow.names[len(OWN_COLUMNS) + kept_columns :]
            return {"metrics": metrics, "output_rows": parquet.metadata.num_rows}
    except (OSError, pa.ArrowException):
        return {}  # the plan finds that the part is damaged, and computes it again or refuses


def _fill_in_job_file_sizes(db: sqlite3.Connection) -> None:
    """Format 1 lists only the names of the files that a job wrote."""
    job_files = _setting(db, SettingKey.JOB_FILES)
    if isinstance(job_files, list):
        sizes = json.dumps(dict.fromkeys(job_files, _UNKNOWN_SIZE))
        db.execute("UPDATE settings SET value = ? WHERE name = ?", (sizes, SettingKey.JOB_FILES))


def _setting(db: sqlite3.Connection, key: SettingKey) -> Any:
    row = db.execute("SELECT value FROM settings WHERE name = ?", (key,)).fetchone()
    return json.loads(row[0]) if row else None


def upgraded_options(
    stored: Mapping[str, Any], current: Mapping[str, Any], options: RunOptions
) -> dict[str, Any]:
    """Add the options that a folder is older than. It was made with their defaults.

    `current` is what this run would store, which tells how each default is stored.
    """
    newer = (name for name in current if name not in stored)
    return {**stored, **{name: current[name] for name in newer if options.is_default(name)}}


def upgraded_tallies(
    stored: Sequence[_Tallies], statement: Statement, bound: BoundJob
) -> list[_Tallies]:
    """Add what a bundle's tallies lack. Its own come first, and then any of the reduce stage."""
    own, *of_reduce_stage = (_with_outdated_rows(tallies, bound) for tallies in stored)
    return [_with_times(own, of_reduce_stage, statement, bound), *of_reduce_stage]


def _with_outdated_rows(tallies: _Tallies, bound: BoundJob) -> _Tallies:
    """Count a shard's rows as outdated for each metric that did not exist when it was stored."""
    groups = tallies[tally.GROUPS]
    measured = set(bound.metrics.summed) - {*bound.metrics.reduced, *bound.metrics.details}
    for name in sorted(measured - set(groups.column_names)):
        groups = groups.append_column(budgets.OUTDATED + name, groups["rows"])
    return tallies | {tally.GROUPS: groups}


def _with_times(
    tallies: _Tallies, of_reduce_stage: Sequence[_Tallies], statement: Statement, bound: BoundJob
) -> _Tallies:
    """Make up the times that a bundle did not store from the names of its periods.

    Format 1 stored none, and format 2 only the newest of each column of periods.
    """
    if row_times.TIMES in tallies:
        return tallies
    clock = Clock(statement.timezone)
    added = {}
    times: list[int] = []
    for group in statement.groups:
        if not group.period:
            continue
        periods = _keys_in([tallies, *of_reduce_stage], tally.GROUPS, group.label)
        starts = [row_times.start_of(period, group.period, clock) for period in periods]
        name = row_times.NEWEST + group.label
        if name not in tallies:
            # With its second day, the period before a week or a month does not seem recent.
            delay = DAY if group.period in ("week", "month") else 0
            added[name] = row_times.tally_of([*starts, *(start + delay for start in starts)])
        times += starts
        times += row_times.times_in(tallies, name).tolist()
    if days := _keys_in([tallies, *of_reduce_stage], *_DAYS_OF_CHAT):
        # These tell the first day better than a week or a month does.
        day_starts = [row_times.start_of(day, "day", clock) for day in days]
        times = day_starts + [time for time in times if time > min(day_starts)]
    if not times and _may_have_had_times([tallies, *of_reduce_stage], bound):
        times = [row_times.NOT_STORED]
    if times:
        added[row_times.TIMES] = row_times.tally_of(times)
    return tallies | added


def _keys_in(stored: Sequence[_Tallies], name: str, key: str) -> set[str]:
    """Return the values of a key in those of these tallies that have this name."""
    values = set()
    for tallies in stored:
        if name in tallies and tally.has_any_key(tallies[name], [key]):
            values.update(tally.key_of(tallies[name], key).drop_null().unique().to_pylist())
    return values


def _may_have_had_times(stored: Sequence[_Tallies], bound: BoundJob) -> bool:
    """Say whether a bundle has rows, and nothing that would show their times if they had any."""
    if not (bound.options.time_column or OWN_TIME in bound.metrics.groupable):
        return False
    days, _ = _DAYS_OF_CHAT
    has_days = any(days in tallies for tallies in stored)
    has_rows = any(tally.numbers_of(tallies[tally.GROUPS], "rows").any() for tallies in stored)
    return has_rows and not has_days
