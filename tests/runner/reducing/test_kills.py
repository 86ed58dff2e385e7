"""A run is killed at one file operation after another, while it has bundles to repack."""

import itertools
import random
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

import tokmill
from tests import files
from tests.runner.ledger.simulation import Disturbances, Killed
from tests.runner.reducing.plain_calls import random_row

_OPERATIONS_BETWEEN_KILLS = 11


@pytest.mark.parametrize("missing", ["keep", "drop"])
def test_a_kill_loses_nothing(chat, monkeypatch, missing):
    monkeypatch.setattr("tokmill.runner.reducing.repacking.BUNDLES_WORTH_JOINING", 3)
    rng = random.Random(0)

    def write(*names):
        for name in names:
            files.write_jsonl(Path(f"in/{name}.jsonl"), [random_row(rng) for _ in range(8)])

    for names in ("abc", "de"):
        write(*names)
        chat("--missing", missing, out="before")
    Path("in/a.jsonl").unlink()
    Path("in/b.jsonl").rename("in/z.jsonl")
    write("d", "f")
    shutil.copytree("before", "whole")
    expected = files.figures(chat("--missing", missing, out="whole"))

    for operation in itertools.count(1, _OPERATIONS_BETWEEN_KILLS):
        shutil.rmtree("out", ignore_errors=True)
        shutil.copytree("before", "out")
        kill = Disturbances(SimpleNamespace(padding=4096), failure="kill", fails_at=operation)
        try:
            with kill.applied():
                tokmill.chat("in", out="out", missing=missing)
            break
        except Killed:
            assert files.figures(chat("--missing", missing)) == expected
            assert files.stored_rows(Path("out")) == files.stored_rows(Path("whole"))
    assert operation > 100
