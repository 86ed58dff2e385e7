import msgspec
import numpy as np
import pytest

from tokmill.serving import metrics


def sums_of(tokens, steps, drafts=0, drafted=0, accepted=0):
    counts = np.stack(np.broadcast_arrays(tokens, steps, drafts, drafted, accepted))
    return {name: terms.sum().item() for name, terms in metrics.terms(counts).items()}


def interval_of(tokens, steps):
    sums = sums_of(tokens, steps)
    figures = metrics.figures(
        "ceiling:k=3", sums, drafts_by_length={}, steps_by_size={}, time=0, extrapolated=False
    )
    return figures.tokens_per_step_interval


def test_figures_of_a_worked_example():
    """Two steps are plain. Four draft three tokens each, of which 0, 0, 1 and 3 are accepted."""
    sums = sums_of(tokens=[10], steps=6, drafts=4, drafted=12, accepted=4)
    figures = metrics.figures(
        "ceiling:k=3",
        sums,
        drafts_by_length={0: 2, 1: 1, 3: 1},
        steps_by_size={4: 4, 1: 2},
        time=12,
        extrapolated=False,
    )
    assert msgspec.to_builtins(figures) == {
        "drafter": "ceiling:k=3",
        "tokens": 10,
        "steps": 6,
        "drafts": 4,
        "drafted": 12,
        "accepted": 4,
        "tokens_per_step": 10 / 6,
        "tokens_per_step_interval": None,
        "estimated_speedup": 10 / 12,
        "break_even_verify_cost": 4 / 12,
        "draft_share": 4 / 6,
        "wasted": 8,
        "accepted_lengths": [2, 1, 0, 1],
        "acceptance_rate": 4 / 12,
        "mean_acceptance_length": 2,
        "acceptance_by_position": [0.5, 0.25, 0.25],
        "steps_by_size": {"1": 2, "4": 4},
        "extrapolated": False,
        "rank": None,
        "old": False,
    }


def test_with_equal_steps_the_interval_is_students_for_a_mean():
    """The ratios 2, 3, 4 and 7 have the mean 4 and the variance 14 / 3. An empty reply has none."""
    interval = interval_of(tokens=[20, 30, 40, 70, 0], steps=[10, 10, 10, 10, 0])
    margin = 3.182 * (14 / 3 / 4) ** 0.5
    assert interval == pytest.approx([1, 4 + margin], abs=0.01)


def test_the_interval_covers_the_true_ratio_as_often_as_it_says():
    rng = np.random.default_rng(0)
    true_ratio = 2
    covered = 0
    for _ in range(1000):
        steps = rng.integers(20, 200, 60)
        tokens = steps + rng.binomial(2 * steps, rng.random(60))
        low, high = interval_of(tokens, steps)
        if low <= true_ratio <= high:
            covered += 1
    assert 930 <= covered <= 970


@pytest.mark.parametrize(("degrees", "tabled"), [(1, 12.706), (2, 4.303), (5, 2.571), (999, 1.962)])
def test_students_quantile(degrees, tabled):
    assert metrics.student_quantile(degrees) == pytest.approx(tabled, rel=0.01)
