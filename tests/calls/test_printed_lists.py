"""A set that pandas or datasets wrote as a CSV file is read as the set that it came from."""

import datasets
import pandas as pd
import pytest

import tokmill
from tests.files import write_jsonl
from tests.prompts.samples import TIDES, said

AWKWARD = 'It\'s "wet",\n\ttoo \\ [1 2] ... \u200b é 🌊'
QUESTION = said("user", AWKWARD)
REPLY = said("assistant", "It's the Nile.")
CALL = {"type": "function", "function": {"name": "tides", "arguments": '{"port": "Brest"}'}}
CALLING = said("assistant", "") | {"tool_calls": [CALL, CALL]}
SETS = {
    "messages": {"messages": [QUESTION, CALLING, said("tool", "high"), REPLY], "tools": [TIDES]},
    "sharegpt": {"conversations": [{"from": "human", "value": AWKWARD}]},
    "history": {"instruction": "Go.", "output": "['a', 'b']", "history": [["it's", AWKWARD]] * 2},
    "pair": {"chosen": [QUESTION, REPLY], "rejected": [QUESTION, said("assistant", "No.")]},
    "one reply": {"prompt": [QUESTION], "chosen": REPLY, "rejected": said("assistant", "No.")},
    "log": {
        "request": {"model": "gpt-4o", "messages": [QUESTION]},
        "response": {"choices": [{"message": REPLY}], "usage": {"prompt_tokens": 700}},
    },
}


def from_lists(rows, path):
    pd.DataFrame(rows).to_csv(path)


def from_parquet(rows, path):
    pd.DataFrame(rows).to_parquet(path.with_suffix(".parquet"))
    pd.read_parquet(path.with_suffix(".parquet")).to_csv(path, index=False)


def from_dataset(rows, path):
    datasets.Dataset.from_list(rows).to_csv(path)


def counts(path):
    rows = tokmill.chat(path, model="gpt-4o").rows.to_pydict()
    return rows["prompt_tokens"], rows["completion_tokens"]


@pytest.mark.parametrize("write", [from_lists, from_parquet, from_dataset])
@pytest.mark.parametrize("name", SETS)
def test_the_counts_are_those_of_the_set(tmp_path, name, write):
    rows = [SETS[name]] * 2
    write(rows, tmp_path / "a.csv")
    assert counts(tmp_path / "a.csv") == counts(write_jsonl(tmp_path / "a.jsonl", rows))


def test_a_row_that_is_full_of_semicolons_is_not_the_header(tmp_path):
    rows = [{"messages": [QUESTION, said("assistant", "a = 1; b = 2; c = 3; d = 4; e = 5")]}] * 3
    from_lists(rows, tmp_path / "a.csv")
    assert counts(tmp_path / "a.csv") == counts(write_jsonl(tmp_path / "a.jsonl", rows))


@pytest.mark.parametrize("column", ["messages", "prompt", "chosen"])
def test_a_list_that_numpy_cut_is_a_bad_row(tmp_path, column):
    from_parquet([{column: [QUESTION, REPLY] * 501}], tmp_path / "a.csv")
    with pytest.raises(tokmill.DataError, match="was cut short when it was written"):
        counts(tmp_path / "a.csv")


@pytest.mark.parametrize("text", ["['a' 'b']", "[1, 2, ...]", "[{'role': 'chef'}]", "{'a': 1"])
def test_text_that_looks_like_a_list_stays_text(tmp_path, text):
    from_lists([{"prompt": text, "completion": text}], tmp_path / "a.csv")
    row = {"messages": [said("user", text), said("assistant", text)]}
    assert counts(tmp_path / "a.csv") == counts(write_jsonl(tmp_path / "a.jsonl", [row]))
