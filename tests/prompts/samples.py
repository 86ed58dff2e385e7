"""This module makes up pieces of requests, and counts their text with tiktoken."""

from hypothesis import strategies as st

from tests.oracles import tiktoken_encoding


def t(text, encoding="o200k_base"):
    """Count the tokens of a text, as tiktoken does."""
    return len(tiktoken_encoding(encoding).encode_ordinary(text))


def said(role, content, **fields):
    return {"role": role, "content": content, **fields}


def calling(*calls, **fields):
    """Return an assistant's message that makes calls. Each is an id, a name and arguments."""
    listed = [
        {"id": id_, "type": "function", "function": {"name": name, "arguments": arguments}}
        for id_, name, arguments in calls
    ]
    return {"role": "assistant", "tool_calls": listed, **fields}


def result(call_id, content):
    return said("tool", content, tool_call_id=call_id)


def tool(parameters, name="tides", description="Look up the tides"):
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def having(**properties):
    """Return the schema of an object with these properties."""
    return {"type": "object", "properties": properties}


QUESTION = said("user", "When is high tide in Brest?")
TIDES = tool(having(port={"type": "string", "description": "Its name"}) | {"required": ["port"]})
TOOL_TURNS = [
    QUESTION,
    calling(("a", "tides", '{"port": "Brest"}')),
    result("a", "06:12"),
    said("assistant", "At 06:12."),
    said("user", "And in Cádiz?"),
]

words = st.sampled_from(["", " ", "a", "null", "Two words.", "é\n", "one\r\ntwo\n\n", 'say "x"'])
json_values = st.recursive(
    st.none() | st.booleans() | st.integers(-5, 500) | st.just(1.5) | words,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, max_size=2),
    max_leaves=3,
)
_types = st.sampled_from(["string", "integer", "number", "boolean", "array", "object", "null"])


def _schema(inner):
    """Return a strategy for schemas, whose subschemas come from `inner` if that is given."""
    optional = {
        "type": _types | st.just("object") | st.lists(_types, max_size=3),
        "title": words,
        "description": words,
        "default": json_values,
        "enum": st.lists(json_values, max_size=3),
        "examples": st.lists(json_values, max_size=2),
        "nullable": st.booleans(),
        "required": st.lists(st.sampled_from("ab"), max_size=2),
    }
    if inner is not None:
        optional["items"] = inner
        optional["oneOf"] = st.lists(inner, max_size=2)
        optional["anyOf"] = st.lists(inner, max_size=2)
        optional["properties"] = st.dictionaries(st.sampled_from("abc"), inner, max_size=2)
    return st.fixed_dictionaries({}, optional=optional)


schemas = _schema(_schema(_schema(None)))
