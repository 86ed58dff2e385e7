"""The kernels that screen rows for added tokens agree with their naive twins."""

import collections
import itertools
import random

import numpy as np
import pytest

from tests.naive import screen as naive
from tokmill.base.columns import TextRows
from tokmill.bpe import unicode
from tokmill.bpe.preparing import screen

pytestmark = pytest.mark.parametrize("seed", range(3))

TOKEN_ALPHABET = "<a> é"
NO_ID_AFTER = -1
NO_FORM = np.zeros(0, np.uint8)
COMBINING_CLASSES = {
    "\u0323": 220,
    "\u0315": 232,
    "\U0001d165": 216,
    "\u09c7": naive.TAKES,
    "\u09be": naive.JOINS,
    "\u212b": naive.MAY_CHANGE,
}
# Each of these starts with the same two bytes as one of those, but has no class.
LOOKALIKES = "\u09c8\u212c\U0001d11e"


def coin(rng):
    return rng.random() < 0.5


def random_tokens(rng):
    """Return tokens that often start with one another, or overlap."""
    shortest = rng.choice([1, 2, 3, 9])
    stem = "".join(rng.choices(TOKEN_ALPHABET, k=20))
    rounds = rng.choice([[screen.RAW], [screen.NORMALIZED], [screen.RAW, screen.NORMALIZED]])
    tokens = {}
    for id_ in range(rng.randrange(8)):
        start = rng.randrange(6)
        text = stem[start : start + shortest + rng.randrange(4)]
        outcomes = [id_, naive.STAYS_TEXT, naive.NEEDS_PYTHON]
        (outcome,) = rng.choices(outcomes, weights=[8, 2, 1])
        tokens[text.encode()] = screen.SoughtToken(outcome, rng.choice(rounds))
    return tokens


def random_rows(rng, tokens):
    """Cut one text into rows, so that some tokens and pairs of marks lie across two of them."""
    long_run = "x" * rng.randint(55, 70)  # it moves what follows across a 64-byte block's edge
    rare = rng.sample([*COMBINING_CLASSES, *LOOKALIKES, "\0"], 3)
    parts = [*map(bytes.decode, tokens), *TOKEN_ALPHABET, long_run, rare[0], "".join(rare[1:])]
    text = "".join(rng.choices(parts, k=100))
    cuts = sorted(rng.choices(range(len(text) + 1), k=25))
    return [text[start:end].encode() for start, end in itertools.pairwise([0, *cuts, len(text)])]


def as_table(combining_classes):
    table = np.zeros(unicode.CODE_POINTS, np.uint8)
    for character, combining_class in combining_classes.items():
        table[ord(character)] = combining_class
    return table


def laid_out(row_screen, rows, found, prefixes):
    """Return each stretch with the id after it."""
    stretch_count = (np.maximum(found, 0) + 1).sum()
    layout = screen.StretchLayout(
        text=np.empty(len(rows.text) + stretch_count, np.uint8),
        offsets=np.zeros(stretch_count + 1, np.int64),
        ids_after=np.full(stretch_count, NO_ID_AFTER),
        **prefixes,
    )
    screen.lay_out_rows(row_screen, rows.text, rows.offsets, found, layout)
    stretches = TextRows(layout.text, layout.offsets).rows()
    return list(zip(stretches, layout.ids_after.tolist(), strict=True))


def laid_out_by_twin(screened_rows, prefixes):
    pairs = []
    for screened in screened_rows:
        if screened is None:
            pairs.append((b"", NO_ID_AFTER))
        else:
            stretches = naive.with_prefixes(screened.stretches, **prefixes)
            pairs += zip(stretches, [*screened.ids, NO_ID_AFTER], strict=True)
    return pairs


def test_the_table_has_the_prefixes_of_the_tokens_and_no_others(seed):
    rng = random.Random(seed)
    for _ in range(100):
        tokens = random_tokens(rng)
        table = screen.new_screen(tokens, b"", NO_FORM).prefixes
        assert np.flatnonzero(table).tolist() == naive.prefix_slots(tokens, len(table)), tokens


@pytest.mark.parametrize("classes", [{}, COMBINING_CLASSES], ids=["no form", "normal form"])
def test_rows_are_screened_and_laid_out(seed, classes):
    rng = random.Random(seed)
    class_table = as_table(classes) if classes else NO_FORM
    rows_by_count = collections.Counter()
    for _ in range(100):
        tokens = random_tokens(rng)
        dropped_bytes = rng.choice([b"", b"\0", b"\x01\xa3"])
        row_texts = random_rows(rng, tokens)
        expected = [naive.screen(row, tokens, dropped_bytes, classes) for row in row_texts]

        row_screen = screen.new_screen(tokens, dropped_bytes, class_table)
        rows = TextRows.joining(row_texts)
        found = np.empty(len(row_texts), np.int64)
        screen.screen_rows(row_screen, rows.text, rows.offsets, found)
        counts = [naive.NEEDS_PYTHON if row is None else len(row.ids) for row in expected]
        assert found.tolist() == counts, (tokens, row_texts)
        rows_by_count.update(counts)

        prefixes = {
            "prefixes_first": coin(rng),
            "prefixes_later": coin(rng),
            "prefixes_blanks": coin(rng),
        }
        assert laid_out(row_screen, rows, found, prefixes) == laid_out_by_twin(expected, prefixes)
    assert all(rows_by_count[count] > 50 for count in (naive.NEEDS_PYTHON, 0, 1, 2))


def random_id_lists(rng, count):
    sizes = rng.choices([0, 0, 1, 2, 40], k=count)
    return [rng.sample(range(2**32), size) for size in sizes]


def counts_and_ids(id_lists):
    counts = np.array([len(ids) for ids in id_lists], np.int64)
    return counts, np.fromiter(itertools.chain(*id_lists), np.uint32)


@pytest.mark.parametrize("is_in_place", [False, True])
def test_interleave(seed, is_in_place):
    rng = random.Random(seed)
    for _ in range(100):
        stretch_count = rng.randrange(8)
        id_lists = random_id_lists(rng, stretch_count)
        extra_id_lists = random_id_lists(rng, stretch_count)
        counts, ids = counts_and_ids(id_lists)
        extra_counts, extra_ids = counts_and_ids(extra_id_lists)
        out = np.zeros(len(ids) + len(extra_ids), np.uint32)
        if is_in_place:
            out[: len(ids)] = ids
            ids = out[: len(ids)]
        screen.interleave(counts, ids, extra_counts, extra_ids, out)
        assert out.tolist() == naive.interleave(id_lists, extra_id_lists)
