"""Every text of a conversation reaches the ids, or makes a bad row, or is counted in the notes."""

import pytest

import tokmill
from tests.prompts.samples import QUESTION, TIDES, calling, having, result, said, tool
from tests.training import marked_words
from tests.training.models import CHATML, TAGGED, dialogue
from tokmill.training.transcripts import Transcriber

RIVER = dialogue("Name a river.", "The Nile.", "Another?", "The Po.")
ANSWER = said("assistant", "At 06:12.")
BREST = ("a", "tides", {"port": "Brest"})

_ASKING = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
_CALL = "<call>{{ c.function.name }}{{ c.function.arguments | tojson }}</call>"
_CALLS = "{% for c in m.tool_calls or [] %}" + _CALL + "{% endfor %}"
_TOOLS = "{% if tools %}{{ tools | tojson }}{% endif %}"


def template(body="{{ m.content }}" + _CALLS, loop="messages", head=_TOOLS):
    """Return a template that writes `body` for each message `m` of `loop`."""
    turn = "<|im_start|>{{ m.role }}\n" + body + "<|im_end|>\n"
    return head + "{% for m in " + loop + " %}" + turn + "{% endfor %}" + _ASKING


KNOWN_ROLES = template(loop="messages if m.role in ['system', 'user', 'assistant', 'tool']")
FIRST_CALL = template(
    "{{ m.content }}" + _CALLS.replace("m.tool_calls or []", "(m.tool_calls or [])[:1]")
)
CALLS_OR_TEXT = template("{% if not m.tool_calls %}{{ m.content }}{% endif %}" + _CALLS)
NO_TOOLS = template(head="")
ESCAPING = template("{{ m.content | tojson(ensure_ascii=true) }}" + _CALLS)
# This writes reasoning only in the last message, unless it is told otherwise.
THINKING = template(
    "{% set inline = m.content.split('</think>') %}"
    "{% set thought = m.reasoning_content or (inline[0].split('<think>')[-1] if inline[1:]) %}"
    "{% if thought and (loop.last or keep_thinking) %}<think>{{ thought }}</think>{% endif %}"
    "{{ inline[-1] }}" + _CALLS
)
# This takes the text beside a call for reasoning, as gpt-oss's template does.
PREAMBLES = template("{% if loop.last or not m.tool_calls %}{{ m.content }}{% endif %}" + _CALLS)
# This writes results inside the turn that called for them, before its text, as Gemma 4's does.
RESULTS_IN_TURN = (
    _TOOLS + "{% for m in messages %}{% if m.role != 'tool' %}"
    "{% if loop.first or loop.previtem.role != 'tool' %}<|im_start|>{{ m.role }}\n{% endif %}"
    + _CALLS
    + "{% set ns = namespace(open=m.tool_calls, answered=false) %}"
    "{% for r in messages[loop.index:] %}{% if r.role == 'tool' and ns.open %}"
    "<|result|>{{ r.content }}{% set ns.answered = true %}"
    "{% else %}{% set ns.open = false %}{% endif %}{% endfor %}"
    "{{ m.content }}{% if m.tool_calls and not ns.answered %}<|result|>"
    "{% elif m.content %}<|im_end|>\n{% endif %}{% endif %}{% endfor %}"
    "{% if messages[-1].role != 'tool' %}" + _ASKING + "{% endif %}"
)
TEMPLATES = {
    "chatml": CHATML,
    "tags": TAGGED,
    "known roles": KNOWN_ROLES,
    "first call": FIRST_CALL,
    "calls or text": CALLS_OR_TEXT,
    "no tools": NO_TOOLS,
    "escaping": ESCAPING,
    "thinking": THINKING,
    "preambles": PREAMBLES,
    "results in turn": RESULTS_IN_TURN,
}
MODES = [{"labels": "assistant"}, {"labels": "last", "turns": "all"}]


def with_tools(*messages, tools=(TIDES,)):
    return {"messages": list(messages), "tools": list(tools)}


@pytest.mark.parametrize("options", MODES, ids=["whole", "turns"])
@pytest.mark.parametrize("name", TEMPLATES)
def test_marked_words(tmp_path, name, options):
    model = marked_words.model_with(TEMPLATES[name], tmp_path / "model")
    fates, _ = marked_words.check(model, tmp_path, 100, **options)
    assert fates["whole"] >= 40


@pytest.mark.parametrize("options", MODES, ids=["whole", "turns"])
@pytest.mark.parametrize("name", ["qwen3", "smollm2", "llama3_1", "gemma3", "deepseek_v3"])
def test_marked_words_with_real_models(tmp_path, open_tokenizers, name, options):
    fates, _ = marked_words.check(open_tokenizers / name, tmp_path, 100, **options)
    assert fates["whole"] >= 30


@pytest.mark.parametrize("labels", ["assistant", "last", "all"])
@pytest.mark.parametrize("name", TEMPLATES)
def test_the_shortcuts_give_what_tracing_does(labelled, monkeypatch, name, labels):
    maker = marked_words.Maker(seed=1)
    rows = [maker.row() for _ in range(60)]
    options = {"labels": labels, "on_bad_row": "skip", "validation": 0.5, "eos": True}
    quick = labelled(rows, TEMPLATES[name], **options)
    notes = labelled.summary["notes"]
    monkeypatch.setattr(Transcriber, "_comes_out_whole", lambda *_: False)
    assert labelled(rows, TEMPLATES[name], **options) == quick
    assert labelled.summary["notes"] == notes


def test_a_template_that_writes_everything_refuses_only_what_is_unknown(tmp_path):
    model = marked_words.model_with(CHATML, tmp_path / "model")
    _, refused = marked_words.check(model, tmp_path, 200, labels="assistant")
    assert refused
    assert all({"unknown key", "unknown part"} & set(row["traits"]) for row in refused)


@pytest.mark.parametrize(
    ("source", "row", "words"),
    [
        (
            KNOWN_ROLES,
            [RIVER[0], said("critic", "Nile"), RIVER[1]],
            "message 2, whose role is 'critic'",
        ),
        (KNOWN_ROLES, [said("critic", "user"), *RIVER], "message 1, whose role is 'critic'"),
        (CHATML, [RIVER[0], RIVER[1] | {"analysis": "Hm"}], "the key 'analysis' of message 2"),
        (
            CHATML,
            [RIVER[0] | {"files": [{"text": "Hm"}]}, RIVER[1]],
            "the key 'files' of message 1",
        ),
        (CHATML, [RIVER[0], RIVER[1] | {"refusal": "No."}], "the key 'refusal' of message 2"),
        (
            CHATML,
            [said("user", [{"type": "text", "text": "A"}, {"type": "quote", "of": "B"}]), RIVER[1]],
            "part 2 of message 1, whose type is 'quote'",
        ),
        (
            CHATML,
            [QUESTION, said("assistant", [{"type": "tool_use", "name": "tides", "why": "Hm"}])],
            "the key 'why' of message 2",
        ),
        (
            FIRST_CALL,
            with_tools(QUESTION, calling(BREST, ("b", "tides", {"port": "Brest"}))),
            "tool call 2 in message 2, to 'tides'",
        ),
        (
            CHATML.replace("c.function.arguments", "''"),
            with_tools(QUESTION, calling(("a", "tides", {"hour": 6}))),
            "the arguments of the tool call in message 2",
        ),
        (
            CALLS_OR_TEXT,
            with_tools(QUESTION, calling(BREST, content="I will look.")),
            "the text beside the tool call in message 2",
        ),
        (
            NO_TOOLS,
            with_tools(QUESTION, calling(BREST)),
            "the definition of the tool 'tides', which",
        ),
        (
            template(head="{{ (tools or [])[:1] | tojson }}"),
            with_tools(*RIVER, tools=[TIDES, tool(having(), name="winds")]),
            "the definition of the tool 'winds'",
        ),
        (
            NO_TOOLS,
            with_tools(said("system", "You know tides."), QUESTION, calling(BREST)),
            "the definition of the tool 'tides', which",
        ),
        (template("{{ m.content.strip('.') }}"), RIVER, "message 1"),
        (template("{{ m.content[:30] }}"), dialogue("Nile " * 20, "Yes."), "message 1"),
        (template("{{ m.content.replace('Nile', '') }}"), RIVER, "message 2"),
        (THINKING, dialogue("A?", "Well, <think>hm</think> yes."), "some of message 2"),
        (THINKING, dialogue("A?", "The tag </think> closes.", "B?", "No."), "some of message 2"),
        (CHATML, {"messages": RIVER, "documents": [{"text": "Rivers flow."}]}, "document 1"),
        (
            CHATML,
            {"messages": RIVER, "chat_template_kwargs": {"custom_instructions": "Be brief."}},
            "the key 'custom_instructions' of chat_template_kwargs",
        ),
    ],
)
@pytest.mark.parametrize("labels", ["assistant", "all"])
def test_what_is_missing_is_named(labelled, source, row, words, labels):
    with pytest.raises(tokmill.DataError, match=f"row 0: .*the chat template leaves out {words}"):
        labelled([row], source, labels=labels)


def test_text_that_a_template_takes_for_reasoning_needs_all_turns(labelled):
    row = with_tools(QUESTION, calling(BREST, content="I will look."), result("a", "6"), ANSWER)
    with pytest.raises(tokmill.DataError, match=r"beside the tool call in message 2.*--turns all"):
        labelled([row], PREAMBLES)
    assert labelled([row], PREAMBLES, turns="all")[0]["learnt"][0].startswith("I will look.")
    labelled([row], PREAMBLES, labels="last")
    assert labelled.summary["notes"] == {"reasoning_left_out": 1}


def test_metadata_and_copies_are_not_missed(labelled):
    about = {"id": "m1", "createdAt": "2025-01-01", "lang": "en", "toxic": False, "score": 3.5}
    rows = [
        RIVER,
        [message | about for message in RIVER],
        [*RIVER[:3], RIVER[3] | {"action": "Po", "annotations": [], "refusal": None}],
        {"messages": RIVER, "chat_template_kwargs": {"reasoning_effort": "low", "remark": "Hm"}},
        [message | {"remark": "checked twice"} for message in RIVER],
    ]
    made = labelled(rows, ignore_key="remark")
    assert [row["labels"] for row in made] == [made[0]["labels"]] * len(rows)
    assert labelled.summary["notes"] == {}


def test_a_command_that_restates_a_call_is_a_copy(labelled):
    (row,) = labelled([[QUESTION, calling(BREST, action="tides --port Brest")]])
    assert row["learnt"] == ['<call>tides{"port": "Brest"}</call><|im_end|>']
    with pytest.raises(tokmill.DataError, match="the key 'action'"):
        labelled([[QUESTION, calling(BREST, action="tides --port Cadiz")]])


def test_what_a_template_quotes_in_its_error_stays_out_of_the_summary(labelled):
    source = "{{ raise_exception('Bad message: ' + messages[0].content) }}"
    labelled([RIVER], source, on_bad_row="skip")
    assert "the chat template failed" in str(labelled.summary)
    assert "Name a river" not in str(labelled.summary)


def test_a_key_that_the_template_writes_is_no_fault(labelled):
    planned = [RIVER[0], RIVER[1] | {"plan": "Think of Egypt. "}]
    (row,) = labelled([planned], template("{{ m.plan }}{{ m.content }}"))
    assert row["learnt"] == ["Think of Egypt. The Nile.<|im_end|>"]


def test_a_text_that_looks_like_a_mark_is_only_text(labelled):
    text = "!~0~0^ and !~0~1$ and !~1~2^"
    (row,) = labelled([[said("user", text, id="1"), said("assistant", text)]])
    assert row["learnt"] == [f"{text}<|im_end|>"]


def test_a_template_that_marks_would_mislead_is_searched(labelled):
    counting = template(
        "{{ m.content | length }}:{% if m.role != 'critic' %}{{ m.content }}{% endif %}"
    )
    rows = [RIVER, [RIVER[0], said("critic", "The Nile."), RIVER[1]]]
    kept, lost = labelled(rows, counting, labels="all", on_bad_row="skip")
    assert "9:The Nile." in kept["text"]
    assert lost["_status"] == "rejected"


@pytest.mark.parametrize(
    ("source", "row", "note"),
    [
        (NO_TOOLS, with_tools(*RIVER), "tools_left_out"),
        (
            NO_TOOLS,
            with_tools(said("system", "tides: Look up the tides"), QUESTION, calling(BREST)),
            "tools_left_out",
        ),
        (
            template(head="{% for t in tools or [] %}{{ t.function.name }}{% endfor %}"),
            with_tools(*RIVER),
            "tool_details_left_out",
        ),
        (CHATML, {"messages": RIVER, "images": ["nile.png"], "videos": []}, "media_left_out"),
        (CHATML, [RIVER[0] | {"name": "Ann"}, RIVER[1]], "names_left_out"),
        (CHATML, [RIVER[0], RIVER[1] | {"thinking": "Egypt."}], "reasoning_left_out"),
        (
            CHATML,
            [RIVER[0], said("assistant", [{"type": "redacted_thinking"}, "Nile"])],
            "reasoning_left_out",
        ),
        (THINKING, dialogue("A?", "<think>Hm.</think>One.", "B?", "Two."), "reasoning_left_out"),
        (THINKING, dialogue("A?", "Hm.\n</think>\nOne.", "B?", "Two."), "reasoning_left_out"),
    ],
)
def test_what_is_left_out_by_design_is_counted(labelled, source, row, note):
    labelled([row, RIVER], source)
    assert labelled.summary["notes"] == {note: 1}


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        (THINKING, ["--labels last --turns all", "--template-arg keep_thinking=true"]),
        (CHATML, ["--chat-template FILE"]),
    ],
)
def test_the_flags_that_would_keep_reasoning(labelled, source, flags):
    labelled([[RIVER[0], RIVER[1] | {"reasoning_content": "Egypt."}, *RIVER[2:]]], source)
    assert labelled.summary["reasoning_flags"] == flags


@pytest.mark.parametrize(
    "options", [{"labels": "last", "turns": "all"}, {"template_arg": "keep_thinking=true"}]
)
def test_those_flags_do_keep_it(labelled, options):
    row = [RIVER[0], RIVER[1] | {"reasoning_content": "Egypt."}, *RIVER[2:]]
    made = labelled([row], THINKING, **options)
    assert made[0]["learnt"][0] == "<think>Egypt.</think>The Nile.<|im_end|>"
    assert labelled.summary["notes"] == {}


def test_text_beside_a_call_is_learnt_and_the_result_before_it_is_not(labelled, tmp_path):
    model = marked_words.model_with(RESULTS_IN_TURN, tmp_path / "model")
    row = with_tools(QUESTION, calling(BREST, content="I looked."), result("a", "06:12"), ANSWER)
    (made,) = labelled([row], folder=model)
    call = '<call>tides{"port": "Brest"}</call><|result|>'
    assert made["learnt"] == [call, "I looked.<|im_end|>", "At 06:12.<|im_end|>"]


def test_results_under_a_key_of_the_reply_are_never_learnt(labelled):
    reply = ANSWER | {"tool_responses": [{"response": "Six"}]}
    source = template("{{ m.tool_responses }}{{ m.content }}")
    with pytest.raises(tokmill.DataError, match="tool_responses of message 2 within a reply"):
        labelled([[QUESTION, reply]], source)


def test_the_forms_that_a_template_knows_are_used(labelled, tmp_path):
    source = template("{{ m.content }}{{ m.tools }}" + _CALLS, head="").replace(
        "{{ m.role }}", "<|{{ m.role }}|>"
    )
    model = marked_words.model_with(source + "{# <|observation|> #}", tmp_path / "model")
    row = with_tools(said("system", "Hi."), QUESTION, calling(BREST), result("a", "6"), ANSWER)
    (made,) = labelled([row], folder=model)
    assert "Look up the tides" in made["text"]
    assert "<|observation|>\n6" in made["text"]

    (made,) = labelled([[QUESTION, calling(BREST), said("function", "6"), ANSWER]], KNOWN_ROLES)
    assert "<|im_start|>tool\n6" in made["text"]
