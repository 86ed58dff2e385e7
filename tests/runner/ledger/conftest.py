"""These tests number their rows in the column `n`, and check which numbers a folder holds."""

import pytest

from tests import files


@pytest.fixture
def counted(count, tmp_path):
    """Give a function that runs a ledger, and returns the numbers of its rows.

    The last run is its attribute `ran`.
    """

    def run(*more, inputs="in", missing=("--missing", "keep")):
        run.ran = count(inputs, "-o", "out", "--keep", "n", *missing, *more)
        summary = run.ran.summary
        stored = files.stored_rows(tmp_path / "out")["n"].to_pylist() if summary["rows"] else []
        assert summary["rows"] == len(stored)
        return sorted(int(number) for number in stored if number is not None)

    return run
