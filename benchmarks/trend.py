"""This suite plants a change in one team's last day, and sees whether `trend` names it first."""

import statistics
import tempfile
from pathlib import Path

import tokmill
from benchmarks.harness import print_table
from tests.tasks.planted_weeks import PLANTS, planted_days, write_days

TRIALS = 100
SIZES = (0.6, 0.3)  # of the planted dollars, as a share of what a large team costs in a day


def run(samples: int) -> None:
    rows = []
    for plant in PLANTS:
        row = [plant, PLANTS[plant][0]]
        for size in SIZES:
            trials = [_trial(plant, seed, size) for seed in range(TRIALS)]
            share_on_top = statistics.mean(is_on_top for is_on_top, _ in trials)
            median_error = statistics.median(error for _, error in trials)
            row += [f"{share_on_top:.0%}", f"{median_error:.0%}"]
        rows.append(row)
    headers = ["Change", "Cause"]
    for size in SIZES:
        headers += [f"On top, at {size:.0%}", "Error"]
    print_table("Planted causes", headers, rows)


def _trial(plant: str, seed: int, size: float) -> tuple[bool, float]:
    """Say whether the planted cause is on top, and how far its dollars are off, as a share."""
    first_day, days, planted = planted_days(plant, seed, size)
    with tempfile.TemporaryDirectory() as folder:
        log = write_days(Path(folder, "log.jsonl"), days, first_day)
        causes = tokmill.chat(log, time_column="time", group_by="team").summary["trend"]["causes"]
    wanted = {"key": {"team": "victim"}, "cause": PLANTS[plant][0]}
    found = [cause for cause in causes if wanted.items() <= cause.items()]
    dollars = sum(cause["usd"] for cause in found)
    return causes[0] in found, abs(dollars / planted - 1)
