"""`chat` counts a training set's columns as the conversation that they stand for."""

import pytest

import tokmill
from tests.files import write_jsonl
from tests.prompts.samples import TIDES, said

ASKED = "Name a river."
GOOD = "The Nile, which is long."
BAD = "Paris."
QUESTION = said("user", ASKED)
CHOSEN = said("assistant", GOOD)
REJECTED = said("assistant", BAD)


@pytest.fixture
def counts(tmp_path):
    """Return a function that gives the prompt's and the completion's tokens of each call."""

    def run(*rows, **options):
        path = write_jsonl(tmp_path / "a.jsonl", rows)
        made = tokmill.chat(path, model="gpt-4o", **options).rows.to_pylist()
        return [(row["prompt_tokens"], row["completion_tokens"]) for row in made]

    return run


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": [QUESTION], "chosen": [CHOSEN], "rejected": [REJECTED]},
        {"prompt": ASKED, "chosen": GOOD, "rejected": BAD},
        {"question": ASKED, "system": "", "chosen": GOOD, "rejected": BAD},
        {"instruction": ASKED, "input": "", "chosen": GOOD, "rejected": BAD},
        {"chosen": [QUESTION, CHOSEN], "rejected": [QUESTION, REJECTED]},
        {"prompt": ASKED, "chosen": [QUESTION, CHOSEN], "rejected": [QUESTION, REJECTED]},
        {
            "conversations": [{"from": "human", "value": ASKED}],
            "chosen": {"from": "gpt", "value": GOOD},
            "rejected": {"from": "gpt", "value": BAD},
        },
        {
            "chosen": f"\n\nHuman: {ASKED}\n\nAssistant: {GOOD}",
            "rejected": f"\n\nHuman: {ASKED}\n\nAssistant: {BAD}",
        },
        {"prompt": f"\n\nHuman: {ASKED}\n\nAssistant:", "chosen": GOOD, "rejected": BAD},
    ],
)
def test_the_prompt_counts_with_each_reply(counts, row):
    assert counts(row) == [(11, 7), (11, 2)]
    assert counts(row, column="chosen") == [(11, 7)]
    assert counts(row, column="rejected") == [(11, 2)]


def test_whole_messages_come_before_the_columns_beside_them(counts):
    others = {
        "prompt": "other",
        "instruction": "other",
        "chosen": [QUESTION, REJECTED],
        "rejected": [QUESTION],
    }
    assert counts({"messages": [QUESTION, CHOSEN]} | others) == [(11, 7)]
    assert counts({"prompt": [QUESTION], "completion": [CHOSEN]}, column="prompt") == [(11, 0)]


def test_what_stands_beside_a_pair_is_read(counts, tmp_path):
    beside = {"system": "Be brief.", "tools": [TIDES]}
    pair = {"prompt": ASKED, "completion": GOOD}
    whole = {"messages": [QUESTION, CHOSEN]}
    assert counts(pair | beside) == counts(whole | beside) != counts(whole)
    logged = pair | {"model": "gpt-4o", "spent": {"prompt_tokens": 1000, "completion_tokens": 0}}
    billed = tokmill.chat(write_jsonl(tmp_path / "b.jsonl", [logged]), usage_column="spent")
    assert float(billed.summary["totals"]["cost_usd"]) == 0.0025


def test_an_answer_that_looks_like_something_else_is_text(counts):
    for answer in (42, "[1, 2]", '{"from": "Paris", "to": "Rome"}', '{"role": "Engineer"}'):
        as_text = counts({"messages": [QUESTION, said("assistant", str(answer))]})
        assert counts({"instruction": ASKED, "output": answer}) == as_text


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"chosen": GOOD, "rejected": BAD}, "chosen is a reply with no prompt"),
        ({"instruction": ASKED, "output": {"a": 1}}, "output is neither text nor messages"),
        ({"instruction": ASKED, "output": GOOD, "history": [ASKED]}, "history is not a list of"),
        ({"prompt": [QUESTION, CHOSEN], "completion": " More."}, "ends with the assistant's turn"),
    ],
)
def test_bad_rows(counts, row, words):
    with pytest.raises(tokmill.DataError, match=words):
        counts(row)


@pytest.mark.parametrize(
    ("prompt", "completion"),
    [("question", "answer"), ("instruction", "response"), ("input", "output"), ("prompt", "a")],
)
def test_mapped_columns_are_a_prompt_and_its_completion(counts, prompt, completion):
    row = {prompt: ASKED, completion: GOOD, "model": "gpt-4o", "messages": [QUESTION, REJECTED]}
    assert counts(row, map={"prompt": prompt, "completion": completion}) == [(11, 7)]


def test_either_column_may_be_mapped_alone(counts):
    assert counts({"q": {"text": ASKED}, "completion": GOOD}, map="prompt=q.text") == [(11, 7)]
    assert counts({"prompt": [QUESTION], "answer": [CHOSEN]}, map="completion=answer") == [(11, 7)]


def test_other_fields_may_be_mapped_beside_a_pair(bill):
    row = {"q": ASKED, "a": GOOD, "engine": "gpt-4o", "sent": 1000, "completion_tokens": 0}
    paths = {"prompt": "q", "completion": "a", "model": "engine", "prompt_tokens": "sent"}
    billed = bill([row], map=paths)
    assert (billed.costs, billed.shapes) == ([0.0025], ["prompt-completion"])


def test_a_mapped_pair_is_checked(counts):
    with pytest.raises(tokmill.DataError, match="the prompt has no messages"):
        counts({"q": [], "completion": GOOD}, map="prompt=q")
    with pytest.raises(tokmill.UsageError, match="Leave --shape out"):
        counts({"q": ASKED}, map="prompt=q", shape="alpaca")
