"""One reader and one renderer serve every job."""

import itertools

import pytest

from tests.prompts.samples import QUESTION, TIDES, TOOL_TURNS, calling, result, said
from tests.tasks.test_chat import write
from tokmill import count_request, load_encoding
from tokmill.calls.content.requests import read_request
from tokmill.prompts.counting import renderer_of

RIVER = "Name a river."
U = said("user", RIVER)
FINDING = calling(("a", "find", '{"kind": "river"}'), content=None)
USING = said("assistant", [{"type": "tool_use", "id": "a", "name": "find", "input": {"k": "v"}}])


@pytest.fixture
def encoding_of(request):
    def named(name):
        is_open = not name.startswith("o200k")
        return load_encoding(request.getfixturevalue("open_tokenizers") / name if is_open else name)

    return named


def test_text_in_parts_or_in_an_unknown_key():
    in_parts = {"role": "user", "parts": [{"type": "text", "text": RIVER}]}
    assert count_request([in_parts], model="gpt-4o") == count_request([U], model="gpt-4o")
    assert count_request([in_parts], model="gpt-4o").tokens == 11
    with pytest.raises(ValueError, match="message 1 has no content, and its key 'utterance'"):
        count_request([{"role": "user", "utterance": RIVER}], model="gpt-4o")


@pytest.mark.parametrize(
    ("messages", "tokens"),
    [
        ([U], 12),
        ([said("user", [{"type": "text", "text": RIVER}])], 12),
        ([said("user", [{"type": "text", "value": RIVER}])], 12),
        ([U, FINDING, result("a", "Nile")], 46),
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
    ids, _ = renderer_of(deepseek).render_prompt(read_request({"messages": [U, FINDING]}))
    assert 'find\n```json\n{"kind": "river"}' in deepseek.decode(ids.tolist())


def test_drafts_reads_what_chat_does(tokmill_cli, tmp_path):
    def replayed(**row):
        path = write(tmp_path / "log.jsonl", [row])
        return tokmill_cli("drafts", path, "--drafter=ceiling", "--json").summary["drafters"]

    as_openai = replayed(messages=[U, calling(("a", "find", '{"k":"v"}'))])
    assert replayed(messages=[U, USING]) == as_openai
    rule, reply = "Always say the blue Nile.", said("assistant", "Always say the blue Nile.")
    beside = replayed(messages=[U, reply], system=rule)
    assert beside == replayed(messages=[said("system", rule), U, reply])
    assert beside != replayed(messages=[U, reply])


@pytest.mark.parametrize("name", ["qwen3", "llama3_1", "deepseek_v3", "o200k_harmony"])
def test_chat_counts_the_ids_that_drafts_replays(encoding_of, name):
    renderer = renderer_of(encoding_of(name))
    parts = said("user", [{"type": "text", "text": word} for word in ("And", "here?")])
    whole = read_request({"messages": [*TOOL_TURNS[:4], parts, USING], "tools": [TIDES]})
    places = [1, 3, 5]
    if name in ("llama3_1", "deepseek_v3"):  # these copies of their templates mangle tool calls
        turns = [QUESTION, TOOL_TURNS[3], parts, TOOL_TURNS[3]]
        whole, places = read_request({"messages": turns}), [1, 3]
    for place, (prompt, reply) in zip(places, renderer.exchanges(whole, places), strict=True):
        asked, answer = whole.before(place), whole.messages[place]
        assert renderer.prompt_tokens(asked, set()) == len(prompt)
        newline = name == "qwen3"  # after its end of turn, which is trained on and not generated
        assert renderer.reply_tokens(asked, answer, set()) == len(reply) + newline
        assert renderer.render_prompt(asked).ids.tolist() == prompt.tolist()
        [(_, reply_alone)] = renderer.exchanges(asked.followed_by(answer), [place])
        assert reply_alone.tolist() == reply.tolist()


@pytest.mark.parametrize("name", ["qwen3", "o200k_harmony", "o200k_base"])
def test_spans_say_what_each_id_is(encoding_of, name):
    encoding = encoding_of(name)
    body = {"messages": [said("system", "Be brief."), *TOOL_TURNS], "tools": [TIDES]}
    request = read_request(body)
    ids, spans = renderer_of(encoding).render_prompt(request)
    assert (spans[0].start, spans[-1].end) == (0, len(ids))
    assert all(one.end == other.start for one, other in itertools.pairwise(spans))

    def text_of(part):
        chosen = (token for s in spans if s.part == part for token in ids[s.start : s.end].tolist())
        return encoding.decode([token for token in chosen if token < encoding.n_vocab])

    expected = {
        "system": "Be brief",
        "tools": "Look up the tides",
        "history": QUESTION["content"],
        "tool_results": "06:12",
        "last_message": "Cádiz",
    }
    assert {part: words for part, words in expected.items() if words in text_of(part)} == expected
    assert "Look up" not in text_of("system") + text_of("history") + text_of("framing")
    answered = request.followed_by(said("assistant", "At nine."))
    [(_, reply)] = renderer_of(encoding).exchanges(answered, [len(request.messages)])
    assert "At nine." in encoding.decode([t for t in reply.tolist() if t < encoding.n_vocab])


@pytest.mark.parametrize(
    ("body", "tokens"),
    [
        ({"chat_template_kwargs": {"enable_thinking": False}}, 16),
        ({"chat_template_kwargs": '{"enable_thinking": false}'}, 16),
        ({"extra_body": {"chat_template_kwargs": {"enable_thinking": False}}}, 16),
        ({"add_generation_prompt": False}, 9),
        (
            {
                "messages": [U, said("assistant", "The")],
                "continue_final_message": True,
                "add_generation_prompt": False,
            },
            17,
        ),
    ],
)
def test_the_keywords_of_a_body_reach_the_template(encoding_of, body, tokens):
    assert count_request({"messages": [U]} | body, tokenizer=encoding_of("qwen3")).tokens == tokens


def test_a_prompt_cannot_both_go_on_and_ask():
    body = {"messages": [U], "continue_final_message": True, "add_generation_prompt": "True"}
    with pytest.raises(ValueError, match="both true"):
        read_request(body)
