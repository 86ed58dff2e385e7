"""`drafts` makes requests of conversations and of logged calls."""

import csv
import json
import shutil

import pyarrow.parquet as pq
import pytest

import tokmill
from tests.naive import drafters as naive
from tests.tasks.drafts_logs import counts_of, drafter_flags, write_log
from tokmill.calls.content.requests import read_request
from tokmill.prompts.counting import renderer_of
from tokmill.serving import id_lists
from tokmill.serving.replay import METRICS
from tokmill.tasks.drafts import call_source
from tokmill.traffic import turns

TALK = [
    {"role": "system", "content": "Spell out one two three four when asked."},
    {"role": "user", "content": "Say red green blue."},
    {"role": "assistant", "content": "red green blue."},
    {"role": "user", "content": "Now count, then say blue."},
    {"role": "assistant", "content": "one two three four, then say blue."},
]
REPLY_POSITIONS = [2, 4]
SPEAKERS = {"system": "system", "user": "human", "assistant": "gpt"}
START_OF_TURN = 200_264
END_OF_TURN = 200_265


def encode(text):
    return tokmill.get_encoding("o200k_base").encode_ordinary(text)


def conversation_of(messages, **fields):
    return read_request({"messages": messages, **fields})


def framed(messages):
    """Return the ids of a prompt in the plain framing that docs/drafts.md describes."""
    ids = []
    for message in messages:
        text = f"{message['role']}\n{message['content']}"
        ids += [START_OF_TURN, *encode(text), END_OF_TURN, *encode("\n")]
    return [*ids, START_OF_TURN, *encode("assistant\n")]


def summary_of(tmp_path, *rows, **options):
    """Replay the rows with a drafter that looks at every token."""
    path = write_log(tmp_path / "log.jsonl", list(rows))
    return tokmill.drafts(path, drafter="hf-lookup", **options).summary


def replayed_counts(tmp_path, *rows, **options):
    (counts,) = counts_of(summary_of(tmp_path, *rows, **options)["drafters"])
    return counts


@pytest.mark.parametrize(("which", "expected"), [("last", [1]), ("all", [0, 1])])
def test_turns_and_scopes_equal_the_twin(tokmill_cli, tmp_path, monkeypatch, which, expected):
    monkeypatch.setattr(call_source, "SLICE_TOKENS", 100)
    rows = [{"messages": TALK}, {"messages": TALK[:2]}, {"messages": [*TALK, TALK[1]]}] * 3
    path = write_log(tmp_path / "log.parquet", rows)
    options = ("--drafter=input-lookup:scope=prompt|last-user", "--turns", which, "--json")
    summary = tokmill_cli("drafts", path, *options, "-o", tmp_path / "out").summary
    assert (summary["null_rows"], summary["requests"]) == (3, 6 * len(expected))
    stored = [row for row in pq.read_table(tmp_path / "out/rows").to_pylist() if row["drafter"]]
    rows_of_first_setting = stored[::2]
    assert [row["turn"] for row in rows_of_first_setting] == expected * 6
    for row in stored:
        position = REPLY_POSITIONS[row["turn"]]
        _, _, scope = row["drafter"].rpartition("scope=")
        twin = naive.InputLookup(min=1, max=0, min_draft=1, k=3, scope=scope)
        reply = [*encode(TALK[position]["content"]), END_OF_TURN]
        user_message = encode(TALK[position - 1]["content"])
        steps = naive.steps_of(twin, framed(TALK[:position]), reply, user_message)
        assert row["steps"] == len(steps)
        assert row["accepted"] == sum(accepted for _, accepted in steps)
    for entry in summary["drafters"]:
        assert sum(entry["accepted_lengths"]) == entry["drafts"]


def test_every_shape_of_a_conversation_gives_the_same(tokmill_cli, tmp_path):
    sharegpt = [{"from": SPEAKERS[said["role"]], "value": said["content"]} for said in TALK]
    with_parts = [said | {"content": [{"type": "text", "text": said["content"]}]} for said in TALK]
    rows = [
        {"messages": TALK},
        {"messages": json.dumps(TALK)},
        {"messages": with_parts},
        {"conversations": sharegpt},
    ]
    figures = []
    for row in rows:
        for name in ("log.parquet", "log.jsonl"):
            path = write_log(tmp_path / name, [row])
            summary = tokmill_cli("drafts", path, "--drafter=suffix", "--json").summary
            figures.append(summary["drafters"])
    assert figures[0][0]["accepted"] > 0
    assert all(of_shape == figures[0] for of_shape in figures)


def test_plain_framing_spells_out_tools_and_calls():
    call = {"function": {"name": "add", "arguments": '{"a": 1}'}}
    messages = [TALK[1], {"role": "assistant", "tool_calls": [call]}]
    renderer = renderer_of(tokmill.get_encoding("o200k_base"))
    ((prompt, reply),) = renderer.exchanges(conversation_of(messages, tools=[{"name": "add"}]), [1])
    listing = '[{"type":"function","function":{"name":"add"}}]'
    assert prompt.tolist() == framed([{"role": "system", "content": listing}, TALK[1]])
    assert reply.tolist() == [*encode('add({"a": 1})'), END_OF_TURN]


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"messages": "hello"}, "not valid JSON"),
        ({"messages": [{"content": "hi"}]}, "role of message 1"),
        ({"messages": TALK, "tools": 5}, "tools is not a list"),
        ({"messages": TALK, "tools": "[" * 60_000 + "]" * 60_000}, "nested too deeply"),
        ({"messages": TALK * 3}, "limit of 5 turns"),
        ({"messages": [TALK[1] | {"content": "a " * 300}, *TALK]}, "limit of 500 tokens"),
    ],
)
def test_a_bad_conversation_is_named(tokmill_cli, tmp_path, monkeypatch, row, words):
    monkeypatch.setattr(turns, "MOST_TURNS", 5)
    monkeypatch.setattr(id_lists, "MOST_IDS", 500)
    path = write_log(tmp_path / "log.jsonl", [{"messages": TALK}, row])
    arguments = ("drafts", path, "--drafter=ceiling", "--turns=all")
    tokmill_cli(*arguments).refused(1, "row 1", words)
    assert tokmill_cli(*arguments, "--on-bad-row=skip", "--json").summary["requests"] == 2


@pytest.mark.parametrize(
    ("model", "end"),
    [
        ("smollm2", "<|im_end|>"),
        ("qwen3", "<|im_end|>"),
        ("llama3_1", "<|eot_id|>"),
        ("gemma3", "<end_of_turn>"),
    ],
)
def test_a_template_gives_the_prompt_of_transformers(open_tokenizers, model, end):
    transformers = pytest.importorskip("transformers")
    oracle = transformers.AutoTokenizer.from_pretrained(open_tokenizers / model)
    renderer = renderer_of(tokmill.load_encoding(str(open_tokenizers / model)))
    exchanges = renderer.exchanges(conversation_of(TALK), REPLY_POSITIONS)
    for position, (prompt, reply) in zip(REPLY_POSITIONS, exchanges, strict=True):
        expected = oracle.apply_chat_template(TALK[:position], add_generation_prompt=True)
        assert prompt.tolist() == expected["input_ids"]
        thought = "<think>\n\n</think>\n\n" if model == "qwen3" else ""
        assert oracle.decode(reply) == thought + TALK[position]["content"] + end


def test_a_template_gets_text_for_parts_and_objects_for_arguments(open_tokenizers):
    encoding = tokmill.load_encoding(str(open_tokenizers / "qwen3"))
    asked = {"role": "user", "content": [{"type": "text", "text": word} for word in ("Add", "1")]}
    call = {"function": {"name": "add", "arguments": '{"a":1}'}}
    messages = [asked, {"role": "assistant", "tool_calls": [call]}]
    renderer = renderer_of(encoding)
    ((prompt, reply),) = renderer.exchanges(conversation_of(messages), [1])
    assert "user\nAdd\n1<|im_end|>" in encoding.decode(prompt.tolist())
    assert '{"name": "add", "arguments": {"a": 1}}' in encoding.decode(reply.tolist())


def test_unusual_templates(tokmill_cli, open_tokenizers, tmp_path):
    path = write_log(tmp_path / "log.jsonl", [{"messages": TALK}])
    folder = tmp_path / "model"
    folder.mkdir()
    shutil.copy(open_tokenizers / "smollm2/tokenizer.json", folder)
    arguments = ("drafts", path, "-t", folder, "--drafter=ceiling", "--json")
    tokmill_cli(*arguments).refused(2, "no chat template", "--prompt-column")

    each_message = "{% for m in messages %}<|im_start|>{{ m.content }}<|im_end|>{% endfor %}"
    asking = "{% if add_generation_prompt %}<|im_start|><think>{% endif %}"
    (folder / "chat_template.jinja").write_text(each_message + asking)
    tokens = tokmill.load_encoding(str(folder)).count(TALK[-1]["content"]) + 1
    assert tokmill_cli(*arguments).summary["reply_tokens"] == tokens

    (folder / "chat_template.jinja").write_text("{{ messages | length }}" + each_message)
    tokmill_cli(*arguments).refused(1, "row 0", "changes earlier messages")

    (folder / "chat_template.jinja").write_text(each_message)
    tool_call = {"role": "assistant", "tool_calls": [{"name": "add"}]}
    write_log(path, [{"messages": [TALK[1], tool_call]}])
    tokmill_cli(*arguments).refused(1, "row 0", "leaves out the tool call in message 2")


def test_the_engines_figures_follow_from_the_conversations(tokmill_cli, reference_data):
    with (reference_data / "drafts/expected.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["file"] == "rag.parquet"]
    drafters = drafter_flags(row["drafter"] for row in rows)
    path = reference_data / "drafts/rag.parquet"
    summary = tokmill_cli("drafts", path, *drafters, "--json").summary
    expected = [[int(row[metric]) for metric in METRICS] for row in rows]
    assert counts_of(summary["drafters"]) == expected


def test_an_oversized_row_is_refused_before_it_is_rendered(tmp_path, monkeypatch):
    renderer_class = type(renderer_of(tokmill.get_encoding("o200k_base")))
    monkeypatch.setattr(renderer_class, "exchanges", None)  # Rendering would now fail.
    long = [TALK[1] | {"content": "a " * 100_000}, *TALK[2:4] * 900]
    path = write_log(tmp_path / "log.jsonl", [{"messages": long}])
    with pytest.raises(tokmill.DataError, match="limit of 67,108,864 tokens"):
        tokmill.drafts(path, drafter="ceiling", turns="all")


def test_a_logged_call_gives_what_its_conversation_gives(tmp_path):
    body = {"model": "m", "messages": TALK[:4]}
    answer = {"choices": [{"message": TALK[4]}]}
    stream = "".join(
        f"data: {json.dumps({'choices': [{'delta': {'content': piece}}]})}\n\n"
        for piece in TALK[4]["content"].partition(" ")
    )
    text_block = {"type": "text", "text": TALK[4]["content"]}
    of_anthropic = {"type": "message", "role": "assistant", "content": [text_block]}
    expected = replayed_counts(tmp_path, {"messages": TALK})
    for row in (
        {"request": body, "response": answer},
        {"request": body, "response": stream},
        {
            "request": {"system": TALK[0]["content"], "messages": TALK[1:4]},
            "response": of_anthropic,
        },
        {"system": TALK[0]["content"], "messages": TALK[1:]},
    ):
        assert replayed_counts(tmp_path, row) == expected

    answered = {"request": body, "response": answer}
    unanswered = {"request": body}
    failed = {"request": body, "response": {"error": {"message": "overloaded"}}}
    summary = summary_of(tmp_path, answered, unanswered, failed, turns="all")
    assert counts_of(summary["drafters"]) == [expected]
    assert summary["null_rows"] == 2


def test_a_log_of_ones_own_is_read_by_a_map(tmp_path):
    row = {"io": {"sent": {"messages": TALK[:4]}, "got": {"choices": [{"message": TALK[4]}]}}}
    counts = replayed_counts(tmp_path, row, map={"request": "io.sent", "response": "io.got"})
    assert counts == replayed_counts(tmp_path, {"messages": TALK})


def test_a_tool_call_is_the_same_reply_in_both_shapes(tmp_path):
    used = {"type": "tool_use", "id": "a", "name": "say", "input": {"text": "red green blue"}}
    call = {"id": "a", "function": {"name": "say", "arguments": '{"text":"red green blue"}'}}
    of_anthropic = {"role": "assistant", "content": [used]}
    of_openai = {"role": "assistant", "tool_calls": [call]}
    counts = replayed_counts(tmp_path, {"messages": [TALK[1], of_anthropic]})
    assert counts == replayed_counts(tmp_path, {"messages": [TALK[1], of_openai]})
    assert counts[METRICS.index("tokens")] > 8


def test_served_ids_are_used_in_place_of_the_text(tmp_path):
    choice = {"message": TALK[2], "token_ids": [2, 3, 4, 5]}
    response = {"choices": [choice], "prompt_token_ids": [1, 2, 3, 4, 5]}
    row = {"request": {"messages": TALK[:2]}, "response": response}
    summary = summary_of(tmp_path, row)
    assert counts_of(summary["drafters"]) == [[4, 2, 1, 4, 3]]
    assert summary["served_requests"] == 1

    columns_of_ids = {
        "prompt_column": "response.prompt_token_ids",
        "reply_column": "response.choices.0.token_ids",
    }
    assert replayed_counts(tmp_path, row, **columns_of_ids) == [4, 2, 1, 4, 3]


def test_a_completion_has_no_framing(tmp_path):
    text = "one two three four one two"
    row = {"request": {"prompt": text}, "response": {"choices": [{"text": " three four"}]}}
    pair = {"p": text, "r": " three four"}
    expected = replayed_counts(tmp_path, pair, prompt_column="p", reply_column="r")
    assert replayed_counts(tmp_path, row) == expected


def test_a_call_that_is_logged_twice_is_replayed_once(tmp_path):
    row = {"response_cost": 0.0, "call_type": "completion", "id": "a", "startTime": 1.0}
    row |= {"messages": TALK[:2], "response": {"choices": [{"message": TALK[2]}]}, "model": "m"}
    summary = summary_of(tmp_path, row, row, row | {"id": "b"})
    assert (summary["requests"], summary["duplicate_rows"]) == (2, 1)


def test_one_bad_call_rejects_all_of_its_row(tmp_path):
    def langsmith_run(name, messages, *children):
        answer = {"choices": [{"message": TALK[2]}]}
        record = {"id": name, "run_type": "llm", "inputs": messages, "outputs": answer}
        return record | {"child_runs": list(children)}

    good = {"messages": TALK[:2]}
    bad = {"messages": TALK[:2], "tools": 5}
    child = langsmith_run("b", good)
    rows = [langsmith_run("a", bad, child), langsmith_run("c", good, child)]
    summary = summary_of(tmp_path, *rows, on_bad_row="skip", out=tmp_path / "out")
    assert (summary["requests"], summary["rejected_rows"]) == (2, 1)
    stored = pq.read_table(tmp_path / "out/rows")["_status"].to_pylist()
    assert stored == ["rejected", "ok", "ok"]


def test_chat_counts_the_ids_that_are_replayed(open_tokenizers, tmp_path):
    path = write_log(tmp_path / "log.jsonl", [{"messages": TALK}])
    model = open_tokenizers / "qwen3"
    totals = tokmill.chat(path, tokenizer=model, model="own").summary["totals"]
    renderer = renderer_of(tokmill.load_encoding(str(model)))
    ((prompt, reply),) = renderer.exchanges(conversation_of(TALK), [4])
    summary = tokmill.drafts(path, tokenizer=model, drafter="ceiling").summary
    assert summary["reply_tokens"] == len(reply)
    assert totals["prompt_tokens"] == len(prompt)
