"""Real text, the running Python's standard library; and made-up logs cut from it."""

import datetime as dt
import json
import random
import sysconfig
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

_LEFT_OUT = {"site-packages", "dist-packages", "test", "tests", "idle_test"}
_TEAMS = {"search": 5, "support": 3, "research": 1}
_FIRST_DAY, _DAYS = dt.datetime(2026, 3, 2, tzinfo=dt.UTC), 14


def write(folder: Path) -> None:
    """`stdlib.parquet` (path, package, text), and `logs/DAY.jsonl` (time, team, text)."""
    root = Path(sysconfig.get_path("stdlib"))
    tops = (path for path in root.iterdir() if path.name not in _LEFT_OUT)
    found = (path for top in tops for path in (top.rglob("*.py") if top.is_dir() else [top]))
    paths = sorted(p.relative_to(root) for p in found if p.suffix == ".py")
    paths = [path for path in paths if not _LEFT_OUT.intersection(path.parts)]
    texts = [(root / path).read_text("utf-8", "replace") for path in paths]
    packages = [path.parts[0] if path.parent.parts else "(top level)" for path in paths]
    table = {"path": [path.as_posix() for path in paths], "package": packages, "text": texts}
    (folder / "logs").mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(table), folder / "stdlib.parquet")

    chance = random.Random(0)
    for day in (_FIRST_DAY + dt.timedelta(days) for days in range(_DAYS)):
        lines = []
        for second in sorted(chance.sample(range(86400), 30 if day.weekday() > 4 else 90)):
            (team,) = chance.choices(list(_TEAMS), list(_TEAMS.values()))
            time, size = day + dt.timedelta(seconds=second), int(chance.lognormvariate(7, 1))
            row = {"time": time.isoformat(), "team": team, "text": chance.choice(texts)[:size]}
            lines.append(json.dumps(row) + "\n")
        (folder / f"logs/{day:%Y-%m-%d}.jsonl").write_text("".join(lines), "utf-8")
