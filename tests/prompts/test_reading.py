"""These tests count other APIs' bodies, media and repeated messages, and the parts of a prompt."""

import base64
import copy
import io
import json

import pytest
from PIL import Image

from tests.prompts.samples import QUESTION, TIDES, TOOL_TURNS, calling, result, said, t
from tokmill import count_request
from tokmill.calls.content.requests import read_request
from tokmill.prompts.counting import renderer_for
from tokmill.prompts.renderer import PROMPT_PARTS

FUNCTION = TIDES["function"]
SYSTEM = said("system", "Be brief.")
AS_OPENAI = {"messages": [SYSTEM, *TOOL_TURNS[:3]], "tools": [TIDES]}


def png(side):
    file = io.BytesIO()
    Image.effect_noise((side, side), 50).save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


PNG = png(100)
URL = f"data:image/png;base64,{PNG}"
ANTHROPIC_IMAGE = {"type": "image", "source": {"type": "base64", "data": PNG}}


def test_gemini_and_bedrock_read_as_openai():
    ask = [{"text": QUESTION["content"]}]
    arguments = {"port": "Brest"}
    gemini = {
        "systemInstruction": {"parts": [{"text": "Be brief."}]},
        "contents": [
            {"parts": ask},
            {"role": "model", "parts": [{"functionCall": {"name": "tides", "args": arguments}}]},
            {"parts": [{"functionResponse": {"name": "tides", "response": "06:12"}}]},
        ],
        "tools": [{"functionDeclarations": [FUNCTION]}],
    }
    use = {"toolUseId": "a", "name": "tides", "input": arguments}
    answer = {"toolUseId": "a", "content": [{"text": "06:12"}]}
    spec = {"name": "tides", "description": FUNCTION["description"]}
    bedrock = {
        "system": [{"text": "Be brief."}],
        "messages": [
            said("user", ask),
            said("assistant", [{"toolUse": use}]),
            said("user", [{"toolResult": answer}]),
        ],
        "toolConfig": {
            "tools": [{"toolSpec": spec | {"inputSchema": {"json": FUNCTION["parameters"]}}}]
        },
    }
    expected = count_request(AS_OPENAI, model="gpt-4o")
    assert count_request(gemini, model="gpt-4o") == expected
    assert count_request(bedrock, model="gpt-4o") == expected
    searching = gemini | {"tools": [{"googleSearch": {}}]}
    assert count_request(searching, model="gpt-4o").reasons == ("built-in tool",)


@pytest.mark.parametrize(
    "item",
    [
        said("user", [ANTHROPIC_IMAGE]),
        said("user", [{"type": "image", "image": PNG}]),
        said("user", [{"image": {"source": {"bytes": base64.b64decode(PNG)}}}]),
        said("user", [{"inlineData": {"mimeType": "image/png", "data": PNG}}]),
        said("user", [{"type": "screenshot", "shots": [{"data": PNG}]}]),
        said("user", "Look.", images=[PNG]),
        said("user", [{"type": "tool_result", "content": [ANTHROPIC_IMAGE]}]),
        said("user", [{"type": "tool-result", "output": {"value": [{"data": PNG}]}}]),
        said("user", [{"functionResponse": {"response": {}, "parts": [{"data": PNG}]}}]),
        {"type": "function_call_output", "output": [{"type": "input_image", "image_url": URL}]},
        {"type": "computer_call_output", "output": {"image_url": URL}},
        {"type": "image_generation_call", "id": "ig", "result": PNG},
    ],
)
def test_an_image_is_an_image_wherever_it_stands(item):
    request = read_request({"input": [item]})
    parts = renderer_for("gpt-4o", None, "billed").tokens_by_part(request, set())
    assert parts["images"] == 85 + 170
    assert sum(parts.values()) < 300 < t(PNG)


def test_every_openai_model_with_a_price_has_a_counter():
    from genai_prices.data import providers

    (openai,) = (provider for provider in providers if provider.id == "openai")
    assert [m.id for m in openai.models if not renderer_for(m.id, None, "billed")] == []
    assert count_request([QUESTION], model="gpt-6-astra").estimated


@pytest.mark.parametrize(
    ("body", "tokens"),
    [
        ({"model": "text-embedding-3-small", "input": "red fox"}, 2),
        ({"model": "text-embedding-3-small", "input": ["red fox", "owl"]}, 3),
        ({"model": "text-embedding-3-small", "input": [[5, 6], [7, 8]]}, 4),
        ({"model": "text-embedding-ada-002", "input": [5, 6, 7]}, 3),
        ({"model": "gpt-3.5-turbo-instruct", "prompt": "red fox"}, 2),
    ],
)
def test_text_with_no_framing(body, tokens):
    counted = count_request(body)
    assert counted.tokens == tokens
    assert counted.reasons == ()


def test_what_repeats_counts_as_it_does_afresh(monkeypatch):
    monkeypatch.setattr("tokmill.calls.content.shared_parts._MOST_BYTES", 5000)
    parallel = calling(("a", "tides", '{"port": "Vigo"}'), ("b", "tides", "{}"))
    turns = [SYSTEM, *TOOL_TURNS, parallel, result("b", "no"), result("a", "7"), *TOOL_TURNS] * 2
    bodies = [{"messages": turns[:end], "tools": [TIDES]} for end in range(1, len(turns))]

    def counts():
        return [count_request(body, model=m) for body in bodies for m in ("gpt-4o", "gpt-5")]

    remembered = counts()
    monkeypatch.setattr("tokmill.calls.content.shared_parts._pack", int)  # nothing is remembered
    assert remembered == counts()


def test_a_caller_may_change_its_body_afterwards():
    body = copy.deepcopy({"messages": TOOL_TURNS * 2, "tools": [TIDES], "model": "gpt-4"})
    body["tools"][0]["function"]["name"] = "only_here"
    same = copy.deepcopy(body)
    read_request(body)
    body["tools"][0]["function"]["parameters"]["properties"].clear()
    assert count_request(same).tokens > count_request(body).tokens


def test_the_parts_of_a_hosted_prompt():
    body = {"messages": [SYSTEM, *TOOL_TURNS], "tools": [TIDES]}
    parts = renderer_for("gpt-4o", None, "billed").tokens_by_part(read_request(body), set())
    whole = count_request(body, model="gpt-4o").tokens
    assert parts["tools"] == whole - count_request(body["messages"], model="gpt-4o").tokens
    assert parts["system"] == 4 + t("Be brief.")
    assert parts["framing"] == 3
    assert parts["tool_results"] == 5 + t("tides") + t("06:12")
    assert parts["last_message"] == 4 + t("And in Cádiz?")
    assert sum(parts.values()) == whole


@pytest.mark.parametrize(("model", "rules"), [("gpt-oss-20b", "billed"), ("gpt-4", "cookbook")])
def test_parts_add_up_on_real_requests(reference_data, model, rules):
    renderer = renderer_for(model, None, rules)
    for line in (reference_data / "chat/billed.jsonl").read_bytes().splitlines()[::20]:
        request = read_request(json.loads(line)["request"])
        parts = renderer.tokens_by_part(request, set())
        assert tuple(parts) == PROMPT_PARTS
        assert min(parts.values()) >= 0
        assert sum(parts.values()) == renderer.prompt_tokens(request, set())
