import doctest

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.naive import drafters as naive
from tokmill.serving import predictor
from tokmill.serving.predictor import InputLookupPredictor


@pytest.mark.parametrize(
    ("options", "source", "pushes", "drafts"),
    [
        ({}, [9, 2, 7, 7, 1, 2, 3, 4, 5], [[1, 2]], [[7, 7, 1]]),
        ({"max": 4}, [9, 2, 7, 7, 1, 2, 3, 4, 5], [[1, 2]], [[3, 4, 5]]),
        ({}, [1, 2, 3, 4, 2, 6, 7, 8], [[4], [2]], [[2, 6, 7], [6, 7, 8]]),
        ({}, [1, 2, 3, 4, 2, 6, 7, 8], [[4, 2]], [[3, 4, 2]]),
        ({"max": 4}, [2, 8, 9, 1, 2], [[1, 2]], [[]]),
        ({"min_draft": 2}, [1, 2, 3, 4], [[1], [2, 3]], [[2, 3, 4], [4]]),
    ],
)
def test_drafts_that_node_llama_cpp_gave(options, source, pushes, drafts):
    subject = InputLookupPredictor(**options)
    subject.set_input(source)
    for tokens, draft in zip(pushes, drafts, strict=True):
        subject.push_tokens(tokens)
        assert subject.predict() == draft
        assert subject.predict() == draft  # Asking again changes nothing.


_small = st.integers(1, 4)
_tokens = st.integers(0, 2)


@given(
    st.fixed_dictionaries(
        {"min": _small, "max": st.integers(0, 6), "min_draft": _small, "k": _small}
    ),
    st.lists(_tokens, max_size=30),
    st.lists(st.lists(_tokens, max_size=3), min_size=10),
)
def test_it_equals_the_twin(options, source, pushes):
    subject = InputLookupPredictor(**options)
    twin = naive.InputLookup(scope="prompt", **options)
    subject.set_input(np.array(source, np.uint16))
    twin.start(source, [])
    history = []
    for tokens in pushes:
        history += tokens
        subject.push_tokens(iter(tokens))
        for token in tokens:
            twin.emitted(token)
        assert subject.predict() == twin.draft(history)


def test_reset_keeps_the_input_and_a_new_input_keeps_the_history():
    subject = InputLookupPredictor()
    subject.set_input([1, 2, 3, 4, 2, 6])
    subject.reset([4])
    assert subject.predict() == [2, 6]
    subject.reset([2])
    assert subject.predict() == [3, 4, 2]
    subject.set_input([5, 2, 9])
    assert subject.predict() == [9]
    subject.reset()
    assert subject.predict() == []


@pytest.mark.parametrize("tokens", [[-1], [2**31], [2**70], [1.0], [True], "ab", [[1]], [None]])
def test_what_is_not_ids_is_refused(tokens):
    with pytest.raises(ValueError, match="not a token id"):
        InputLookupPredictor().push_tokens(tokens)


def test_options_are_checked():
    with pytest.raises(ValueError, match="k must be a whole number from 1"):
        InputLookupPredictor(k=0)


def test_the_example_in_its_docstring():
    results = doctest.testmod(predictor)
    assert results.attempted == 4
    assert results.failed == 0
