"""`top_logprobs` agrees with its definition, for any type, layout and number of threads."""

import math
import os
import subprocess
import sys
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from tests.logits.rows import TYPES, close_to, hard_rows, stored_as
from tests.naive import logits as naive
from tokmill.logits.logprobs import top_logprobs

INF = math.inf


def normal(*shape, seed=0):
    return 4 * np.random.default_rng(seed).standard_normal(shape, np.float32)


def assert_same(left, right):
    for name, values in vars(left).items():
        np.testing.assert_array_equal(values, getattr(right, name), name, strict=True)


@settings(max_examples=400)
@given(
    hard_rows(),
    st.integers(0, 10**6),
    st.sampled_from([0, 1, 2, 3, 5, 20, 1500, 10**30]),
    st.sampled_from([1.0, 0.7, 0.01, 50.0]),
)
def test_equals_the_naive_twin(row, any_number, top_k, temperature):
    selected = any_number % len(row)
    result = top_logprobs(row, selected, top_k=top_k, temperature=temperature)
    logprobs = naive.log_softmax(row, temperature)
    order = naive.best_first(row)
    assert result.top_ids.tolist() == order[:top_k]
    assert result.rank == order.index(selected) + 1
    assert result.selected == close_to(logprobs[selected])
    assert result.top_logprobs.tolist() == close_to([logprobs[id_] for id_ in order[:top_k]])
    assert result.entropy == close_to(naive.entropy(logprobs))
    assert result.selected <= 0 <= result.entropy


@pytest.mark.parametrize("kind", TYPES)
def test_equals_scipy_on_a_real_vocabulary(kind):
    plateau = np.r_[0, np.full(128_255, -11.8)]  # half of the mass is in terms too small to add
    logits = stored_as([*normal(2, 128_256), np.sort(normal(128_256)), plateau], kind)
    selected = [0, 128_255, 64_000, 77]
    result = top_logprobs(logits, selected, top_k=20)

    exact = naive.as_float64(logits)
    expected = special.log_softmax(exact, axis=1)
    order = np.argsort(-exact, axis=1, kind="stable")
    ranks = np.argsort(order) + 1
    assert result.top_ids.tolist() == order[:, :20].tolist()
    assert result.top_logprobs == close_to(np.take_along_axis(expected, order[:, :20], 1))
    assert result.selected == close_to(expected[range(4), selected])
    assert result.rank.tolist() == ranks[range(4), selected].tolist()
    assert result.entropy == close_to(special.entr(np.exp(expected)).sum(axis=1))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_finite_16_bit_value_is_read_exactly(dtype):
    values = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    values = values[np.isfinite(values.astype(np.float32))]
    pairs = np.stack([values, np.zeros_like(values)], axis=1)
    assert_same(top_logprobs(pairs, top_k=2), top_logprobs(pairs.astype(np.float32), top_k=2))


def test_extreme_logits_stay_finite():
    lowest = np.finfo(np.float32).min
    highest = np.finfo(np.float32).max
    result = top_logprobs(np.array([lowest, highest, highest], np.float32), 0, top_k=2)
    assert result.selected == close_to(2.0 * float(lowest))
    assert result.top_logprobs == close_to([-math.log(2)] * 2)
    assert result.entropy == close_to(math.log(2))


def test_float64_is_not_rounded_to_float32():
    result = top_logprobs([1e12, 1e12 + 1, -1e300], top_k=3)
    assert result.top_ids.tolist() == [1, 0, 2]
    assert result.top_logprobs == close_to([-0.3132617, -1.3132617, -1e300])


def test_a_certain_token_has_exactly_no_surprise():
    result = top_logprobs([-INF, 5.0, -INF], 2, top_k=3)
    assert result.selected == -INF
    assert result.rank == 3
    assert result.entropy == 0
    assert result.top_logprobs.tolist() == [0, -INF, -INF]


def test_the_best_token_is_selected_by_default():
    result = top_logprobs([[1, 3, 3], [9, 0, 0]])
    assert result.selected_ids.tolist() == [1, 0]
    assert result.rank.tolist() == [1, 1]
    assert result.top_ids.shape == result.top_logprobs.shape == (2, 0)


@pytest.mark.parametrize("shape", [(), (1,), (3,), (2, 3)])
def test_results_have_the_shape_of_the_rows(shape):
    result = top_logprobs(normal(*shape, 9), np.zeros(shape, np.uint8), top_k=4)
    assert result.selected.shape == result.rank.shape == result.entropy.shape == shape
    assert result.top_ids.shape == result.top_logprobs.shape == (*shape, 4)


@pytest.mark.parametrize(
    ("empty", "selected"), [([], 0), ([], None), (np.zeros((0, 9)), []), (np.zeros((3, 0)), None)]
)
def test_empty_input_gives_nothing(empty, selected):
    result = top_logprobs(empty, selected, top_k=5)
    assert [len(values) for values in vars(result).values()] == [0] * 6


@pytest.mark.parametrize(
    "view",
    [
        lambda logits: logits[:, -1],
        lambda logits: logits[..., :50_257],
        lambda logits: logits[0, 0, ::-2],
        lambda logits: logits.transpose(1, 0, 2),
        lambda logits: logits.astype(">f4"),
        lambda logits: np.broadcast_to(logits[0, 0], (3, 60_000)),
        lambda logits: np.frombuffer(b"." + logits.tobytes(), np.float32, offset=1),
    ],
)
def test_any_layout_in_memory(view):
    logits = view(normal(3, 4, 60_000))
    plain_copy = logits.astype(np.float32, order="C")
    assert_same(top_logprobs(logits, top_k=3), top_logprobs(plain_copy, top_k=3))


def test_threads_change_nothing():
    logits = normal(100, 128_256)
    selected = np.arange(100)
    alone = top_logprobs(logits, selected, top_k=3, threads=1)
    together = top_logprobs(logits, selected, top_k=3, threads=3)
    assert_same(alone, together)
    assert alone.selected[99] == top_logprobs(logits[99], 99).selected


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("step", [1, 2])
def test_there_is_no_full_size_temporary(kind, step):
    logits = stored_as(np.zeros((128, 128_256)), kind)[::step]
    top_logprobs(logits[0])  # so that loading the kernel is not measured
    tracemalloc.start()
    top_logprobs(logits, top_k=20, threads=1)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < logits.nbytes / 10


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("bad_id", [0, 31, 1024, 2099])
@pytest.mark.parametrize("others", [1.0, -INF])
@pytest.mark.parametrize(("value", "cause"), [(math.nan, "NaN"), (-math.nan, "NaN"), (INF, ".inf")])
def test_nan_and_infinity_are_errors_wherever_they_are(kind, bad_id, others, value, cause):
    logits = np.zeros((3, 2100))
    logits[1] = others
    logits[1, bad_id] = value
    with pytest.raises(ValueError, match=f"row 1 of the logits has {cause}"):
        top_logprobs(stored_as(logits, kind))


def test_an_error_names_its_row_in_any_slice():
    logits = np.zeros((2, 40, 128_256), np.float32)
    logits[1, 7] = -INF
    with pytest.raises(ValueError, match="row 1, 7 of the logits has nothing but -inf"):
        top_logprobs(logits)


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"selected": [0, 3]}, ValueError, "row 1 .* ids from 0 to 2, and the selected id is 3"),
        ({"selected": [-1, 0]}, ValueError, "row 0 .* the selected id is -1"),
        ({"selected": [0, 2**70]}, ValueError, "out of range"),
        ({"selected": np.array([0, 2**63], np.uint64)}, ValueError, "out of range"),
        ({"selected": [0]}, ValueError, "an id for each row"),
        ({"selected": [0.5, 1]}, TypeError, "integer ids"),
        ({"top_k": -1}, ValueError, "top_k"),
        ({"top_k": 1.5}, TypeError, "integer"),
        ({"temperature": 0}, ValueError, "temperature"),
        ({"temperature": math.nan}, ValueError, "temperature"),
        ({"threads": 0}, ValueError, "threads"),
        ({"logits": 1.0}, ValueError, "a row or a matrix"),
        ({"logits": ["1"]}, TypeError, "real numbers"),
    ],
)
def test_bad_arguments(arguments, error, words):
    all_arguments = {"logits": normal(2, 3)} | arguments
    with pytest.raises(error, match=words):
        top_logprobs(**all_arguments)


# This runs in a process of its own, since bounds checks and the CPU are fixed at import.
_EVERY_PATH = """
import numpy as np
from tokmill import top_logprobs
from tokmill.logits import floors, scoring, top_lists
for kind in "f2", "f4", "f8", "u2":
    for widths in [1], [0, 33], [2049, 0, 5], [3072]:
        offsets = np.cumsum([0, *widths])
        rows = scoring.logit_rows(np.zeros(offsets[-1], kind), offsets)
        for top_k in 0, 2, 9999:
            scores = scoring.score(rows, np.array(widths) - 1, top_k, 1.0)
            assert scores.rank.tolist() == widths
            assert np.allclose(np.exp(scores.entropy), np.maximum(widths, 1))
            assert not scoring.compare(rows, scores, rows, scores, 1.0).kl.any()
            top_lists.find_top_lists(rows, scores, np.ones(len(widths), bool))
            levels = floors.take_as_stored(rows, scores)
            assert not floors.compare(rows, scores, rows, scores, levels)[0].kl.any()
            assert top_logprobs(np.zeros((2, widths[-1]), kind), top_k=top_k).rank.sum() == 2
"""


def test_kernels_stay_in_bounds_and_need_no_cpu_feature():
    settings = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    command = [sys.executable, "-c", _EVERY_PATH]
    ran = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
