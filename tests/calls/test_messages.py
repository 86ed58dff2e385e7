"""A row that cannot be read says what was expected, what was found and what to do."""

import pytest

import tokmill
from tests.calls.logs import ASKED


@pytest.mark.parametrize(
    ("row", "options", "words"),
    [
        ({"request": 5}, {}, "not an object or a list of messages but 5"),
        ({"request": {"text": "Hi"}}, {}, r"only the keys \['text'\]"),
        ({"messages": [{"role": "user", "said": "Hi"}]}, {}, "'said'.* rename it to content"),
        ({"instruction": "Add.", "input": "1, 2"}, {"column": "input"}, "leave --column out"),
        ({"usage": {"words": 5}}, {}, "its key 'words' is not known"),
        ({"model": "gpt-4o", "prompt_tokens": "many", "output_tokens": 5}, {}, "'many', not a"),
        (
            {"model": "gpt-4o", "prompt_tokens": None, "output_tokens": 5},
            {},
            "--map prompt_tokens=COLUMN",
        ),
        ({"spend": 5, "request_id": "Total"}, {}, "If it is a row of totals, remove it"),
        (
            {"prompt": [*ASKED, {"role": "assistant", "content": "The"}], "completion": " Nile"},
            {},
            "Join the two",
        ),
    ],
)
def test_a_bad_row(bill, row, options, words):
    with pytest.raises(tokmill.DataError, match=words):
        bill([row], model="gpt-4o", **options)


def test_the_advice_for_text_pairs_works(bill):
    rows = [{"asked": "Name a river.", "response": "Nile"}]
    with pytest.raises(tokmill.UsageError, match="--map prompt=COLUMN --map completion=response"):
        bill(rows, model="gpt-4o")
    billed = bill(rows, model="gpt-4o", map=["prompt=asked", "completion=response"])
    assert billed.shapes == ["prompt-completion"]
