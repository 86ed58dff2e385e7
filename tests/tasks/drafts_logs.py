"""The tests of `drafts` share these inputs, and these ways to read a summary."""

import random

import pyarrow as pa
import pyarrow.parquet as pq

import tokmill
from tests import files
from tests.naive import drafters as naive
from tokmill.serving.replay import METRICS

PAIR_FLAGS = ("--prompt-column", "prompt", "--reply-column", "reply")


def write_log(path, rows):
    """Write the rows as Parquet, in many small row groups, or else as JSON lines."""
    if path.suffix != ".parquet":
        return files.write_jsonl(path, rows)
    pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=7)
    return path


def random_pairs(count, seed=0):
    """Return rows of ids, from so small a vocabulary that every drafter finds matches."""
    rng = random.Random(seed)
    return [
        {
            "prompt": rng.choices(range(4), k=rng.randrange(30)),
            "reply": rng.choices(range(4), k=rng.randrange(30)),
            "task": rng.choice(["a", "b", None]),
        }
        for _ in range(count)
    ]


def replay_pairs(path, **options):
    """Run the job on the columns `prompt` and `reply`, and return its result."""
    return tokmill.drafts(path, prompt_column="prompt", reply_column="reply", **options)


def drafter_flags(specs):
    return [f"--drafter={spec}" for spec in specs]


def counts_of(entries):
    """Return the five counts of each entry of a summary's `drafters`, or of each stored row."""
    return [[entry[metric] for metric in METRICS] for entry in entries]


def naive_steps(twin, rows):
    """Return how many tokens a naive drafter drafts and has accepted, at each step of the rows."""
    steps = []
    for row in rows:
        steps += naive.steps_of(twin, row["prompt"], row["reply"])
    return steps
