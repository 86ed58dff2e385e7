"""The kernels that take many rows of logits, each of its own width, agree with their twins."""

import math
import random

import numpy as np
import pytest

from tests.logits.rows import TYPES, close_to, stored_as
from tests.naive import floors as naive_floors
from tests.naive import kld as naive_kld
from tests.naive import logits as naive
from tests.naive import top_lists as naive_top_lists
from tokmill.logits import floors, kernels, scoring

pytestmark = pytest.mark.parametrize("kind", TYPES)

WIDTHS = [1, 2, 3, 7, 31, 32, 33, 64, 1025]  # around the sizes of a vector and of a block
NOT_FINITE = [-math.inf, -math.inf, math.inf, math.nan]


def random_row(rng, width, lowest, highest):
    """Return multiples of a quarter, which often tie, and which every type holds exactly."""
    return [rng.randint(4 * lowest, 4 * highest) / 4 for _ in range(width)]


def logit_rows(rows, kind):
    values = stored_as(np.concatenate(rows), kind)
    return scoring.logit_rows(values, np.cumsum([0, *map(len, rows)]))


def nearly_sorted_rows(rng):
    """Return rows that fall or are flat, half of them with one logit changed, and empty rows."""
    rows = []
    for width in rng.choices([0, *WIDTHS], k=300):
        lowest = rng.choice([-20, 0, 3])
        row = random_row(rng, width, lowest, highest=lowest + rng.choice([0, 1, 30]))
        row.sort(reverse=True)
        if row and rng.random() < 0.5:
            index = rng.choice([0, -1, rng.randrange(width)])
            row[index] = rng.choice([*NOT_FINITE, row[index] + 0.25, row[index] - 0.25])
        rows.append(row)
    return rows


def test_find_falling(kind):
    rows = nearly_sorted_rows(random.Random(kind))
    is_falling = np.zeros(len(rows), np.uint8)
    kernels.find_falling(logit_rows(rows, kind), is_falling)
    assert is_falling.view(bool).tolist() == [naive_top_lists.is_falling(row) for row in rows]
    assert 0.2 < is_falling.mean() < 0.8


def test_find_lowest(kind):
    rng = random.Random(kind)
    rows = [rng.sample(row, len(row)) for row in nearly_sorted_rows(rng)]
    rows += [[0.0] * (width - 1) + [-1.0] for width in WIDTHS]  # only the last logit is lowest
    lowest = np.zeros(len(rows))
    counts = np.zeros(len(rows), np.int64)
    floors.find_lowest(logit_rows(rows, kind), lowest, counts)
    found = list(zip(lowest.tolist(), counts.tolist(), strict=True))
    assert found == [naive_floors.lowest_and_count(row) for row in rows]


@pytest.mark.parametrize("is_greedy", [False, True])
@pytest.mark.parametrize(("top_k", "temperature"), [(1, 1.0), (5, 0.7), (40, 30.0)])
def test_score_rows(kind, is_greedy, top_k, temperature):
    rng = random.Random(top_k)
    rows = [random_row(rng, width, -10, 10) for width in rng.sample(WIDTHS, len(WIDTHS))]
    chosen_ids = [rng.randrange(len(row)) for row in rows]
    selected = None if is_greedy else np.array(chosen_ids)
    scores = scoring.score(logit_rows(rows, kind), selected, top_k, scale=1 / temperature)

    for number, row in enumerate(rows):
        logprobs = naive.log_softmax(row, temperature)
        order = naive.best_first(row)
        selected_id = order[0] if is_greedy else chosen_ids[number]
        top = slice(scores.top_offsets[number], scores.top_offsets[number + 1])
        assert scores.status[number] == kernels.SCORED
        assert scores.selected_ids[number] == selected_id
        assert scores.rank[number] == order.index(selected_id) + 1
        assert scores.logprob[number] == close_to(logprobs[selected_id])
        assert scores.entropy[number] == close_to(naive.entropy(logprobs))
        assert scores.top_ids[top].tolist() == order[:top_k]
        assert scores.top_logprobs[top] == close_to([logprobs[id_] for id_ in order[:top_k]])


def floored_row(rng, width):
    """Return logprobs whose tail lies around the KL's cutoff, and at least one at the floor."""
    best = -rng.randint(1, 8) / 4
    floor = best - naive_kld.FLOOR_DEPTH
    tail = [max(floor, logprob) for logprob in random_row(rng, width - 2, -22, -6)]
    row = [best, floor, *tail]
    rng.shuffle(row)
    return row


@pytest.mark.parametrize("is_main_floored", [False, True])
def test_compare_rows_with_floors(kind, is_main_floored):
    rng = random.Random(kind)
    widths = [width for width in WIDTHS * 3 if width >= 2]
    main_rows = [floored_row(rng, width) for width in widths]
    other_rows = [floored_row(rng, width) for width in widths]
    main = logit_rows(main_rows, kind)
    other = logit_rows(other_rows, kind)
    main_scores = scoring.score(main, selected=None, top_k=0, scale=1.0)
    other_scores = scoring.score(other, selected=None, top_k=0, scale=1.0)
    if is_main_floored:
        floors.take_as_stored(main, main_scores)
    other_floors = floors.take_as_stored(other, other_scores)
    comparison, floored_mass = floors.compare(main, main_scores, other, other_scores, other_floors)

    for number, (main_row, log_q) in enumerate(zip(main_rows, other_rows, strict=True)):
        log_p = main_row if is_main_floored else naive.log_softmax(main_row)
        assert comparison.kl[number] == close_to(naive_kld.kl(log_p, log_q))
        assert comparison.accept_prob[number] == close_to(naive_floors.accept_prob(log_p, log_q))
        # This mass can be tiny, so only a relative tolerance would show a token too many.
        expected_mass = naive_floors.floored_mass(log_p, log_q, floor=min(log_q))
        assert floored_mass[number] == pytest.approx(expected_mass, rel=1e-4)
