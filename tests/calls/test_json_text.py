"""The one JSON parser reads what real logs have, and gives only text that can be encoded."""

import math

import pytest

from tokmill.calls.json_values import parsed
from tokmill.inputs.json_text import parse_json


@pytest.fixture(params=[str, str.encode, lambda text: memoryview(text.encode())])
def parse(request):
    return lambda text: parse_json(request.param(text))


def test_numbers_that_json_lacks_are_read(parse):
    nan, lowest, highest = parse("[NaN, -Infinity, Infinity]")
    assert math.isnan(nan)
    assert (lowest, highest) == (-math.inf, math.inf)


def test_half_a_surrogate_pair_is_replaced_and_a_whole_one_is_kept(parse):
    assert parse(r'{"\uDC00": "\ud83d \ud83d\ude00 é"}') == {"\ufffd": "\ufffd 😀 é"}
    assert parse(r'["\uD83D"]') == ["\ufffd"]
    assert parse(r'["\\ud83d", Infinity]') == [r"\ud83d", math.inf]


def test_half_a_pair_that_is_not_escaped_is_replaced():
    assert parse_json('["\ud83d"]') == ["\ufffd"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"a": ', r"is not valid JSON \(Expecting value: character 7\)"),
        (b'"caf\xe9"', r"is not valid UTF-8 \(at byte 5\)"),
        ("[" * 100_000, "is nested too deeply"),
        ("9" * 5000, "is not valid JSON"),
    ],
    ids=["torn", "latin-1", "deep", "digits"],
)
def test_a_fault_is_named(text, words):
    with pytest.raises(ValueError, match=f"^{words}"):
        parse_json(text)
    with pytest.raises(ValueError, match=f"^the cell {words}"):
        parsed(text, "the cell")
