"""These tests hold gpt-oss's prompts equal to those of the package openai-harmony."""

import openai_harmony as harmony
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openai_harmony import Author, Conversation, Message, Role

from tests import oracles
from tests.prompts.samples import (
    QUESTION,
    TIDES,
    calling,
    having,
    result,
    said,
    schemas,
    tool,
    words,
)
from tokmill.calls.content.requests import read_request
from tokmill.prompts.counting import count_request, renderer_for
from tokmill.prompts.openai.harmony_tools import tools_section


@pytest.fixture(scope="module")
def oracle():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TIKTOKEN_ENCODINGS_BASE", str(oracles.fill_tiktoken_cache()))
        return harmony.load_harmony_encoding(harmony.HarmonyEncodingName.HARMONY_GPT_OSS)


def developer(instructions, tools):
    content = harmony.DeveloperContent(instructions=instructions)
    if tools:
        described = [harmony.ToolDescription(**tool["function"]) for tool in tools]
        content.with_function_tools(described)
    return Message.from_role_and_content(Role.DEVELOPER, content)


def assistant(text, channel):
    return Message.from_role_and_content(Role.ASSISTANT, text).with_channel(channel)


def both_ways(kind, text):
    """Return a turn as OpenAI-style messages, and as the oracle's messages."""
    if kind == "user":
        named = Message.from_author_and_content(Author.new(Role.USER, "ann"), text)
        return [said("user", text, name="ann")], [named]
    thought = assistant("Let me see.", "analysis")
    if kind == "answer":
        answer = said("assistant", text, thinking="Let me see.")
        return [answer], [thought, assistant(text, "final")]
    call = assistant('{"a": 1}', "commentary").with_recipient("functions.tides")
    output = Message.from_author_and_content(Author.new(Role.TOOL, "functions.tides"), text)
    return (
        [calling(("c", "tides", '{"a": 1}'), reasoning="Let me see."), result("c", text)],
        [
            thought,
            call.with_content_type("<|constrain|>json"),
            output.with_channel("commentary").with_recipient("assistant"),
        ],
    )


@given(
    st.none() | words,
    st.sampled_from([[], [TIDES]]),
    st.sampled_from(["Low", "Medium", "High"]),
    st.lists(
        st.tuples(st.sampled_from(["user", "answer", "call"]), words | st.just("<|end|>")),
        min_size=1,
        max_size=6,
    ),
)
def test_conversations(oracle, instructions, tools, effort, turns):
    system = harmony.SystemContent(reasoning_effort=harmony.ReasoningEffort(effort))
    ours = [] if instructions is None else [said("system", instructions)]
    theirs = [Message.from_role_and_content(Role.SYSTEM, system)]
    if instructions is not None or tools:
        theirs.append(developer(instructions, tools))
    for kind, text in turns:
        our_messages, their_messages = both_ways(kind, text)
        ours += our_messages
        theirs += their_messages
    ids = oracle.render_conversation_for_completion(Conversation(messages=theirs), Role.ASSISTANT)
    body = {"messages": ours, "tools": tools, "reasoning_effort": effort.lower()}
    counted = count_request(body, model="openai/gpt-oss-120b")
    assert counted.tokens == len(ids)
    assert not counted.estimated
    rendered = renderer_for("gpt-oss-20b", None, "billed").render_prompt(read_request(body))
    assert rendered.ids.tolist() == ids


@settings(max_examples=200)
@given(schemas, words)
def test_tool_schemas(oracle, schema, description):
    tools = [tool(having(a=schema), description=description), tool(schema)]
    expected = oracle.decode(oracle.render(developer(None, tools)))
    ours = tools_section([described["function"] for described in tools])
    assert f"<|start|>developer<|message|>{ours}<|end|>" == expected


def test_a_reply_completes_the_training_sequence(oracle):
    [reply], their_messages = both_ways("answer", "At six.")
    renderer = renderer_for("gpt-oss-20b", None, "billed")
    tokens = renderer.reply_tokens(read_request({"messages": [QUESTION]}), reply, set())
    generation_prompt = oracle.encode("<|start|>assistant", allowed_special="all")
    their_tokens = sum(len(oracle.render(message)) for message in their_messages)
    assert tokens == their_tokens - len(generation_prompt)
