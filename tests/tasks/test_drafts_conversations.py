import csv
import json
import shutil

import pyarrow.parquet as pq
import pytest

import tokmill
from tests.naive import drafters as naive
from tests.tasks.test_drafts import sums, write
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
SPEAKERS = {"system": "system", "user": "human", "assistant": "gpt"}
START, END = 200_264, 200_265


def encode(text):
    return tokmill.get_encoding("o200k_base").encode_ordinary(text)


def whole(messages, **fields):
    return read_request({"messages": messages, **fields})


def framed(messages):
    turns = ([START, *encode(f"{m['role']}\n{m['content']}"), END, *encode("\n")] for m in messages)
    return [token for turn in turns for token in turn] + [START, *encode("assistant\n")]


@pytest.mark.parametrize(("which", "expected"), [("last", [1]), ("all", [0, 1])])
def test_turns_and_scopes_equal_the_twin(tokmill_cli, tmp_path, monkeypatch, which, expected):
    monkeypatch.setattr(call_source, "SLICE_TOKENS", 100)
    rows = [{"messages": TALK}, {"messages": TALK[:2]}, {"messages": [*TALK, TALK[1]]}] * 3
    path = write(tmp_path / "log.parquet", rows)
    options = ("--drafter=input-lookup:scope=prompt|last-user", "--turns", which, "--json")
    summary = tokmill_cli("drafts", path, *options, "-o", tmp_path / "out").summary
    assert (summary["null_rows"], summary["requests"]) == (3, 6 * len(expected))
    stored = [row for row in pq.read_table(tmp_path / "out/rows").to_pylist() if row["drafter"]]
    assert [row["turn"] for row in stored[::2]] == expected * 6
    for row in stored:
        place, scope = 2 + 2 * row["turn"], row["drafter"].rpartition("=")[2]
        twin = naive.InputLookup(min=1, max=0, min_draft=1, k=3, scope=scope)
        reply, asked = [*encode(TALK[place]["content"]), END], encode(TALK[place - 1]["content"])
        steps = naive.steps_of(twin, framed(TALK[:place]), reply, asked)
        assert (row["steps"], row["accepted"]) == (len(steps), sum(a for _, a in steps))
    for entry in summary["drafters"]:
        assert sum(entry["accepted_lengths"]) == entry["drafts"]


def test_every_shape_of_a_conversation_gives_the_same(tokmill_cli, tmp_path):
    sharegpt = [{"from": SPEAKERS[m["role"]], "value": m["content"]} for m in TALK]
    parts = [m | {"content": [{"type": "text", "text": m["content"]}]} for m in TALK]
    rows = [{"messages": v} for v in (TALK, json.dumps(TALK), parts)] + [
        {"conversations": sharegpt}
    ]
    got = [
        tokmill_cli("drafts", write(tmp_path / name, [row]), "--drafter=suffix", "--json").summary
        for row in rows
        for name in ("log.parquet", "log.jsonl")
    ]
    assert got[0]["drafters"][0]["accepted"] > 0
    assert all(summary["drafters"] == got[0]["drafters"] for summary in got)


def test_plain_framing_spells_out_tools_and_calls():
    call = {"function": {"name": "add", "arguments": '{"a": 1}'}}
    messages = [TALK[1], {"role": "assistant", "tool_calls": [call]}]
    framing = renderer_of(tokmill.get_encoding("o200k_base"))
    ((prompt, reply),) = framing.exchanges(whole(messages, tools=[{"name": "add"}]), [1])
    listing = '[{"type":"function","function":{"name":"add"}}]'
    assert prompt.tolist() == framed([{"role": "system", "content": listing}, TALK[1]])
    assert reply.tolist() == [*encode('add({"a": 1})'), END]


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
    path = write(tmp_path / "log.jsonl", [{"messages": TALK}, row])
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
    oracle = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(
        open_tokenizers / model
    )
    encoding = tokmill.load_encoding(str(open_tokenizers / model))
    framing = renderer_of(encoding)
    for place, (prompt, reply) in zip([2, 4], framing.exchanges(whole(TALK), [2, 4]), strict=True):
        expected = oracle.apply_chat_template(TALK[:place], add_generation_prompt=True)
        assert prompt.tolist() == expected["input_ids"]
        thought = "<think>\n\n</think>\n\n" if model == "qwen3" else ""
        assert oracle.decode(reply) == thought + TALK[place]["content"] + end


def test_a_template_gets_text_for_parts_and_objects_for_arguments(open_tokenizers):
    encoding = tokmill.load_encoding(str(open_tokenizers / "qwen3"))
    asked = {"role": "user", "content": [{"type": "text", "text": word} for word in ("Add", "1")]}
    call = {"function": {"name": "add", "arguments": '{"a":1}'}}
    messages = [asked, {"role": "assistant", "tool_calls": [call]}]
    framing = renderer_of(encoding)
    ((prompt, reply),) = framing.exchanges(whole(messages), [1])
    assert "user\nAdd\n1<|im_end|>" in encoding.decode(prompt.tolist())
    assert '{"name": "add", "arguments": {"a": 1}}' in encoding.decode(reply.tolist())


def test_unusual_templates(tokmill_cli, open_tokenizers, tmp_path):
    folder, path = tmp_path / "model", write(tmp_path / "log.jsonl", [{"messages": TALK}])
    folder.mkdir()
    shutil.copy(open_tokenizers / "smollm2/tokenizer.json", folder)
    arguments = ("drafts", path, "-t", folder, "--drafter=ceiling", "--json")
    tokmill_cli(*arguments).refused(2, "no chat template", "--prompt-column")

    turns = "{% for m in messages %}<|im_start|>{{ m.content }}<|im_end|>{% endfor %}"
    asking = "{% if add_generation_prompt %}<|im_start|><think>{% endif %}"
    (folder / "chat_template.jinja").write_text(turns + asking)
    tokens = tokmill.load_encoding(str(folder)).count(TALK[-1]["content"]) + 1
    assert tokmill_cli(*arguments).summary["reply_tokens"] == tokens

    (folder / "chat_template.jinja").write_text("{{ messages | length }}" + turns)
    tokmill_cli(*arguments).refused(1, "row 0", "changes earlier messages")

    (folder / "chat_template.jinja").write_text(turns)
    write(path, [{"messages": [TALK[1], {"role": "assistant", "tool_calls": [{"name": "add"}]}]}])
    tokmill_cli(*arguments).refused(1, "row 0", "leaves out the tool call in message 2")


def test_the_engines_figures_follow_from_the_conversations(tokmill_cli, reference_data):
    with (reference_data / "drafts/expected.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["file"] == "rag.parquet"]
    sweep = (f"--drafter={row['drafter']}" for row in rows)
    summary = tokmill_cli("drafts", reference_data / "drafts/rag.parquet", *sweep, "--json").summary
    assert sums(summary["drafters"]) == [[int(row[metric]) for metric in METRICS] for row in rows]


def test_an_oversized_row_is_refused_before_it_is_rendered(tmp_path, monkeypatch):
    monkeypatch.setattr(type(renderer_of(tokmill.get_encoding("o200k_base"))), "exchanges", None)
    long = [TALK[1] | {"content": "a " * 100_000}, *TALK[2:4] * 900]
    path = write(tmp_path / "log.jsonl", [{"messages": long}])
    with pytest.raises(tokmill.DataError, match="limit of 67,108,864 tokens"):
        tokmill.drafts(path, drafter="ceiling", turns="all")


def replayed(tmp_path, *rows, **options):
    """The five counts of the rows, with a drafter that looks at every token."""
    path = write(tmp_path / "log.jsonl", list(rows))
    summary = tokmill.drafts(path, drafter="hf-lookup", **options).summary
    return sums(summary["drafters"])[0], summary


def test_a_logged_call_gives_what_its_conversation_gives(tmp_path):
    body = {"model": "m", "messages": TALK[:4]}
    answer = {"choices": [{"message": TALK[4]}]}
    stream = "".join(
        f"data: {json.dumps({'choices': [{'delta': {'content': piece}}]})}\n\n"
        for piece in TALK[4]["content"].partition(" ")
    )
    of_anthropic = {"type": "message", "role": "assistant", "content": TALK[4]["content"]}
    of_anthropic["content"] = [{"type": "text", "text": of_anthropic["content"]}]
    expected, _ = replayed(tmp_path, {"messages": TALK})
    for row in (
        {"request": body, "response": answer},
        {"request": body, "response": stream},
        {
            "request": {"system": TALK[0]["content"], "messages": TALK[1:4]},
            "response": of_anthropic,
        },
        {"system": TALK[0]["content"], "messages": TALK[1:]},
    ):
        assert replayed(tmp_path, row)[0] == expected
    failed = {"request": body, "response": {"error": {"message": "overloaded"}}}
    counts, summary = replayed(
        tmp_path, {"request": body, "response": answer}, {"request": body}, failed, turns="all"
    )
    assert (counts, summary["null_rows"]) == (expected, 2)


def test_a_log_of_ones_own_is_read_by_a_map(tmp_path):
    row = {"io": {"sent": {"messages": TALK[:4]}, "got": {"choices": [{"message": TALK[4]}]}}}
    counts, _ = replayed(tmp_path, row, map={"request": "io.sent", "response": "io.got"})
    assert counts == replayed(tmp_path, {"messages": TALK})[0]


def test_a_tool_call_is_the_same_reply_in_both_shapes(tmp_path):
    used = {"type": "tool_use", "id": "a", "name": "say", "input": {"text": "red green blue"}}
    call = {"id": "a", "function": {"name": "say", "arguments": '{"text":"red green blue"}'}}
    (one, _), (other, _) = (
        replayed(tmp_path, {"messages": [TALK[1], {"role": "assistant", **reply}]})
        for reply in ({"content": [used]}, {"tool_calls": [call]})
    )
    assert one == other
    assert one[0] > 8


def test_served_ids_are_used_in_place_of_the_text(tmp_path):
    choice = {"message": TALK[2], "token_ids": [2, 3, 4, 5]}
    response = {"choices": [choice], "prompt_token_ids": [1, 2, 3, 4, 5]}
    row = {"request": {"messages": TALK[:2]}, "response": response}
    counts, summary = replayed(tmp_path, row)
    assert (counts, summary["served_requests"]) == ([4, 2, 1, 4, 3], 1)
    paths = {"prompt_column": "response.prompt_token_ids"}
    assert (
        replayed(tmp_path, row, reply_column="response.choices.0.token_ids", **paths)[0] == counts
    )


def test_a_completion_has_no_framing(tmp_path):
    text = "one two three four one two"
    row = {"request": {"prompt": text}, "response": {"choices": [{"text": " three four"}]}}
    pair = {"p": text, "r": " three four"}
    expected, _ = replayed(tmp_path, pair, prompt_column="p", reply_column="r")
    assert replayed(tmp_path, row)[0] == expected


def test_a_call_that_is_logged_twice_is_replayed_once(tmp_path):
    row = {"response_cost": 0.0, "call_type": "completion", "id": "a", "startTime": 1.0}
    row |= {"messages": TALK[:2], "response": {"choices": [{"message": TALK[2]}]}, "model": "m"}
    _, summary = replayed(tmp_path, row, row, row | {"id": "b"})
    assert (summary["requests"], summary["duplicate_rows"]) == (2, 1)


def test_one_bad_call_rejects_all_of_its_row(tmp_path):
    def run(name, messages, *children):
        answer = {"choices": [{"message": TALK[2]}]}
        own = {"id": name, "run_type": "llm", "inputs": messages, "outputs": answer}
        return own | {"child_runs": list(children)}

    good, bad = {"messages": TALK[:2]}, {"messages": TALK[:2], "tools": 5}
    rows = run("a", bad, run("b", good)), run("c", good, run("b", good))
    _, summary = replayed(tmp_path, *rows, on_bad_row="skip", out=tmp_path / "out")
    assert (summary["requests"], summary["rejected_rows"]) == (2, 1)
    stored = pq.read_table(tmp_path / "out/rows")["_status"].to_pylist()
    assert stored == ["rejected", "ok", "ok"]


def test_chat_counts_the_ids_that_are_replayed(open_tokenizers, tmp_path):
    path, model = write(tmp_path / "log.jsonl", [{"messages": TALK}]), open_tokenizers / "qwen3"
    totals = tokmill.chat(path, tokenizer=model, model="own").summary["totals"]
    ((prompt, reply),) = renderer_of(tokmill.load_encoding(str(model))).exchanges(whole(TALK), [4])
    assert tokmill.drafts(path, tokenizer=model, drafter="ceiling").summary["reply_tokens"] == len(
        reply
    )
    assert totals["prompt_tokens"] == len(prompt)
