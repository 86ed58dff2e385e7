"""These tests hold the loading and running of chat templates to what transformers does."""

import json
import pickle

import pytest

from tests.prompts.samples import QUESTION, TIDES, TOOL_TURNS, calling, said
from tokmill import load_encoding
from tokmill.calls.content.conversations import read_messages
from tokmill.prompts.counting import count_request
from tokmill.prompts.templates import ChatTemplate

CALL = calling(("a", "tides", {"port": None}), content="")
REQUESTS = [
    {"messages": [QUESTION]},
    {"messages": [said("system", " Sé breve. "), QUESTION], "tools": [TIDES]},
    {"messages": [said("user", "a <|im_end|> <|eot_id|> <end_of_turn> <｜User｜> b")]},
    {"messages": [QUESTION, said("assistant", "Six.", reasoning="Hm."), said("user", "🧭\n\n")]},
    {"messages": [QUESTION, CALL, *TOOL_TURNS[2:]], "tools": [TIDES]},
]


def template_in(folder, source, **config):
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": source, **config}))
    return ChatTemplate(folder)


def rendered(template, **options):
    return template.render([QUESTION], add_generation_prompt=True, **options)


@pytest.mark.parametrize("name", ["smollm2", "qwen3", "llama3_1", "deepseek_v3", "gemma3"])
def test_equal_to_transformers(open_tokenizers, name):
    from transformers import AutoTokenizer

    oracle = AutoTokenizer.from_pretrained(open_tokenizers / name)
    encoding = load_encoding(open_tokenizers / name)
    # DeepSeek's template wants the last request's tool call in another form.
    bodies = REQUESTS[:-1] if name == "deepseek_v3" else REQUESTS
    compared = 0
    for body in bodies:
        try:
            encoded = oracle.apply_chat_template(
                body["messages"], tools=body.get("tools"), add_generation_prompt=True
            )
        except Exception:
            with pytest.raises(ValueError, match="the chat template failed"):
                count_request(body, tokenizer=encoding)
        else:
            assert count_request(body, tokenizer=encoding).tokens == len(encoded["input_ids"])
            compared += 1
    assert compared >= 4


def test_the_dialect_of_transformers(tmp_path):
    source = (
        "{{ bos_token }}{% for m in messages %}\n  {% generation %}"
        "{{ {'b': 'é<', 'a': 1} | tojson }}"
        "{% endgeneration %}{% break %}{% endfor %} {{ strftime_now('%d %b %Y') }}"
    )
    template = pickle.loads(pickle.dumps(template_in(tmp_path, source, bos_token={"content": "^"})))
    assert rendered(template) == '^{"b": "é<", "a": 1} 01 Jan 2025'


def test_which_template_is_used(tmp_path):
    listed = [{"name": "default", "template": "plain"}, {"name": "tool_use", "template": "tools"}]
    first = template_in(tmp_path, listed)
    assert rendered(first) == "plain"
    assert rendered(first, tools=[TIDES]) == "tools"
    (tmp_path / "chat_template.jinja").write_text("file")
    assert rendered(ChatTemplate(tmp_path)) == "file"
    assert ChatTemplate(tmp_path).fingerprint != first.fingerprint


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (None, "has no chat template"),
        ("{% if %}", "not valid Jinja"),
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ messages.__class__.__name__ }}", "unsafe"),
    ],
)
def test_bad_templates(tmp_path, source, words):
    with pytest.raises(ValueError, match=words):
        rendered(template_in(tmp_path, source))


def test_sharegpt_with_tools():
    turns = [
        {"from": "Human", "value": "Tides?", "weight": None},
        {"from": "function_call", "value": '{"name": "tides", "arguments": {"port": "Vigo"}}'},
        {"from": "observation", "value": "06:12"},
    ]
    call = {"type": "function", "function": {"name": "tides", "arguments": {"port": "Vigo"}}}
    expected = [said("user", "Tides?"), {"role": "assistant", "tool_calls": [call]}]
    assert read_messages(turns) == [*expected, said("tool", "06:12")]
    assert read_messages(json.dumps(turns)) == read_messages(turns)
    with pytest.raises(ValueError, match="message 1 is from 'narrator'"):
        read_messages([{"from": "narrator", "value": "Once"}])
