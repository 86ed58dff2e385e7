"""The KL divergence and the acceptance of two models agree with their definitions."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from tests.logits.rows import WIDTHS, close_to, hard_rows
from tests.naive import logits as naive
from tokmill.logits import scoring


def rows_and_scores(row, scale):
    rows = scoring.logit_rows(np.asarray(row), np.array([0, len(row)]))
    return rows, scoring.score(rows, selected=None, top_k=0, scale=scale)


def compare(main, other, temperature=1.0):
    """Compare two single rows, and return `kl`, `top1_agree` and `accept_prob` as plain values."""
    scale = 1 / temperature
    arrays = scoring.compare(*rows_and_scores(main, scale), *rows_and_scores(other, scale), scale)
    return scoring.ModelComparison._make(array.item() for array in arrays)


@settings(max_examples=300)
@given(st.data(), WIDTHS, st.sampled_from([1.0, 0.6, 30.0]))
def test_equals_the_naive_twin(data, width, temperature):
    main = data.draw(hard_rows(st.just(width)))
    other = data.draw(hard_rows(st.just(width)))
    log_p = naive.log_softmax(main, temperature)
    log_q = naive.log_softmax(other, temperature)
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
    p = special.softmax(main.astype(np.float64))
    q = special.softmax(rounded.astype(np.float64))
    expected = special.rel_entr(p, q).sum()
    assert expected < 1e-5
    assert compare(main, rounded).kl == pytest.approx(expected, rel=1e-5)


def test_only_a_mask_in_the_other_model_makes_kl_infinite():
    even = [0.0, 0.0]
    certain = [0.0, -math.inf]
    assert compare(certain, even) == (close_to(math.log(2)), True, close_to(0.5))
    assert compare(even, certain) == (math.inf, True, close_to(0.5))
    assert compare(certain, certain[::-1]) == (math.inf, False, 0)
    assert compare([0.0, -1e9], certain) == (0, True, 1)
    assert compare([0.0, -690.0], certain).kl == math.inf


def test_expected_tokens_at_the_extremes():
    assert scoring.expected_tokens(accept_prob=0.0, draft_length=3) == 1
    assert scoring.expected_tokens(accept_prob=0.5, draft_length=3) == 1.875
    assert scoring.expected_tokens(accept_prob=1.0, draft_length=3) == 4
