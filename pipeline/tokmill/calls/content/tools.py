"""The tools of a request, as each API defines them, in the shape of Chat Completions."""

from typing import Any

from tokmill.calls.content.shared_parts import Repeats, SharedList
from tokmill.calls.json_values import Object, expect, parsed, parsed_or, present_fields

_OTHER_NAMES_OF_PARAMETERS = (
    *("input_schema", "inputSchema"),
    *("parametersJsonSchema", "parameters_json_schema"),
)
_DECLARATIONS = ("functionDeclarations", "function_declarations")


def read_tools(value: Any, name: str) -> list[Object]:
    """`value` is a list or its JSON text. The result may be shared. ValueError names a fault."""
    if not (listed := expect(parsed_or(value, name, []), list, name)):
        return []
    return _repeated.read_all([listed], name)[0]


def _read(listed: list[Any], _: str) -> list[list[Object]]:
    tools: list[Object] = []
    for item in listed:
        tool = present_fields(parsed(item, "a tool"), "a tool")
        if "cachePoint" in tool:  # it marks the tool before it, as `cache_control` does
            for last in tools[-1:]:
                last["cache_control"] = {"type": "ephemeral"}
        elif key := next(filter(tool.__contains__, _DECLARATIONS), None):
            tools += (_function(present_fields(f, "a tool")) for f in expect(tool[key], list, key))
        elif "toolSpec" in tool:
            tools.append(_function(present_fields(tool["toolSpec"], "a tool")))
        elif (
            tool and all(isinstance(one, dict) for one in tool.values()) and "function" not in tool
        ):
            tools += ({"type": kind} for kind in tool)  # such as Gemini's {"googleSearch": {}}
        elif tool.get("type", "function") == "function" or "input_schema" in tool:
            tools.append(_function(tool))
        else:
            tools.append(tool)
    return [SharedList(tools)]


_repeated = Repeats(_read)


def _function(tool: Object) -> Object:
    flat = {key: value for key, value in tool.items() if key != "type"}
    function = present_fields(tool.get("function", flat), "a tool's function")
    expect(function.get("name"), str, "the name of a tool")
    for key in filter(function.__contains__, _OTHER_NAMES_OF_PARAMETERS):
        function.setdefault("parameters", function.pop(key))
    if "parameters" in function:
        schema = parsed(function["parameters"], "a tool's parameters")
        if isinstance(schema, dict) and list(schema) == ["json"]:  # as Bedrock wraps it
            schema = parsed(schema["json"], "a tool's parameters")
        function["parameters"] = expect(schema, dict, "a tool's parameters")
    wrapper = tool if "function" in tool and "type" in tool else {"type": "function"}
    return wrapper | {"function": function}
