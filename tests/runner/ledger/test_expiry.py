"""Rows may expire from a log although they are not just its first lines."""

import pytest

from tests.runner.ledger.logs import lines, numbers, write

LOG = "in/app.jsonl"
BANNER = b'{"event": "start", "build": "2026-02-01T10:00:00Z"}\n'


def rows(*wanted):
    return b"".join(lines(number, number + 1) for number in wanted)


@pytest.mark.parametrize("banner", [b"", BANNER])
def test_night_after_night(counted, banner):
    nights = [(0, 1, 2, 3), (1, 3), (1, 3, 4, 5, 6), (3, 5, 6, 7), (6, 7, 8, 9), (8, 10), (11,)]
    for kept in nights:
        write(LOG, banner + rows(*kept))
        assert counted() == numbers(max(kept) + 1)


@pytest.mark.parametrize("edited", [(1, 4, 5), (3, 9, 5), (9, 3, 4, 5)])
def test_an_edit_is_still_refused(counted, count, edited):
    for kept in [(0, 1, 2, 3), (1, 3, 4, 5)]:
        write(LOG, rows(*kept))
        counted()
    write(LOG, rows(*edited))
    count("in", "-o", "out", "--keep", "n").refused(1, "--corrected")


@pytest.mark.parametrize("with_ids", [True, False])
def test_a_trim_that_leaves_only_equal_rows(counted, with_ids):
    repeated = lines(1, 2, with_ids=with_ids) * 2
    write(LOG, lines(0, 1, with_ids=with_ids) + repeated)
    counted()
    write(LOG, repeated)
    assert counted() == [0, 1, 1]
