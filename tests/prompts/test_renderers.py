"""One reader and one renderer serve every job."""

import itertools

import pytest

from tests.prompts.samples import QUESTION, TIDES, TOOL_TURNS, calling, result, said
from tests.tasks.test_chat import write
from tokmill import count_request, load_encoding
from tokmill.calls.content.requests import read_request
from tokmill.prompts.counting import renderer_of

RIVER = "Name a river."
ASKING = said("user", RIVER)
FINDING = calling(("a", "find", '{"kind": "river"}'), content=None)
USING = said("assistant", [{"type": "tool_use", "id": "a", "name": "find", "input": {"k": "v"}}])


@pytest.fixture
def encoding_of(request):
    def named(name):
        if name.startswith("o200k"):
            return load_encoding(name)
        return load_encoding(request.getfixturevalue("open_tokenizers") / name)

    return named


def test_text_in_parts_or_in_an_unknown_key():
    in_parts = {"role": "user", "parts": [{"type": "text", "text": RIVER}]}
    assert count_request([in_parts], model="gpt-4o") == count_request([ASKING], model="gpt-4o")
    assert count_request([in_parts], model="gpt-4o").tokens == 11
    with pytest.raises(ValueError, match="message 1 has no content, and its key 'utterance'"):
        count_request([{"role": "user", "utterance": RIVER}], model="gpt-4o")


@pytest.mark.parametrize(
    ("messages", "tokens"),
    [
        ([ASKING], 12),
        ([said("user", [{"type": "text", "text": RIVER}])], 12),
        ([said("user", [{"type": "text", "value": RIVER}])], 12),
        ([ASKING, FINDING, result("a", "Nile")], 46),
    ],
)
def test_a_template_that_takes_only_text(encoding_of, messages, tokens):
    assert count_request(messages, tokenizer=encoding_of("qwen3")).tokens == tokens


def test_a_template_that_takes_parts_gets_them(encoding_of):
    gemma = encoding_of("gemma3")
    parts = [{"type": "image_url", "image_url": {"url": "x"}}, {"type": "text", "text": RIVER}]
    ids, _ = renderer_of(gemma).render_prompt(read_request({"messages": [said("user", parts)]}))
    assert f"<start_of_image>{RIVER}<end_of_turn>" in gemma.decode(ids.tolist())


def test_a_template_that_wants_null_content_and_arguments_as_text(encoding_of):
    deepseek = encoding_of("deepseek_v3")
    ids, _ = renderer_of(deepseek).render_prompt(read_request({"messages": [ASKING, FINDING]}))
    assert 'find\n```json\n{"kind": "river"}' in deepseek.decode(ids.tolist())


def test_drafts_reads_what_chat_does(tokmill_cli, tmp_path):
    def replayed(**row):
        path = write(tmp_path / "log.jsonl", [row])
        return tokmill_cli("drafts", path, "--drafter=ceiling", "--json").summary["drafters"]

    as_openai = replayed(messages=[ASKING, calling(("a", "find", '{"k":"v"}'))])
    assert replayed(messages=[ASKING, USING]) == as_openai
    rule = "Always say the blue Nile."
    reply = said("assistant", rule)
    beside = replayed(messages=[ASKING, reply], system=rule)
    assert beside == replayed(messages=[said("system", rule), ASKING, reply])
    assert beside != replayed(messages=[ASKING, reply])


@pytest.mark.parametrize("name", ["qwen3", "llama3_1", "deepseek_v3", "o200k_harmony"])
def test_chat_counts_the_ids_that_drafts_replays(encoding_of, name):
    renderer = renderer_of(encoding_of(name))
    parts = said("user", [{"type": "text", "text": word} for word in ("And", "here?")])
    whole = read_request({"messages": [*TOOL_TURNS[:4], parts, USING], "tools": [TIDES]})
    reply_indices = [1, 3, 5]
    if name in ("llama3_1", "deepseek_v3"):  # these copies of their templates mangle tool calls
        turns = [QUESTION, TOOL_TURNS[3], parts, TOOL_TURNS[3]]
        whole = read_request({"messages": turns})
        reply_indices = [1, 3]
    # Qwen writes a newline after its end of turn, which is trained on but not generated.
    newline = 1 if name == "qwen3" else 0
    exchanges = renderer.exchanges(whole, reply_indices)
    for index, (prompt, reply) in zip(reply_indices, exchanges, strict=True):
        asked = whole.before(index)
        answer = whole.messages[index]
        assert renderer.prompt_tokens(asked, set()) == len(prompt)
        assert renderer.reply_tokens(asked, answer, set()) == len(reply) + newline
        assert renderer.render_prompt(asked).ids.tolist() == prompt.tolist()
        [(_, reply_alone)] = renderer.exchanges(asked.followed_by(answer), [index])
        assert reply_alone.tolist() == reply.tolist()


@pytest.mark.parametrize("name", ["qwen3", "o200k_harmony", "o200k_base"])
def test_spans_say_what_each_id_is(encoding_of, name):
    encoding = encoding_of(name)
    body = {"messages": [said("system", "Be brief."), *TOOL_TURNS], "tools": [TIDES]}
    request = read_request(body)
    ids, spans = renderer_of(encoding).render_prompt(request)
    assert spans[0].start == 0
    assert spans[-1].end == len(ids)
    assert all(span.end == following.start for span, following in itertools.pairwise(spans))

    def decode(some_ids):
        """Decode ids without those of the plain framing, which are in no vocabulary."""
        return encoding.decode([id_ for id_ in some_ids.tolist() if id_ < encoding.n_vocab])

    def text_of(part):
        return "".join(decode(ids[span.start : span.end]) for span in spans if span.part == part)

    expected = {
        "system": "Be brief",
        "tools": "Look up the tides",
        "history": QUESTION["content"],
        "tool_results": "06:12",
        "last_message": "Cádiz",
    }
    for part, words in expected.items():
        assert words in text_of(part), part
    assert "Look up" not in text_of("system") + text_of("history") + text_of("framing")
    answered = request.followed_by(said("assistant", "At nine."))
    [(_, reply)] = renderer_of(encoding).exchanges(answered, [len(request.messages)])
    assert "At nine." in decode(reply)


@pytest.mark.parametrize(
    ("body", "tokens"),
    [
        ({"chat_template_kwargs": {"enable_thinking": False}}, 16),
        ({"chat_template_kwargs": '{"enable_thinking": false}'}, 16),
        ({"extra_body": {"chat_template_kwargs": {"enable_thinking": False}}}, 16),
        ({"add_generation_prompt": False}, 9),
        (
            {
                "messages": [ASKING, said("assistant", "The")],
                "continue_final_message": True,
                "add_generation_prompt": False,
            },
            17,
        ),
    ],
)
def test_the_keywords_of_a_body_reach_the_template(encoding_of, body, tokens):
    assert (
        count_request({"messages": [ASKING]} | body, tokenizer=encoding_of("qwen3")).tokens
        == tokens
    )


def test_a_prompt_cannot_both_go_on_and_ask():
    body = {"messages": [ASKING], "continue_final_message": True, "add_generation_prompt": "True"}
    with pytest.raises(ValueError, match="both true"):
        read_request(body)
