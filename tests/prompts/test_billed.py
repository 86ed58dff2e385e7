"""These tests hold the counts for OpenAI's hosted models to the rules that its bills show."""

import base64
import collections
import contextlib
import copy
import io
import json
import random

import pytest
from PIL import Image

from tests.prompts.samples import (
    QUESTION,
    TIDES,
    TOOL_TURNS,
    calling,
    having,
    result,
    said,
    t,
    tool,
)
from tokmill.prompts.counting import count_request
from tokmill.prompts.openai.declarations import declarations

QUESTION_TOKENS = t(QUESTION["content"])
DECLARED = "// Look up the tides\ntype tides = (_: {\n// Its name\nport: string,\n}) => any;\n\n"
NAMESPACE = (
    f"# Tools\n\n## functions\n\nnamespace functions {{\n\n{DECLARED}}} // namespace functions"
)
FLAT_TIDES = {"type": "function", **TIDES["function"]}


def count(model, messages=(QUESTION,), **body):
    return count_request({"model": model, "messages": list(messages), **body})


def added(model, messages=(QUESTION,), **body):
    """Count what a Chat Completions request costs beyond the question alone."""
    return count(model, messages, **body).tokens - count(model).tokens


def added_to_input(model, items=(QUESTION,), **body):
    """Count what a Responses request costs beyond the question alone."""
    return count_request({"input": list(items), **body}, model=model).tokens - count(model).tokens


@pytest.mark.parametrize(
    ("model", "encoding", "framing"),
    [
        ("gpt-3.5-turbo-0301", "cl100k_base", 3 + 3 * 5),
        ("gpt-35-turbo", "cl100k_base", 3 + 3 * 4),
        ("gpt-4-turbo-2024-04-09", "cl100k_base", 3 + 3 * 4),
        ("azure/GPT-4o", "o200k_base", 3 + 3 * 4),
        ("ft:gpt-4.1-mini:acme::x1", "o200k_base", 3 + 3 * 4),
        ("o3-mini", "o200k_base", 2 + 3 * 4),
        ("gpt-5.4-mini", "o200k_base", 2 + 3 * 4 + 2),
    ],
)
def test_framing(model, encoding, framing):
    messages = [said("developer", "Sé breve."), said("assistant", "log: <|endoftext|>"), QUESTION]
    expected = framing + sum(t(message["content"], encoding) for message in messages)
    assert count(model, messages).tokens == expected
    assert count_request({"input": messages}, model=model).tokens == expected


def test_the_shapes_of_one_request_agree():
    system = said("system", "Be brief.")
    parts = ["When is high ti", "de in Brest?"]
    shapes = [
        [system, QUESTION],
        json.dumps({"messages": [system, QUESTION | {"name": None, "tool_calls": []}]}),
        [system, said("User", [{"type": "text", "text": part} for part in parts])],
        [{"from": "system", "value": "Be brief."}, {"from": "human", "value": "".join(parts)}],
        {"instructions": "Be brief.", "input": "".join(parts), "model": "gpt-4"},
    ]
    for shape in shapes:
        counted = count_request(shape, model="gpt-4o")
        assert counted.tokens == 11 + t("Be brief.") + QUESTION_TOKENS
        assert not counted.estimated


def test_names():
    named = [QUESTION | {"name": "user"}]
    assert added("gpt-4", named) == 2
    assert added("gpt-4o", named) == 1
    assert added("gpt-3.5-turbo-0301", named) == 0


def test_tool_definitions():
    definitions = t("definitions\n" + DECLARED.rstrip())
    assert added("gpt-4o", tools=[TIDES]) == 4 + t(NAMESPACE) - 1
    assert added("gpt-4o", functions=[TIDES["function"]]) == 4 + t(NAMESPACE) - 1
    assert added("o3", tools=[TIDES]) == 4 + t(NAMESPACE)
    assert added("gpt-5", tools=[TIDES]) == definitions + 95
    with_system = [said("system", "Be brief"), QUESTION]
    assert added("gpt-4o", with_system, tools=[TIDES]) == 4 + t(f"Be brief\n\n{NAMESPACE}") - 1
    assert (
        added("gpt-5", with_system, tools=[TIDES]) == 4 + t("Be brief\n\n") - 1 + definitions + 95
    )
    assert added_to_input("gpt-4o", tools=[FLAT_TIDES]) == t(NAMESPACE) - 3
    assert added_to_input("gpt-5", tools=[FLAT_TIDES]) == definitions + 13
    assert (
        added_to_input("gpt-5", tools=[FLAT_TIDES], parallel_tool_calls=False) == definitions + 91
    )


def test_tool_choice():
    def cost(model, choice):
        return added(model, tools=[TIDES], tool_choice=choice) - added(model, tools=[TIDES])

    named = {"type": "function", "function": {"name": "tides"}}
    assert cost("gpt-4o", "auto") == 0
    assert cost("gpt-4o", "none") == 1
    assert cost("gpt-4o", named) == 7 + t(".tides")
    assert cost("gpt-5", named) == 0


@pytest.mark.parametrize(
    ("member", "text"),
    [
        ({"enum": ["m", 1, None]}, '{ a?: "m" | 1 | null }'),
        ({"type": "array", "items": {"type": "integer"}}, "{ a?: number[] }"),
        ({"anyOf": [{"const": "x"}, {"type": "null"}]}, '{ a?: "x" | null }'),
        ({"type": ["string", "null"]}, "{ a?: string | null }"),
        ({"type": "string", "default": None}, "{\na?: string, // default: null\n}"),
        ({"title": "A", "description": " x \n\n y"}, "{\n// A\n//\n// x\n// y\na?: any,\n}"),
        (
            {"anyOf": [{"type": "string", "format": "date"}, {"type": "null"}]},
            '{\na?:\n | string // format: "date"\n | null\n,\n}',
        ),
        (
            {"type": "array", "items": {"$ref": "#/$defs/Port"}},
            "{\na?: Array<\n// Port\n{ b?: boolean }\n>,\n}",
        ),
    ],
)
def test_declarations(member, text):
    port = having(b={"type": "boolean"}) | {"title": "Port"}
    function = {"name": "f", "parameters": having(a=member) | {"$defs": {"Port": port}}}
    assert declarations([function], set(), "chat") == f"type f = (_: {text}) => any;\n\n"


def test_a_call_and_its_result():
    turns = TOOL_TURNS[:3]
    texts = t('{"port":"Brest"}') + t("06:12")
    names = t("functions.tides") + t("tides")
    assert added("gpt-4o", turns) == 12 + names + texts
    assert added("gpt-5", turns) == 18 + names + texts
    call = {"type": "function_call", "call_id": "a", **turns[1]["tool_calls"][0]["function"]}
    items = [QUESTION, call, {"type": "function_call_output", "call_id": "a", "output": "06:12"}]
    as_sent = t('{"port": "Brest"}') + t("06:12")
    assert added_to_input("gpt-4o", items) == 11 + 2 * t("tides") + as_sent
    assert added_to_input("gpt-5.4", items) == 18 + 2 * t("functions.tides") + texts


def test_parallel_calls_are_billed_as_one():
    calls = calling(("a", "tides", '{"port": "Vigo"}'), ("b", "wind", "{}"))
    turns = [QUESTION, calls, result("a", '{\n  "high": 6\n}'), result("b", "légère")]
    uses = (
        '{"tool_uses":[{"recipient_name":"functions.tides","parameters":{"port":"Vigo"}},'
        '{"recipient_name":"functions.wind","parameters":{}}]}'
    )
    assert added("gpt-4o", turns) == 20 + t(uses) + t('[{"high": 6}, "légère"]')
    assert count("gpt-4o", turns).reasons == ("guessed rule: escaping in parallel results",)


def test_response_formats():
    members = having(default={"type": "number", "minimum": 0, "default": 1, "title": "é"})
    schema = members | {"required": ["default"], "additionalProperties": False}
    described = {"name": "tide", "description": "One tide", "schema": schema}
    text = t(
        "# Response Formats\n\n## tide\n\n// One tide\n"
        '{"type":"object","properties":{"default":{"type":"number","title":"\\u00e9"}}}'
    )
    layout = {"type": "json_schema", "json_schema": described}
    assert added("gpt-4o", response_format=layout) == 4 + text + t("tide") + 2
    assert added("gpt-5", response_format=layout) == 4 + text
    assert (
        added_to_input("gpt-4o", text={"format": {"type": "json_schema", **described}}) == text + 1
    )
    assert added("gpt-4o", response_format={"type": "json_object"}) == 0


def showing(url, **fields):
    """Return messages that ask the question about an image."""
    parts = [{"type": "text", "text": QUESTION["content"]}]
    return [said("user", [*parts, {"type": "image_url", "image_url": {"url": url, **fields}}])]


@pytest.mark.parametrize(
    ("model", "size", "kind", "detail", "tokens"),
    [
        ("gpt-4o", (100, 100), "GIF", "auto", 255),
        ("gpt-4o", (1024, 1024), "JPEG", "high", 765),
        ("gpt-4o", (2048, 4096), "PNG", "high", 1105),
        ("gpt-4o", (2048, 4096), "PNG", "low", 85),
        ("gpt-4o-mini", (513, 512), "WEBP", "auto", 2833 + 2 * 5667),
        ("gpt-5", (1024, 1024), "PNG", "auto", 630),
        ("gpt-5-nano", (1024, 1024), "PNG", "auto", 1536),
        ("gpt-5-nano", (1800, 2400), "PNG", "auto", 1452 * 3 // 2),
        ("gpt-5.5", (2048, 2048), "PNG", "high", 3000),
        ("gpt-5.6-sol", (1024, 1024), "PNG", "high", 1229),
        ("gpt-5.2", (2048, 2048), "PNG", "low", 4916),
        ("gpt-4.1-mini", (1024, 1024), "PNG", "high", 1659),
    ],
)
def test_inline_images(model, size, kind, detail, tokens):
    data = io.BytesIO()
    Image.new("L", size).save(data, kind)
    url = f"data:image/{kind.lower()};base64,{base64.b64encode(data.getvalue()).decode()}"
    assert added(model, showing(url, detail=detail)) == tokens


@pytest.mark.parametrize(
    ("model", "messages", "body", "reason"),
    [
        ("gpt-4o", showing("https://example.invalid/a.png"), {}, "image URL"),
        ("gpt-4o", showing("data:image/png;base64,AAAA"), {}, "unreadable image"),
        ("gpt-4o", [said("user", [{"type": "input_audio"}])], {}, "audio"),
        ("gpt-4o", [said("user", [{"type": "hologram"}])], {}, "unknown part"),
        ("gpt-4o", [said("narrator", "Once")], {}, "unknown role"),
        ("gpt-4o", TOOL_TURNS[:2], {}, "guessed rule: tool call or result on its own"),
        ("gpt-5", [QUESTION | {"name": "ann"}], {}, "guessed rule: name"),
        ("o3", [said("assistant", "Hello"), QUESTION], {}, "guessed rule: earlier reply"),
        ("o1-mini", [QUESTION], {}, "guessed rule: framing of this model"),
        ("gpt-5", [QUESTION], {"tools": [{"type": "web_search"}]}, "built-in tool"),
        ("gpt-5", [QUESTION], {"previous_response_id": "r"}, "server-side state"),
        ("gpt-5", [QUESTION], {"tools": [tool(having(a={"$ref": "#"}))]}, "recursive schema"),
    ],
)
def test_estimates_say_why(model, messages, body, reason):
    counted = count(model, messages, **body)
    assert counted.estimated
    assert counted.reasons == (reason,)


def test_a_low_detail_image_needs_no_size():
    assert not count("gpt-4o", showing("https://example.invalid/a.png", detail="low")).estimated


@pytest.mark.parametrize("model", ["gpt-4o", "gpt-oss-20b"])
def test_deep_schemas_are_refused(model):
    schema = {}
    for _ in range(5000):
        schema = having(a=schema)
    with pytest.raises(ValueError, match="nested more than 64 levels"):
        count(model, tools=[tool(schema)])
    with pytest.raises(ValueError, match="nested more than 64 levels"):
        count(model, response_format={"type": "json_schema", "name": "x", "schema": schema})


def test_schemas_that_double_at_each_level_end():
    below = [{"$ref": f"#/$defs/{level + 1}"} for level in range(28)]
    levels = {str(level): having(a=ref, b=ref) for level, ref in enumerate(below)}
    with pytest.raises(ValueError, match="too large once its references are expanded"):
        count("gpt-4o", tools=[tool(having(a=below[0]) | {"$defs": levels})])
    schema = {}
    for _ in range(30):
        schema = having(a=schema) | {"type": ["object", "string", "null", "object"]}
    assert count("gpt-4o", tools=[tool(schema)]).tokens < 1000


@pytest.mark.parametrize(
    ("rules", "model", "framing"),
    [
        ("cookbook", "gpt-4", 3 + 2 * (3 + 1) + 2 + 1),
        ("cookbook", "gpt-3.5-turbo-0301", 3 + 2 * (4 + 1) + 2 - 1),
        ("golc", "gpt-4", 2 * 3 + 1),
        ("golc", "gpt-3.5-turbo-0301", 2 * 4 - 1),
    ],
)
def test_simple_formulas(rules, model, framing):
    messages = [said("user", "hello"), said("function", "yes", name="get_time")]
    assert count_request(messages, model=model, rules=rules).tokens == framing + 2


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"model": "house-model", "messages": [QUESTION]}, "'house-model' is not known"),
        ({"messages": [QUESTION]}, "no model is named"),
        ({"model": "gpt-4o", "messages": []}, "no messages"),
        ({"model": "gpt-4o", "text": "hi"}, "neither messages nor input"),
        ({"model": "gpt-4o", "messages": [{"content": "hi"}]}, "role of message 1 is missing"),
        ({"model": "gpt-4o", "messages": [said("user", 7)]}, "content of message 1 is not text"),
        ("{", "not valid JSON"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_requests(body, words):
    with pytest.raises(ValueError, match=words):
        count_request(body)


def containers_and_keys(container):
    """Yield each value's list or dict and its key there, at every depth."""
    keys = range(len(container)) if isinstance(container, list) else container
    for key in keys:
        yield container, key
        if isinstance(container[key], list | dict):
            yield from containers_and_keys(container[key])


def test_any_damage_gives_a_count_or_a_value_error():
    schema = having(a={"anyOf": [{"$ref": "#/x"}], "oneOf": [{"enum": [1], "type": ["null"]}]})
    chat = {
        "messages": [said("system", "Hi", name="x"), *TOOL_TURNS, *showing("data:,")],
        "tools": [TIDES, tool(schema)],
        "tool_choice": {"function": {"name": "tides"}},
        "response_format": {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}},
    }
    items = [
        {"type": "function_call", "id": "i", "call_id": "a", "name": "f", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "a", "output": [{"type": "input_image"}]},
    ]
    responses = {"input": items, "instructions": "Hi", "reasoning": {"effort": "low"}, "text": {}}
    rng = random.Random(0)
    counted = 0
    for _ in range(3000):
        body = copy.deepcopy(rng.choice([chat, chat, responses]))
        container, key = rng.choice(list(containers_and_keys(body)))
        container[key] = rng.choice([None, 3, True, "", "x", [], [[]], [None], {}, {"x": []}])
        with contextlib.suppress(ValueError):
            model = rng.choice(["gpt-3.5-turbo", "gpt-4o", "gpt-5-nano", "gpt-oss-20b"])
            rules = rng.choice(["billed", "billed", "cookbook"])
            if count_request(body, model=model, rules=rules).tokens > 0:
                counted += 1
    assert 1000 < counted < 3000


def test_recorded_bills(reference_data):
    rows = collections.Counter()
    exact = collections.Counter()
    for row in map(json.loads, (reference_data / "chat/billed.jsonl").read_bytes().splitlines()):
        tokens = count_request(row["request"], model=row["model"]).tokens
        rows.update([row["kind"], "all"])
        if tokens in row["usage"].values():
            exact.update([row["kind"], "all"])
    least_percent = {"all": 97, "text": 99, "tools": 96, "tool_calls": 98, "response_format": 99}
    for kind, percent in least_percent.items():
        assert 100 * exact[kind] // rows[kind] >= percent, kind


def test_what_a_reference_only_reads_counts_towards_its_limit():
    target = {"type": "object", "required": [f"n{n}" for n in range(50_000)]}
    schema = having(**{f"p{n}": {"$ref": "#/$defs/x"} for n in range(1000)})
    with pytest.raises(ValueError, match="too large once its references are expanded"):
        count("gpt-4o", tools=[tool(schema | {"$defs": {"x": target}})])


def count_with_format(schema):
    return count("gpt-4o", response_format={"type": "json_schema", "name": "x", "schema": schema})


def test_null_members_of_an_exported_struct_are_absent():
    port = {"type": "string"}
    clean = having(port=port)
    padded = having(port=port | {"format": None}, city=None)
    assert count("gpt-4o", tools=[tool(padded)]) == count("gpt-4o", tools=[tool(clean)])
    assert count("gpt-4o", tools=[tool(having(a=None))]) == count("gpt-4o", tools=[tool(having())])
    assert count_with_format(having(port=port, city=None)) == count_with_format(clean)


@pytest.mark.parametrize("empty", ["null", "[]", ""])
def test_json_text_that_holds_nothing_is_absent(empty):
    body = {"tools": [TIDES], "tool_choice": {"type": "function", "function": {"name": "tides"}}}
    padded = body | {"functions": empty, "response_format": "null"}
    messages = [QUESTION | {"tool_calls": empty}]
    assert count("gpt-3.5-turbo", messages, **padded) == count("gpt-3.5-turbo", **body)


def test_one_required_tool_is_an_estimate_where_it_costs_more():
    body = {"input": "Hi", "tools": [FLAT_TIDES], "tool_choice": "required"}
    assert count_request(body, model="gpt-4o").reasons == ("guessed rule: one required tool",)
    assert not count_request(body, model="gpt-5").estimated


@pytest.mark.parametrize(("model", "saved"), [("gpt-5", 3), ("gpt-5.2", 3), ("gpt-5.4", 0)])
def test_a_call_item_without_an_id_costs_less_before_gpt_5_4(model, saved):
    def tokens(name, **fields):
        call = {"type": "function_call", "call_id": "a", "name": "tides", "arguments": "{}"}
        output = {"type": "function_call_output", "call_id": "a", "output": "06:12"}
        return count_request({"input": [call | fields, output]}, model=name).tokens

    assert tokens(model, id="fc_1") == tokens("gpt-5.5") == tokens(model) + saved


def responses(model, *items, **body):
    return count_request({"model": model, "input": [QUESTION, *items], **body})


def called(*ports, **fields):
    """Return the Responses items for one turn's calls, and then for their results."""
    call = {"type": "function_call", "name": "tides", **fields}
    calls = [call | {"call_id": port, "arguments": f'{{"port":"{port}"}}'} for port in ports]
    output = {"type": "function_call_output", "output": "Six"}
    return calls + [output | {"call_id": port} for port in ports]


def test_parallel_calls_in_responses():
    def more(model, *items):
        return responses(model, *items).tokens - responses(model).tokens

    assert more("gpt-5", *called("a", "b")) == 2 * more("gpt-5", *called("a"))
    uses = [{"recipient_name": "functions.tides", "parameters": {"port": port}} for port in "abc"]
    as_one = t(json.dumps({"tool_uses": uses}, separators=(",", ":")))
    each = 6 + t("functions.tides") + t("Six")
    assert more("gpt-5.4", *called("a", "b", "c")) == 16 + as_one + 3 * each
    assert more("gpt-4o", *called("a", "b", id="fc_1")) == 2 * more("gpt-4o", *called("a"))
    assert not responses("gpt-4o", *called("a")).estimated
    stored = responses("gpt-4o", *called("a", id="fc_1"))
    assert stored.reasons == ("guessed rule: call item with an id",)


def test_o4_mini_is_billed_for_tools_much_as_gpt_5_is():
    assert added("o4-mini", TOOL_TURNS[:3]) == added("gpt-5", TOOL_TURNS[:3])
    assert added("o4-mini", tools=[TIDES]) == 14 + t("definitions\n" + DECLARED.rstrip())
    assert count("o3", tools=[TIDES]).reasons == ("guessed rule: tools for this model",)


def test_only_chat_repeats_a_description_for_each_type():
    function = tool(having(a={"type": ["string", "null"], "description": "Port"}))["function"]
    assert declarations([function], set(), "chat").count("Port") == 3
    assert declarations([function], set(), "responses").count("Port") == 1


def test_what_a_format_allows_beside_its_properties_is_free():
    plain = count_with_format(having())
    assert count_with_format(having() | {"additionalProperties": {"type": "string"}}) == plain
    assert count_with_format(having() | {"$schema": "draft-07"}) == plain


def test_responses_drops_formats_that_a_strict_function_cannot_have():
    function = tool(having(a={"format": "double"}, b={"format": "date"}))["function"]
    assert declarations([function], set(), "responses").count("format") == 1
    assert declarations([function | {"strict": False}], set(), "responses").count("format") == 2


def test_a_predicted_output_is_marked():
    assert count("gpt-4o", prediction={"content": "Six"}).reasons == ("predicted output",)
