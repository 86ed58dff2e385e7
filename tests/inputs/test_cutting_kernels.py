"""Each kernel that cuts text into rows agrees with its naive twin, and with Python's own reader.

The text reaches a kernel in random pieces, with room for few rows at a time. Its twin sees it all.
"""

import csv
import io
import json
import random

import numpy as np
import pytest

from tests.inputs.json_samples import random_json, random_object, spaced, with_one_edit
from tests.naive import cutting as naive
from tests.naive.hashing import row_hash
from tokmill.inputs.contents import hash_spans
from tokmill.inputs.cutting.csv_records import find_records
from tokmill.inputs.cutting.json_items import LOST, OUTSIDE, find_items
from tokmill.inputs.cutting.lines import find_lines

pytestmark = pytest.mark.parametrize("seed", range(3))


def random_text(rng, parts):
    """Join some of the parts, and a run that moves the later ones across a 64-byte block's edge."""
    long_run = b"x" * rng.randint(55, 70)
    return b"".join(rng.choices([*parts, long_run], k=rng.randrange(25)))


def growing_sizes(rng, text):
    """Return how much of the text has arrived, at each of a few moments."""
    return [*sorted(rng.randint(0, len(text)) for _ in range(3)), len(text)]


def cut_lines(text, room):
    rows = []
    at = 0
    line = 1
    while at < len(text):
        starts, ends, skipped = np.empty((3, room), np.int64)
        count, passed, at = find_lines(text, at, starts, ends, skipped)
        for index in range(count):
            rows.append((text[starts[index] : ends[index]], line + skipped[index]))
        line += passed
    assert line == text.count(b"\n") + 1
    return rows


def test_find_lines(seed):
    rng = random.Random(seed)
    for _ in range(500):
        text = random_text(rng, [b"\n", b"\n", b"\r\n", b"a", b" ", b"\t\v\f", b"\0", naive.BOM])
        assert cut_lines(text, room=rng.randint(1, 4)) == naive.lines(text), text


def cut_csv(rng, text, separator, is_padded):
    rows = []
    at = 0
    line = 1
    moments = [(size, False) for size in growing_sizes(rng, text)]
    for size, is_last in [*moments, (len(text), True)]:
        data = np.frombuffer(text[:size], np.uint8)
        while True:
            room = rng.randint(1, 4)
            records, at, line = find_records(
                data, at, line, ord(separator), room, is_last, is_padded
            )
            for start, end, its_line, width in zip(*records, strict=True):
                rows.append((text[start:end], its_line, width))
            if not len(records.starts):
                break
    return rows


@pytest.mark.parametrize("is_padded", [False, True])
def test_scan_records_on_any_text(seed, is_padded):
    rng = random.Random(seed)
    for _ in range(500):
        separator = rng.choice([b",", b";", b"\t"])
        parts = [separator, separator, b'"', b'"', b'""', b"\n", b"\r\n", b"\r", b" ", b"\t", b"a"]
        text = random_text(rng, parts)
        expected = naive.csv_records(text, separator, is_padded)
        assert cut_csv(rng, text, separator, is_padded) == expected, text


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_scan_records_finds_the_records_that_python_does(seed, quoting):
    rng = random.Random(seed)
    parts = [b",", b'"', b"\n", b"\r\n", b" ", "é".encode()]
    for _ in range(100):
        rows = []
        for _ in range(rng.randrange(6)):
            cells = [random_text(rng, parts).decode() for _ in range(rng.randrange(3))]
            rows.append([*cells, "filled"])
        written = io.StringIO(newline="")
        csv.writer(written, quoting=quoting).writerows(rows)
        text = written.getvalue()

        found = cut_csv(rng, text.encode(), b",", is_padded=False)
        assert [next(csv.reader([record.decode()])) for record, _, _ in found] == rows
        reader = csv.reader(io.StringIO(text, newline=""), strict=True)
        for _, line, width in found:
            assert line == reader.line_num + 1
            assert width == len(next(reader))


def cut_items(rng, text):
    rows = []
    at = 0
    state = OUTSIDE
    line = 1
    for size in growing_sizes(rng, text):
        while True:
            starts, ends, lines = np.empty((3, rng.randint(1, 4)), np.int64)
            count, at, state, line = find_items(text[:size], at, state, line, starts, ends, lines)
            for index in range(count):
                rows.append((text[starts[index] : ends[index]], lines[index]))
            if state == LOST:
                return rows, "lost"
            if not count:
                break
    is_whole = at == len(text) and state == OUTSIDE
    return rows, "whole" if is_whole else "cut short"


def random_list(rng):
    items = [random_json(rng, depth=2) for _ in range(rng.randrange(6))]
    return spaced(rng, b"[" + b",".join(items) + b"]")


def test_find_items_finds_the_items_that_python_does(seed):
    rng = random.Random(seed)
    for _ in range(100):
        text = random_list(rng)
        rows, ending = cut_items(rng, text)
        assert (rows, ending) == naive.json_items(text), text
        assert ending == "whole"
        # NaN is not equal to itself, so the values are compared as text.
        assert repr([json.loads(item) for item, _ in rows]) == repr(json.loads(text))


def test_find_items_in_damaged_documents(seed):
    rng = random.Random(seed)
    endings = set()
    for _ in range(1000):
        parts = [rng.choice([random_list, random_object])(rng) for _ in range(rng.randint(1, 2))]
        text = with_one_edit(rng, b"\n".join(parts))
        expected = naive.json_items(text)
        assert cut_items(rng, text) == expected, text
        endings.add(expected.ending)
    assert endings == {"whole", "cut short", "lost"}


def test_find_items_counts_a_line_end_after_a_backslash(seed):
    rng = random.Random(seed)
    for _ in range(200):
        strings = [random_text(rng, [b"\\\n", b"\\\\", b'\\"', b"\\n", b"a"]) for _ in range(3)]
        text = b'["%s",\n{"%s": "%s"}, 7]' % tuple(strings)
        rows, ending = cut_items(rng, text)
        assert (rows, ending) == naive.json_items(text), text
        assert rows[-1] == (b"7", text.count(b"\n") + 1)


def test_hash_spans(seed):
    rng = random.Random(seed)
    texts = [random_text(rng, [b"a", b"\xff", b" ", b"\r", b"\0"]) for _ in range(300)]
    offsets = np.cumsum([0, *map(len, texts)])
    hashes = np.empty(len(texts), np.int64)
    hash_spans(b"".join(texts), offsets[:-1], offsets[1:], hashes)
    assert hashes.tolist() == [row_hash(text) for text in texts]
