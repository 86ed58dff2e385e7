import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokmill.inputs.python_text import parse_python

SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
VALUES = st.recursive(
    SCALARS | st.binary(), lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner)
)


@given(VALUES)
def test_it_reads_what_python_prints(value):
    assert repr(parse_python(repr(value))) == repr(value)


@given(st.lists(st.text(), max_size=30))
def test_it_keeps_the_texts_of_an_array_apart(texts):
    array = np.array(texts, dtype=object)
    assert parse_python(str(array)) == parse_python(repr(array)) == texts


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[('a', 'b'), ('c',)]", [["a", "b"], ["c"]]),
        ("[['a' 'b']\n ['c' 'd']]", [["a", "b"], ["c", "d"]]),
        (
            "[nan, <NA>, np.True_, np.int64(3), np.str_('a'), 1., -inf]",
            [None, None, True, 3, "a", 1.0, -np.inf],
        ),
        ("{'a': array([], shape=(0, 2), dtype='<U3'), 'b': None}", {"a": []}),
        ("[list(['a']) list([])]", [["a"], []]),
        (r"['\ud83d', '...']", ["\ufffd", "..."]),
    ],
)
def test_other_forms(text, value):
    assert parse_python(text) == value


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (str(np.arange(2000)), "NumPy puts ... for the middle"),
        ("[__import__('os').getcwd()]", "at character 2"),
        ("['a' + 'b']", "at character 6"),
        ("['it's']", "at character 6"),
        ("[{'a': 1}", "ends too soon"),
        ("[1] 2", "at character 5"),
        ("[" * 1_000_000, "nested too deeply"),
        ("[" + "9" * 100_000 + "]", "number that is too long"),
        ("['" + "\\'" * 500_000, "at character 2"),
        ("array([1], " + "(" * 500_000, "at character 10"),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_refused(text, words):
    with pytest.raises(ValueError, match=words):
        parse_python(text)
