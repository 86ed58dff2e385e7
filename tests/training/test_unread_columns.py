"""`tokenize --labels` names each column of a dataset whose text is in no sequence."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokmill
from tests.files import write_jsonl
from tests.traffic import logs
from tests.training.models import write_model

QUESTION = {"role": "user", "content": "Name a river"}
REPLY = {"role": "assistant", "content": "The Nile"}
CHAT = {"messages": [QUESTION, REPLY]}
PAIR = {"question": "Name a river", "answer": "The Nile"}


@pytest.mark.parametrize(
    ("row", "names"),
    [
        (PAIR | {"schema": "CREATE TABLE rivers"}, ["schema"]),
        (PAIR | {"opa": "Nile", "opb": "Thames", "opc": ["Po"]}, ["opb", "opc"]),
        (PAIR | {"notes": {"why": [{"text": "It is long"}]}}, ["notes"]),
        (CHAT | {"context": "Egypt", "instruction": "Be brief"}, ["context", "instruction"]),
        (CHAT | {"body": "Dear reader"}, ["body"]),
        (CHAT | {"a.b": "Egypt"}, ["a.b"]),
        ({"messages": [REPLY], "prompt": "Name a river"}, ["prompt"]),
        ({"request": CHAT, "context": "Egypt"}, ["context"]),
    ],
)
def test_a_column_with_other_text_is_named(labelled, row, names):
    labelled([row, CHAT, row])
    assert labelled.summary["unread_columns"] == dict.fromkeys(names, 2)
    assert labelled.summary["notes"] == {}


@pytest.mark.parametrize(
    "row",
    [
        CHAT,
        CHAT | {"id": "a", "UUID": "b", "promptId": "c", "model": "d", "created_at": "today"},
        CHAT | {"score": 3, "rank": "4", "is_good": "True", "note": " ", "ids": [1, 2]},
        CHAT | {"prompt": "Name  a\nriver", "copy": [{"from": "human", "value": "Name a river"}]},
        CHAT | {"system": "Be brief", "train": "yes"},
        {"Instruction": "Name", "Input": "a river", "Output": "The Nile"},
        {"chosen": "\n\nHuman: Hi\n\nAssistant: Yes", "rejected": "\n\nHuman: Hi\n\nAssistant: Eh"},
        logs.litellm(1, failed=False) | {"note": "A log describes its calls"},
    ],
)
def test_other_columns_are_not_named(labelled, row):
    labelled([row])
    assert "unread_columns" not in labelled.summary


@pytest.mark.parametrize("option", ["keep", "group_by", "unique_by", "ignore_key", "where"])
def test_a_column_that_an_option_names_is_passed_over(labelled, option):
    value = "source = web" if option == "where" else "source"
    labelled([CHAT | {"source": "web", "topic": "water"}], **{option: [value]})
    assert labelled.summary["unread_columns"] == {"topic": 1}


def test_the_column_of_a_mix_is_passed_over(labelled, tmp_path):
    rows = [CHAT | {"source": "web", "topic": "water"}]
    labelled(rows, mix="source", share=["web=1"], out=tmp_path / "out")
    assert labelled.summary["unread_columns"] == {"topic": 1}


def test_parquet_columns_of_any_type(tmp_path):
    row = CHAT | {"vector": [0.5], "blob": b"\xff", "facts": {"place": ["Egypt"]}}
    table = pa.Table.from_pylist([row])
    table = table.append_column("source", pa.array(["web"]).dictionary_encode())
    pq.write_table(table, tmp_path / "in.parquet")
    model = write_model(tmp_path / "model")
    result = tokmill.tokenize(tmp_path / "in.parquet", tokenizer=model, labels="last")
    assert result.summary["unread_columns"] == {"facts": 1, "source": 1}


def test_the_answer_names_them_as_text_and_again_when_resumed(tokmill_cli, tmp_path):
    path = write_jsonl(tmp_path / "in.jsonl", [PAIR | {"<b>[red]\x1b": "Egypt"}])
    flags = ["-t", write_model(tmp_path / "model"), "--labels=last", "-o", tmp_path / "out"]
    for _ in range(2):
        printed = tokmill_cli("tokenize", path, *flags).stdout
        assert "Columns with text that is in no sequence: <b>[red]" in printed
        assert "\x1b" not in printed
    tokmill_cli("report", tmp_path / "out")
    assert "in no sequence: &lt;b&gt;[red]" in (tmp_path / "out/report.html").read_text("utf-8")
