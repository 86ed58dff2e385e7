"""Rows in a provider's or a tool's own form keep their texts and their masks."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokmill
from tests.files import write_jsonl
from tests.training.models import write_model

TEMPLATE = (
    "{% for tool in tools or [] %}{{ tool | tojson }}{% endfor %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.reasoning_content %}({{ m.reasoning_content }}){% endif %}{{ m.content or '' }}"
    "{% for call in m.tool_calls or [] %}{{ call.function | tojson }}{% endfor %}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
QUESTION = {"role": "user", "content": "Name a river"}
REPLY = {"role": "assistant", "content": "Nile"}
CHAT = {"messages": [QUESTION, REPLY]}
LEARNT = ["Nile<|im_end|>"]
CALL_ITEM = {"type": "function_call", "call_id": "1", "name": "look", "arguments": '{"at": "map"}'}
RESULT_ITEM = {"type": "function_call_output", "call_id": "1", "output": "Egypt"}
CALL = {"id": "1", "type": "function", "function": {"name": "look", "arguments": {"at": "map"}}}


def turn(role, text, **others):
    return {"role": role, "parts": [{"text": text}], **others}


CONTENTS = [turn("user", "Name a river"), turn("model", "Nile")]


@pytest.mark.parametrize("options", [{}, {"column": "contents"}])
@pytest.mark.parametrize("spell", [lambda value: value, json.dumps], ids=["objects", "text"])
@pytest.mark.parametrize("name", ["systemInstruction", "system_instruction"])
def test_gemini_tuning_rows(labelled, name, spell, options):
    tools = [{"functionDeclarations": [{"name": "look", "description": "Looks it up"}]}]
    fields = {name: turn("system", "Be brief"), "contents": CONTENTS, "tools": tools}
    [row] = labelled([{key: spell(value) for key, value in fields.items()}], TEMPLATE, **options)
    assert row["text"].count("Be brief") == row["text"].count("Looks it up") == 1
    assert row["learnt"] == LEARNT
    assert "unread_columns" not in labelled.summary


def test_nested_contents_keep_their_system_prompt(labelled):
    request = {"systemInstruction": {"parts": [{"text": "Be brief"}]}, "contents": CONTENTS}
    [row] = labelled([{"data": request}], column="data.contents")
    assert "system\nBe brief" in row["text"]


def test_contents_alone_in_parquet(tmp_path):
    pq.write_table(pa.Table.from_pylist([{"contents": CONTENTS}]), tmp_path / "in.parquet")
    model = write_model(tmp_path / "model")
    result = tokmill.tokenize(tmp_path / "in.parquet", tokenizer=model, labels="last")
    [ids] = result.rows["input_ids"].to_pylist()
    assert "assistant\nNile" in tokmill.load_encoding(model).decode(ids)


def test_plain_text_in_contents_is_no_conversation(labelled):
    with pytest.raises(tokmill.UsageError, match="--column"):
        labelled([{"id": "a", "contents": "The Nile is long"}])


@pytest.mark.parametrize("options", [{}, {"column": "input"}])
def test_openai_preference_rows(labelled, options):
    earlier = [QUESTION, {"role": "assistant", "content": "Po"}, QUESTION]
    tools = [{"type": "function", "function": {"name": "look", "description": "Looks it up"}}]
    pair = {
        "input": {"messages": earlier, "tools": tools, "parallel_tool_calls": True},
        "preferred_output": [REPLY],
        "non_preferred_output": [{"role": "assistant", "content": "Alps"}],
    }
    rows = labelled([pair], TEMPLATE, **options)
    assert [row["learnt"] for row in rows] == [LEARNT, ["Alps<|im_end|>"]]
    assert [row["rejected_reply"] for row in rows] == [False, True]
    assert all("Looks it up" in row["text"] for row in rows)
    assert "unread_columns" not in labelled.summary


def test_bedrock_tuning_rows(labelled):
    messages = [
        message | {"content": [{"text": message["content"]}]} for message in CHAT["messages"]
    ]
    fields = {"schemaVersion": "bedrock-conversation-2024", "system": [{"text": "Be brief"}]}
    [row] = labelled([fields | {"messages": messages}])
    assert "system\nBe brief" in row["text"]
    assert row["learnt"] == LEARNT
    assert "unread_columns" not in labelled.summary


@pytest.mark.parametrize(
    "body",
    [
        {"contents": [CONTENTS[0], turn("model", "Alps", weight=0), *CONTENTS]},
        {"input": [QUESTION, CALL_ITEM | {"weight": 0}, RESULT_ITEM, REPLY]},
    ],
)
def test_a_mask_on_a_turn_or_an_item_holds(labelled, body):
    [row] = labelled([{"request": body}], TEMPLATE)
    assert row["learnt"] == LEARNT


@pytest.mark.parametrize(
    "body",
    [
        {"contents": [turn("user", "Name a river", note="In Egypt"), CONTENTS[1]]},
        {"input": [QUESTION, CALL_ITEM | {"note": "In Africa"}, RESULT_ITEM, REPLY]},
        {"input": [QUESTION, CALL_ITEM, RESULT_ITEM | {"note": "In Africa"}, REPLY]},
    ],
)
def test_text_under_another_key_of_a_turn_or_an_item_is_refused(labelled, body):
    with pytest.raises(tokmill.DataError, match="the key 'note'"):
        labelled([{"request": body}], TEMPLATE)


@pytest.mark.parametrize(
    ("row", "options", "learnt"),
    [
        ({"request": CHAT | {"label": False}}, {}, []),
        ({"request": CHAT | {"label": False}, "label": True}, {}, []),
        ({"request": CHAT | {"label": False}}, {"ignore_key": ["label"]}, LEARNT),
        ({"request": {"contents": CONTENTS, "train": False}}, {}, []),
        ({"data": CHAT | {"weight": 0}}, {"column": "data"}, []),
        ({"data": CHAT | {"weight": 1}, "weight": 0}, {"column": "data.messages"}, []),
        ({"request": CHAT | {"ignore_eos": True, "skip_special_tokens": False}}, {}, LEARNT),
        (CHAT | {"metadata": {"train": False}}, {}, []),
        (CHAT | {"meta": '{"label": false}'}, {}, []),
        ({"request": CHAT | {"metadata": {"train": False}}}, {}, []),
        (CHAT | {"metadata": {"train": False}}, {"ignore_key": ["metadata"]}, LEARNT),
        (CHAT | {"metadata": {"label": 0, "weight": "heavy", "skip": True}}, {}, LEARNT),
    ],
)
def test_masks_inside_the_objects_of_a_row(labelled, row, options, learnt):
    assert labelled([row], **options)[0]["learnt"] == learnt


def test_the_warning_for_rows_with_no_label_names_masks(labelled, caplog):
    labelled([CHAT | {"label": False}])
    assert "a mask such as weight 0 or label false" in caplog.text
    assert "--ignore-key" in caplog.text


def test_a_null_question_is_not_called_a_failure(tokmill_cli, tmp_path):
    rows = [{"question": "Name a river", "answer": "Nile"}, {"question": None, "answer": "Po"}]
    path = write_jsonl(tmp_path / "in.jsonl", rows)
    flags = ["-t", write_model(tmp_path / "model"), "--labels=last", "-o", tmp_path / "out"]
    printed = tokmill_cli("tokenize", path, *flags).stdout
    assert "1 row with nothing to learn from (a null question or reply" in printed


def observation(messages):
    fields = {"id": "a", "traceId": "t", "type": "GENERATION", "model": "gpt-4o"}
    fields["usageDetails"] = {"input": 9, "output": 2}
    return fields | {"startTime": "2025-01-01T00:00:00Z", "input": messages, "output": REPLY}


TEXT_PART = {"type": "text", "text": "Nile"}
RESULT = {"role": "tool", "content": "Egypt"}
CALL_PART = {"type": "tool_call", "id": "1", **CALL["function"]}
DOTNET_THOUGHT = {"type": "Microsoft.Extensions.AI.TextReasoningContent", "content": {"text": ""}}


@pytest.mark.parametrize(
    "steps",
    [
        [CALL_ITEM, RESULT_ITEM],
        [{"role": "assistant", "tool_calls": [CALL]}, RESULT | {"role": "look"}],
        [{"role": "tool", "content": [CALL]}, RESULT],
        [{"role": "assistant", "parts": [CALL_PART, DOTNET_THOUGHT]}, RESULT],
        [{"role": "assistant", "tool_calls": [CALL]}, RESULT | {"event.name": "gen_ai.tool"}],
    ],
    ids=["openai-agents", "langgraph-js", "koog", "dotnet", "pydantic-ai"],
)
def test_each_framework_in_langfuse_gives_the_same_sequence(labelled, steps):
    usual = [QUESTION, {"role": "assistant", "tool_calls": [CALL]}, RESULT, REPLY]
    [expected] = labelled([usual], TEMPLATE, labels="last")
    [row] = labelled([observation([QUESTION, *steps])], TEMPLATE, labels="last")
    assert (row["text"], row["learnt"]) == (expected["text"], LEARNT)


def test_a_file_given_by_its_address_is_media(labelled):
    parts = ["Name it", {"type": "uri", "uri": "https://example.com/a.png", "modality": "image"}]
    labelled([observation([{"role": "user", "parts": parts}])], labels="last")
    assert labelled.summary["notes"] == {"media_left_out": 1}


def test_the_result_of_a_tool_that_the_server_ran_does_not_vanish(labelled):
    result = {"type": "tool_call_response", "id": "1", "result": "Egypt", "builtin": True}
    output = {"role": "assistant", "parts": [CALL_PART | {"builtin": True}, result, TEXT_PART]}
    with pytest.raises(tokmill.DataError, match="server_tool_call"):
        labelled([observation([QUESTION]) | {"output": output}], TEMPLATE, labels="last")


def test_a_total_beside_a_call_is_passed_over(labelled):
    total = observation(None) | {"id": "b", "type": "AGENT"}
    trace = {"id": "t", "timestamp": "2025-01-01T00:00:00Z"}
    rows = labelled([trace | {"observations": [total, observation([QUESTION])]}], labels="last")
    assert [row["learnt"] for row in rows] == [LEARNT]


def test_a_row_of_llm_is_one_exchange(labelled):
    logged = {"datetime_utc": "2025-01-01T00:00:00", "model": "gpt-4o", "prompt": "Name a river"}
    call = {"name": "look", "arguments": {"at": "map"}, "tool_call_id": "1"}
    result = {"name": "look", "output": "Egypt", "tool_call_id": "1"}
    fields = {"system": "Be brief", "tool_calls": [call], "tool_results": [result]}
    [row] = labelled([logged | fields | {"response": "Nile"}], TEMPLATE, labels="last")
    positions = [row["text"].index(text) for text in ("Be brief", "river", "map", "Egypt", "Nile")]
    assert positions == sorted(positions)
    assert row["learnt"] == LEARNT

    with pytest.raises(tokmill.DataError, match="fragments"):
        labelled([logged | {"response": "Nile", "prompt_fragments": ["9f2c"]}])
