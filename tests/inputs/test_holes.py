"""A log with holes of NULs gives what the same log gives without them."""

import random
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import files
from tokmill.inputs.holes import without_holes

HOLE = bytes(5000)
FIRST = files.json_lines(["one two", "three"])
SECOND = files.json_lines(["four five six"])


def figures(ran):
    summary = ran.summary
    return summary["rows"], summary["rejected_rows"], summary["totals"]["tokens"]


@pytest.mark.parametrize("name", ["log.jsonl", "log.json", "log.jsonl.1.gz"])
@pytest.mark.parametrize(
    "pieces",
    [
        (HOLE, FIRST, SECOND),
        (b"\0", FIRST, b"\0", SECOND),
        (FIRST, HOLE, SECOND, HOLE),
        (FIRST.strip(), HOLE, SECOND.strip(), HOLE),
    ],
    ids=["leading", "short", "between lines", "for line ends"],
)
def test_a_hole_holds_no_row(count, name, pieces):
    files.write_bytes(Path(name), b"".join(pieces))
    assert figures(count(name)) == (3, 0, 6)


@pytest.mark.parametrize("half", [b'xt": "a"}\n', b'\xa9"}\n', b'[{"a": 1}], "text": "a"}\n'])
def test_half_a_line_beside_a_hole_is_a_bad_row(count, half):
    Path("log.jsonl").write_bytes(HOLE + half + FIRST + b'{"te' + HOLE + SECOND)
    count("log.jsonl").refused(1, "row 0", "--on-bad-row skip")
    assert figures(count("log.jsonl", "--on-bad-row", "skip")) == (5, 2, 6)


@pytest.mark.parametrize(("name", "header"), [("lines", b""), ("csv", b"text\n")])
def test_text_keeps_the_nuls_of_its_own(count, name, header):
    texts = ["one" + "\0" * 20 + "two", "\0three"]
    rows = "".join(f"{text}\n" for text in texts).encode()
    Path("log").write_bytes(HOLE + header + b"first\n" + HOLE + rows + HOLE)
    expected = (3, 0, files.tokens("first", *texts))
    assert figures(count("log", "--input-format", name)) == expected


@pytest.mark.parametrize(
    "content",
    [
        *(FIRST.decode().encode(name) for name in ("utf-16", "utf-16-le", "utf-16-be")),
        *(FIRST.decode().encode(name) for name in ("utf-32", "utf-32-le", "utf-32-be")),
        b"\0\0\0\x18ftypmp42",
        HOLE + random.Random(0).randbytes(1000),
    ],
    ids=range(8),
)
def test_other_files_with_nuls_are_still_refused(count, content):
    Path("log.jsonl").write_bytes(content)
    count("log.jsonl", "--on-bad-row", "skip").refused(1, "is not UTF-8 text")


def test_a_ledger_follows_a_writer_that_does_not_append(count):
    def counted():
        return count("logs", "-o", "out", "--missing", "keep").summary["rows"]

    live = Path("logs/app.jsonl")
    live.parent.mkdir()
    rows = 0
    with live.open("wb", buffering=0) as writer:
        for night in range(3):
            for _ in range(3):
                writer.write(files.json_lines(f"row {rows + n}" for n in range(100)))
                rows += 100
                assert counted() == rows
            files.write_bytes(Path(f"logs/app.jsonl-2026030{night + 1}.gz"), live.read_bytes())
            live.write_bytes(b"")
            assert counted() == rows
    assert live.stat().st_size == 0


def test_a_large_hole_needs_no_memory(count):
    Path("log.jsonl").write_bytes(FIRST)
    count("log.jsonl")  # which loads all that a run needs
    with Path("log.jsonl").open("wb") as log:
        for start, rows in ((1 << 30, FIRST), (9 << 27, SECOND)):
            log.seek(start)
            log.write(rows)
    tracemalloc.start()
    ran = count("log.jsonl")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert figures(ran) == (3, 0, 6)
    assert peak < 64 << 20


@given(
    st.lists(st.sampled_from([b"a", b"\n", b"\0", bytes(3), bytes(15), b"b" * 300])).map(b"".join),
    st.integers(1, 40),
    st.booleans(),
)
def test_the_result_does_not_depend_on_the_chunks(data, size, can_hold_nuls):
    chunks = [data[start : start + size] for start in range(0, len(data), size)]
    whole = b"".join(without_holes([data], 1 << 20, can_hold_nuls=can_hold_nuls))
    cut = list(without_holes(chunks, size, can_hold_nuls=can_hold_nuls))
    assert b"".join(cut) == whole
    assert {len(chunk) for chunk in cut[:-1]} <= {size}
