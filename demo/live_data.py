"""This module makes up a live log of calls, in which one team's cache collapsed yesterday.

The log reaches the present, so that `--since 7d` and a budget on `idle_hours` can be tried on it.
Only its dates, and how much of today it has, depend on when it is written.
"""

import datetime as dt
import json
import random
from pathlib import Path
from typing import Any, NamedTuple


class _Team(NamedTuple):
    model: str
    users: list[str]
    calls: int  # on a typical day
    prompt_tokens: int  # of a typical call
    cached_share: float


_WHOLE_DAYS = 14
_DAYS_IN_LIVE_FILE = 3  # with today; the others have been rotated
_TEAMS = {
    "support": _Team("gpt-4.1-mini", ["ana", "ben"], 60, 6_000, 0.5),
    "search": _Team("gpt-4.1", ["cai", "dev"], 40, 60_000, 0.9),
    "research": _Team("gpt-4o", ["eli"], 30, 40_000, 0.3),
}


def write(folder: Path) -> None:
    """Write `calls.jsonl`, and `calls.jsonl.1` with its earlier days."""
    rng = random.Random(11)
    now = dt.datetime.now(dt.UTC)
    midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)
    lines: dict[str, list[str]] = {"calls.jsonl.1": [], "calls.jsonl": []}
    for age in range(_WHOLE_DAYS, -1, -1):
        name = "calls.jsonl" if age < _DAYS_IN_LIVE_FILE else "calls.jsonl.1"
        for call in _calls_of_day(rng, midnight - dt.timedelta(age), has_collapse=age <= 1):
            if call["time"] <= now.isoformat():
                lines[name].append(json.dumps(call) + "\n")
    folder.mkdir(parents=True, exist_ok=True)
    for name, of_file in lines.items():
        (folder / name).write_text("".join(of_file), "utf-8")


def _calls_of_day(
    rng: random.Random, midnight: dt.datetime, *, has_collapse: bool
) -> list[dict[str, Any]]:
    calls = []
    for name, team in _TEAMS.items():
        cached_share = 0.05 if has_collapse and name == "search" else team.cached_share
        count = round(team.calls * rng.uniform(0.9, 1.1))
        for number in range(count):
            time = midnight + dt.timedelta(days=(number + rng.random()) / count)
            prompt_tokens = round(team.prompt_tokens * rng.uniform(0.7, 1.3))
            usage = {
                "prompt_tokens": prompt_tokens,
                "prompt_tokens_details": {"cached_tokens": round(cached_share * prompt_tokens)},
                "completion_tokens": rng.randrange(100, 700),
            }
            who = {"team": name, "user": rng.choice(team.users)}
            logged_time = time.isoformat(timespec="seconds")
            calls.append({"time": logged_time, **who, "model": team.model, "usage": usage})
    return sorted(calls, key=lambda call: call["time"])
