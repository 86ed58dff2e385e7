import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from tests.logits.rows import WIDTHS, close_to, hard_rows
from tests.naive import logits as naive
from tokmill.logits import scoring


def compare(main, other, temperature=1.0):
    scored = []
    for row in map(np.asarray, (main, other)):
        rows = scoring.logit_rows(row, np.array([0, len(row)]))
        scored += rows, scoring.score(rows, None, 0, 1 / temperature)
    return tuple(values.item() for values in scoring.compare(*scored, 1 / temperature))


@settings(max_examples=300)
@given(st.data(), WIDTHS, st.sampled_from([1.0, 0.6, 30.0]))
def test_equals_the_naive_twin(data, width, temperature):
    main, other = (data.draw(hard_rows(st.just(width))) for _ in range(2))
    log_p, log_q = (naive.log_softmax(row, temperature) for row in (main, other))
    kl, agree, accept_prob = compare(main, other, temperature)
    assert kl == close_to(naive.kl(log_p, log_q))
    assert accept_prob == close_to(naive.accept_prob(log_p, log_q))
    assert agree == (naive.best_first(main)[0] == naive.best_first(other)[0])


@given(hard_rows())
def test_a_model_equals_itself_exactly(row):
    assert compare(row, row) == (0, True, 1)


def test_the_small_divergence_of_a_rounded_copy_keeps_its_digits():
    main = 3 * np.random.default_rng(0).standard_normal(128_256, np.float32)
    rounded = main.astype(np.float16)
    p, q = (special.softmax(row.astype(np.float64)) for row in (main, rounded))
    expected = special.rel_entr(p, q).sum()
    assert expected < 1e-5
    assert compare(main, rounded)[0] == pytest.approx(expected, rel=1e-5)


def test_only_a_mask_in_the_other_model_makes_kl_infinite():
    even, certain = [0.0, 0.0], [0.0, -math.inf]
    assert compare(certain, even) == (close_to(math.log(2)), True, close_to(0.5))
    assert compare(even, certain) == (math.inf, True, close_to(0.5))
    assert compare(certain, certain[::-1]) == (math.inf, False, 0)
    assert compare([0.0, -1e9], certain) == (0, True, 1)
    assert compare([0.0, -690.0], certain)[0] == math.inf


def test_expected_tokens_at_the_extremes():
    assert [scoring.expected_tokens(rate, 3) for rate in (0.0, 0.5, 1.0)] == [1, 1.875, 4]
