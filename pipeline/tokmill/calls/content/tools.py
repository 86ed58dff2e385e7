"""This module reads the tools of any API's request into the form of Chat Completions."""

from typing import Any

from tokmill.calls.content.shared_parts import CachingReader, SharedList
from tokmill.calls.json_values import Object, expect, parsed, parsed_cell, present_fields

_OTHER_NAMES_OF_PARAMETERS = (
    *("input_schema", "inputSchema"),
    *("parametersJsonSchema", "parameters_json_schema"),
)
_GEMINI_DECLARATIONS = ("functionDeclarations", "function_declarations")


def read_tools(value: Any, name: str) -> list[Object]:
    """Read a list of tools, or its text. Other requests may share the result."""
    items = parsed_cell(value, name, [])
    # One tool stands for a list of one.
    if isinstance(items, dict) and items.keys() & {"name", "function"}:
        items = [items]
    expect(items, list, name)
    if not items:
        return []
    # The whole list is one value to the cache, and its tools are one result.
    (tools,) = _lists_of_tools.read_all([items], name)
    return tools


def _read_list(items: list[Any]) -> list[Object]:
    tools: list[Object] = []
    for item in items:
        tool = present_fields(parsed_cell(item, "a tool"), "a tool")
        if "cachePoint" not in tool:
            tools += _tools_in(tool)
        elif tools:  # Bedrock's cache point marks the tool before it, as `cache_control` does
            tools[-1]["cache_control"] = {"type": "ephemeral"}
    return SharedList(tools)


_lists_of_tools = CachingReader(lambda items, _: [_read_list(items)])


def _tools_in(item: Object) -> list[Object]:
    """Return the tools that one item of the list defines. An item of Gemini's may have several."""
    for key in _GEMINI_DECLARATIONS:
        if key in item:
            functions = expect(item.pop(key), list, key)
            tools = [_function_tool(present_fields(function, "a tool")) for function in functions]
            return tools + _tools_in(item) if item else tools
    if "toolSpec" in item:  # as Bedrock has it
        return [_function_tool(present_fields(item["toolSpec"], "a tool"))]
    has_only_objects = item and all(isinstance(value, dict) for value in item.values())
    if has_only_objects and "function" not in item:  # such as Gemini's {"googleSearch": {}}
        return [settings | {"type": kind} for kind, settings in item.items()]
    if item.get("type", "function") == "function" or "input_schema" in item:
        return [_function_tool(item)]
    return [item]


def _function_tool(tool: Object) -> Object:
    # Only Chat Completions nests the function. The other APIs have its fields in the tool itself.
    flat = {key: value for key, value in tool.items() if key != "type"}
    function = present_fields(tool.get("function", flat), "a tool's function")
    expect(function.get("name"), str, "the name of a tool")
    for key in _OTHER_NAMES_OF_PARAMETERS:
        if key in function:
            function.setdefault("parameters", function.pop(key))
    if "parameters" in function:
        function["parameters"] = _parameters(function["parameters"])
    wrapper = tool if "function" in tool else {}
    if "type" not in wrapper:
        wrapper = {"type": "function"} | wrapper
    return wrapper | {"function": function}


def _parameters(value: Any) -> Object:
    what = "a tool's parameters"
    schema = parsed_cell(value, what)
    if isinstance(schema, dict) and list(schema) == ["json"]:  # as Bedrock wraps it
        schema = parsed(schema["json"], what)
    return expect(schema, dict, what)
