"""This module writes real text, this Python's standard library, and made-up logs cut from it."""

import calendar
import datetime as dt
import json
import random
import sysconfig
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

_SKIPPED_FOLDERS = {"site-packages", "dist-packages", "test", "tests", "idle_test"}
_TEAM_WEIGHTS = {"search": 5, "support": 3, "research": 1}
_FIRST_DAY = dt.datetime(2026, 3, 2, tzinfo=dt.UTC)
_DAYS = 14
_SECONDS_PER_DAY = 24 * 60 * 60
_ROWS_PER_WEEKDAY = 90
_ROWS_PER_WEEKEND_DAY = 30


def write(folder: Path) -> None:
    """Write `stdlib.parquet` (path, package, text) and `logs/DAY.jsonl` (time, team, text)."""
    (folder / "logs").mkdir(parents=True, exist_ok=True)
    library = Path(sysconfig.get_path("stdlib"))
    paths = _source_files(library)
    texts = [(library / path).read_text("utf-8", "replace") for path in paths]
    columns = {
        "path": [path.as_posix() for path in paths],
        "package": [_package_of(path) for path in paths],
        "text": texts,
    }
    pq.write_table(pa.table(columns), folder / "stdlib.parquet")

    rng = random.Random(0)
    for number in range(_DAYS):
        day = _FIRST_DAY + dt.timedelta(days=number)
        (folder / f"logs/{day:%Y-%m-%d}.jsonl").write_text(_log_of_day(rng, day, texts), "utf-8")


def _source_files(library: Path) -> list[Path]:
    """Return the library's Python files, sorted and relative to it."""
    found: list[Path] = []
    for entry in library.iterdir():
        if entry.name in _SKIPPED_FOLDERS:  # these can be large, so they are not even walked
            continue
        if entry.is_dir():
            found.extend(entry.rglob("*.py"))
        elif entry.suffix == ".py":
            found.append(entry)
    paths = sorted(path.relative_to(library) for path in found)
    return [path for path in paths if _SKIPPED_FOLDERS.isdisjoint(path.parts)]


def _package_of(path: Path) -> str:
    return path.parts[0] if len(path.parts) > 1 else "(top level)"


def _log_of_day(rng: random.Random, day: dt.datetime, texts: list[str]) -> str:
    """Return JSON Lines in order of time. Each row has the start of one of the texts."""
    is_weekend = day.weekday() >= calendar.SATURDAY
    row_count = _ROWS_PER_WEEKEND_DAY if is_weekend else _ROWS_PER_WEEKDAY
    lines = []
    for second in sorted(rng.sample(range(_SECONDS_PER_DAY), row_count)):
        time = day + dt.timedelta(seconds=second)
        (team,) = rng.choices(list(_TEAM_WEIGHTS), list(_TEAM_WEIGHTS.values()))
        length = int(rng.lognormvariate(7, 1))  # typically 1,100 characters
        row = {"time": time.isoformat(), "team": team, "text": rng.choice(texts)[:length]}
        lines.append(json.dumps(row) + "\n")
    return "".join(lines)
