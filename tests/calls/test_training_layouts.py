"""Every layout of a training set gives the messages that it stands for, or names what is lost."""

import json

import pytest

import tokmill
from tests.files import write_jsonl
from tests.prompts.samples import said
from tests.training.models import CHATML, write_model
from tokmill.calls.reader import CallReader

ASKED = "Name a river."
GOOD = "The Nile, which is long."
BAD = "Paris, I think."
BRIEF = "Be brief."
THOUGHT = "Rivers are wet."
QUESTION = said("user", ASKED)
REPLY = said("assistant", GOOD)
SYSTEM = said("system", BRIEF)
EARLIER = [said("user", "Hello there."), said("assistant", "Good day.")]
IN_PROMPT = [EARLIER[0], EARLIER[1] | {"weight": 0}]
HISTORY = [["Hello there.", "Good day."]]
DEPTH = {"type": "function", "function": {"name": "depth", "parameters": {"type": "object"}}}
CALL_TEXT = '{"name": "depth", "arguments": {"lake": "Baikal"}}'
CALL = {"type": "function", "function": json.loads(CALL_TEXT)}
CALLING = {"role": "assistant", "tool_calls": [CALL]}


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Return a function that gives the calls which `chat` finds in a row."""
    calls = []
    calls_of = CallReader.calls_of

    def noting(*arguments):
        calls[:] = calls_of(*arguments)
        return calls

    monkeypatch.setattr(CallReader, "calls_of", noting)

    def run(row, **options):
        tokmill.chat(write_jsonl(tmp_path / "a.jsonl", [row]), model="gpt-4o", **options)
        return list(calls)

    return run


@pytest.fixture
def conversation(read):
    def run(row, **options):
        (call,) = read(row, **options)
        assert call.unread is None
        return call.conversation()

    return run


@pytest.mark.parametrize(("role_key", "text_key"), [("role", "content"), ("from", "value")])
@pytest.mark.parametrize("result", ["observation", "tool_response", "ipython", "function_response"])
@pytest.mark.parametrize("call", ["tool_call", "function_call"])
def test_roles_have_the_same_names_under_both_keys(conversation, role_key, text_key, call, result):
    turns = [("Human", ASKED), (call, CALL_TEXT), (result, "1642"), ("bot", GOOD)]
    messages = [{role_key: role, text_key: text} for role, text in turns]
    expected = [QUESTION, CALLING, said("tool", "1642"), REPLY]
    assert conversation({"messages": messages}).messages == expected


@pytest.mark.parametrize(
    ("value", "fields"),
    [
        (json.loads(CALL_TEXT), {}),
        (str(json.loads(CALL_TEXT)), {}),
        (CALL_TEXT.replace("arguments", "parameters"), {}),
        (f"[{CALL_TEXT}, {CALL_TEXT}]", {"tool_calls": [CALL, CALL]}),
        (f"<think>\n{THOUGHT}\n</think>\n\n{CALL_TEXT}", {"reasoning_content": THOUGHT}),
        (f"Wait.\n<tool_call>\n{CALL_TEXT}\n</tool_call>", {"content": "Wait."}),
        (
            CALL_TEXT[:-1] + ', "id": "a", "note": "b"}',
            {"tool_calls": [CALL | {"id": "a", "note": "b"}]},
        ),
    ],
)
def test_the_forms_of_a_call(conversation, value, fields):
    row = {"conversations": [QUESTION, {"from": "function_call", "value": value}]}
    assert conversation(row).messages == [QUESTION, CALLING | fields]


@pytest.mark.parametrize("earlier", [[], EARLIER * 5], ids=["short", "long"])
def test_calls_join_the_turn_before_them_and_keep_their_masks(conversation, earlier):
    call = said("tool_call", CALL_TEXT)
    result = said("tool_response", {"metres": 1642})
    turn = [REPLY | {"loss_scale": 2}, call | {"loss": False}, call]
    joined = {
        "role": "assistant",
        "content": [{"type": "text", "text": GOOD, "loss_scale": 2}],
        "tool_calls": [CALL | {"loss": False}] * 2,
    }
    messages = conversation({"messages": [*earlier, QUESTION, *turn, result]}).messages
    assert messages == [*earlier, QUESTION, joined, said("tool", '{"metres": 1642}')]


def test_a_mask_of_the_whole_turn_stays_on_it(conversation):
    turn = [REPLY | {"loss": False}, said("tool_call", CALL_TEXT) | {"loss": False}]
    messages = conversation({"messages": [QUESTION, *turn]}).messages
    assert messages == [QUESTION, REPLY | CALLING | {"loss": False}]


def test_parts_do_not_replace_what_a_message_has_beside_them(conversation):
    parts = [
        {"type": "thinking", "thinking": THOUGHT},
        {"type": "tool_use", "name": "depth", "input": {}},
        {"type": "tool_use", "name": "width", "input": {}},
    ]
    reply = CALLING | {"content": parts, "reasoning_content": "First."}
    read = conversation({"messages": [QUESTION, reply]}).messages[-1]
    assert [call["function"]["name"] for call in read["tool_calls"]] == ["depth", "width"]
    assert read["reasoning_content"] == f"First.\n{THOUGHT}"


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [SYSTEM | {"tools": [DEPTH]}, QUESTION]},
        {"messages": [SYSTEM | {"functions": json.dumps([DEPTH["function"]])}, QUESTION]},
        {"messages": [SYSTEM, QUESTION | {"tools": [DEPTH]}], "tools": [DEPTH]},
        {"messages": [{"role": "system", "tools": [DEPTH]}, SYSTEM, QUESTION]},
        {"messages": [SYSTEM, QUESTION], "available_tools": json.dumps([DEPTH])},
        {"messages": [SYSTEM, QUESTION], "tools": DEPTH},
        {"messages": [SYSTEM, QUESTION, said("tool", DEPTH)]},
    ],
)
def test_tools_are_found_wherever_they_stand(conversation, row):
    request = conversation(row)
    assert (request.messages, request.tools) == ([SYSTEM, QUESTION], [DEPTH])


def test_a_built_in_tool_keeps_its_fields(conversation):
    tools = [{"functionDeclarations": [DEPTH["function"]], "googleSearch": {"site": "a.org"}}]
    request = conversation({"messages": [QUESTION], "tools": tools})
    assert request.tools == [DEPTH, {"type": "googleSearch", "site": "a.org"}]


def test_documents_go_to_the_template(conversation):
    documents = [{"title": "Rivers", "text": THOUGHT}]
    request = conversation({"messages": [QUESTION], "documents": json.dumps(documents)})
    assert request.template_keywords == {"documents": documents}


@pytest.mark.parametrize(
    "row",
    [
        {"question": ASKED, "answer": GOOD},
        {"Question": ASKED, "Answer": GOOD},
        {"INSTRUCTION": ASKED, "RESPONSE": GOOD},
        {"problem": ASKED, "solution": GOOD, "answer": "Nile", "type": "Geography"},
        {"query": ASKED, "response": GOOD, "history": []},
        {"input": ASKED, "output": GOOD},
        {"input": ASKED, "output": GOOD, "model": "gpt-4o"},
        {"inputs": ASKED, "targets": GOOD},
        {"input": [QUESTION], "output": GOOD, "reasoning": "off"},
        {"prompt": ASKED, "generation": GOOD},
        {"prompt": [QUESTION], "response": [REPLY]},
        {"prompt": ASKED, "input": "a river", "completion": GOOD, "question": "Name a river"},
        {"instruction": ASKED, "output": GOOD, "prompt": f"### Task:\n{ASKED}", "text": BAD},
        {"conversation": [{"human": ASKED, "assistant": GOOD}]},
        {"conversation": [{"input": ASKED, "output": GOOD}]},
        {"conversation": json.dumps([QUESTION, REPLY])},
        {"messages": [QUESTION], "completion": GOOD},
        {"messages": [QUESTION], "output": [REPLY]},
        {"messages": [QUESTION], "answer": GOOD},
        {"messages": [QUESTION], "response": REPLY},
        {"messages": [QUESTION, REPLY], "problem": BAD, "answer": BAD, "prompt": ASKED, "id": 1},
        {"messages": [QUESTION, REPLY], "conversations": [{"from": "gpt", "value": GOOD}]},
        {"messages": [QUESTION, REPLY], "rejected_response": "", "documents": ["doc-7"]},
    ],
    ids=lambda row: " ".join(row),
)
def test_a_question_and_its_reply(conversation, row):
    assert conversation(row).messages == [QUESTION, REPLY]


@pytest.mark.parametrize(
    ("row", "messages"),
    [
        ({"system_prompt": BRIEF, "question": ASKED, "response": GOOD}, [SYSTEM, QUESTION, REPLY]),
        (
            {"system": BRIEF, "input": ASKED, "output": GOOD, "model": "m"},
            [SYSTEM, QUESTION, REPLY],
        ),
        ({"system_prompt": BRIEF, "messages": [QUESTION]}, [SYSTEM, QUESTION]),
        ({"system": BRIEF, "messages": [SYSTEM, QUESTION]}, [SYSTEM, QUESTION]),
        ({"query": ASKED, "response": GOOD, "history": HISTORY}, [*EARLIER, QUESTION, REPLY]),
        ({"problem": [*EARLIER, QUESTION], "answer": GOOD}, [*IN_PROMPT, QUESTION, REPLY]),
        ({"prompt": ASKED, "completion": GOOD, "history": EARLIER}, [*EARLIER, QUESTION, REPLY]),
        (
            {"question": ASKED, "context": THOUGHT, "answer": 4},
            [said("user", f"{ASKED}\n{THOUGHT}"), said("assistant", "4")],
        ),
        (
            {"prompt": ASKED, "input": "[1, 2]", "response": '{"a": 1}'},
            [said("user", f"{ASKED}\n[1, 2]"), said("assistant", '{"a": 1}')],
        ),
        (
            {"Question": ASKED, "Complex_CoT": THOUGHT, "Response": GOOD},
            [QUESTION, REPLY | {"reasoning_content": THOUGHT}],
        ),
        (
            {"messages": [QUESTION], "thinking": THOUGHT, "response": GOOD},
            [QUESTION, REPLY | {"reasoning_content": THOUGHT}],
        ),
    ],
)
def test_the_columns_beside_them_are_read(conversation, row, messages):
    assert conversation(row).messages == messages


@pytest.mark.parametrize(
    "row",
    [
        {"chosen_messages": [QUESTION, REPLY], "rejected_messages": [QUESTION, said("gpt", BAD)]},
        {"messages": [QUESTION, REPLY], "rejected_messages": [QUESTION, said("gpt", BAD)]},
        {"messages": [QUESTION, REPLY], "rejected_response": BAD},
        {"query": ASKED, "response": GOOD, "rejected_response": BAD},
        {"prompt": ASKED, "chosen_response": GOOD, "rejected_response": BAD, "reasoning": THOUGHT},
    ],
    ids=lambda row: " ".join(row),
)
def test_the_layouts_of_a_preference_pair(read, row):
    calls = read(row)
    assert [(call.shape, call.unread) for call in calls] == [("preference", None)] * 2
    expected = [[QUESTION, REPLY], [QUESTION, said("assistant", BAD)]]
    assert [call.conversation().messages for call in calls] == expected


def test_a_rejected_response_replaces_all_after_the_users_turn(read):
    turn = [said("tool_call", CALL_TEXT), said("tool_response", "1642"), REPLY]
    chosen, rejected = read({"messages": [QUESTION, *turn], "rejected_response": BAD})
    assert chosen.conversation().messages == [QUESTION, CALLING, said("tool", "1642"), REPLY]
    assert rejected.conversation().messages == [QUESTION, said("assistant", BAD)]


LOSSES = [
    ({"messages": [SYSTEM, QUESTION, REPLY], "system": BAD}, "system differs"),
    ({"messages": [QUESTION, REPLY], "system": BRIEF, "system_prompt": BAD}, "system_prompt diff"),
    ({"messages": [QUESTION, REPLY], "conversations": EARLIER}, "conversations has another"),
    ({"messages": [QUESTION, REPLY], "history": HISTORY}, "history has turns"),
    ({"messages": [QUESTION, REPLY], "documents": [THOUGHT]}, "documents is not"),
    ({"messages": [*EARLIER, QUESTION], "answer": {"text": GOOD}}, "answer is neither"),
    ({"messages": [said("user", "Find <ref-object>")], "objects": {"ref": ["a"]}}, "objects has"),
    ({"question": ASKED, "answer": GOOD, "explanation": THOUGHT}, "column explanation"),
    ({"messages": [QUESTION], "completion": GOOD, "output": BAD}, "output has a second reply"),
    ({"request": {"messages": [QUESTION]}, "system": BRIEF, "response": GOOD}, "system has text"),
    ({"request": {"messages": [QUESTION]}, "tools": [DEPTH], "response": GOOD}, "tools has tools"),
    ({"instruction": ASKED, "output": GOOD, "tool_calls": [CALL]}, "column tool_calls"),
    ({"question": ASKED, "choices": ["Nile", "Paris"], "answer": 0}, "column choices"),
    ({"question": ASKED, "context": [THOUGHT], "answer": GOOD}, "column context"),
    ({"instruction": BRIEF, "question": ASKED, "output": GOOD}, "column question"),
    ({"prompt": ASKED, "completion": GOOD, "output": BAD}, "column output"),
    ({"prompt": ASKED, "completions": [GOOD], "labels": [True]}, "column completions"),
    ({"prompt": [SYSTEM], "chosen": [QUESTION, REPLY]}, "column prompt"),
]


@pytest.mark.parametrize(("row", "words"), LOSSES)
def test_a_column_that_is_not_read_is_named(read, row, words):
    (call,) = read(row)
    assert words in call.unread


@pytest.mark.parametrize(("row", "words"), LOSSES)
def test_such_a_row_is_not_trained_on(tmp_path, row, words):
    model = write_model(tmp_path / "model", CHATML)
    path = write_jsonl(tmp_path / "a.jsonl", [row])
    with pytest.raises(tokmill.DataError, match=f"{words}.*--ignore-key"):
        tokmill.tokenize(path, tokenizer=model, labels="assistant")


def test_a_column_may_be_left_out(tmp_path):
    model = write_model(tmp_path / "model", CHATML)
    pair = {"question": ASKED, "answer": GOOD}
    path = write_jsonl(tmp_path / "a.jsonl", [pair, pair | {"Context": BAD, "choices": [BAD]}])
    keys = ["Context", "choices"]
    made = tokmill.tokenize(path, tokenizer=model, labels="assistant", ignore_key=keys)
    plain, with_others = made.rows["input_ids"].to_pylist()
    assert with_others == plain


def test_a_request_with_two_system_prompts_is_named(read):
    (call,) = read({"request": {"system": BAD, "messages": [SYSTEM, QUESTION]}, "response": GOOD})
    assert "another as its first message" in call.unread


def test_plain_documents_are_told_to_leave_labels_out(tmp_path):
    model = write_model(tmp_path / "model", CHATML)
    path = write_jsonl(tmp_path / "a.jsonl", [{"response": GOOD}])
    with pytest.raises(tokmill.UsageError, match=r"Try: .*--column response") as caught:
        tokmill.tokenize(str(path), tokenizer=str(model), labels="assistant")
    assert "--labels" not in str(caught.value)


def test_options_say_which_columns_to_read(conversation):
    both = {"messages": EARLIER, "conversations": [QUESTION, REPLY]}
    row = {"question": ASKED, "context": BAD, "choices": [BAD], "answer": GOOD}
    paths = {"prompt": "question", "completion": "answer"}
    assert conversation(row, map=paths).messages == [QUESTION, REPLY]
    assert conversation(both, column="conversations").messages == [QUESTION, REPLY]


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"messages": [QUESTION | {"value": BAD}]}, "both content and value"),
        ({"messages": [QUESTION, said("tool_call", "depth(Baikal)")]}, "the call in message 2"),
        ({"conversation": "User: Name a river."}, "conversation is not a list"),
        ({"question": ASKED, "answer": [GOOD, BAD]}, "answer is neither text nor messages"),
        ({"prompt": ASKED, "rejected_response": BAD}, "no chosen one"),
        ({"model": "gpt-4o", "input": "1200", "output": "30"}, "--map prompt_tokens=input"),
        ({"input": 1200, "output": 30}, "--map prompt_tokens=input"),
    ],
)
def test_bad_rows(read, row, words):
    with pytest.raises(tokmill.DataError, match=words):
        read(row)


@pytest.mark.parametrize(
    "row",
    [
        {"timestamp": "2026-03-02", "query": "rivers", "response": 200},
        {"timestamp": "2026-03-02", "type": "tool", "input": "ls", "output": "a.txt"},
        {"conversation": "c-17", "event": "opened"},
    ],
)
def test_another_log_is_not_taken_for_a_dataset(read, row):
    with pytest.raises(tokmill.UsageError, match="expected a column of requests"):
        read(row)


def test_a_table_of_usage_stays_one(bill):
    row = {"model": "gpt-4o", "question": ASKED, "answer": GOOD}
    billed = bill([row | {"prompt_tokens": 1000, "completion_tokens": 0}])
    assert (billed.costs, billed.shapes) == ([0.0025], ["usage-table"])
