"""This module writes tools as gpt-oss reads them.

The layout is that of the package openai-harmony, and a test holds the two equal. So what looks
inconsistent here is on purpose. An empty description, for one, is not the same as a missing one.
"""

from typing import Any

from tokmill.calls.content.schemas import (
    as_schema,
    check_depth,
    listed,
    members_of,
    namespace,
    required_names,
)
from tokmill.calls.json_values import Object, compact

_MEMBER_INDENT = "    "
_VARIANT_INDENT = "   "


def tools_section(functions: list[Object]) -> str:
    return namespace("".join(map(_declaration, functions)))


def _declaration(function: Object) -> str:
    description = _text_field(function, "description") or ""
    comments = "".join(f"// {line}\n" for line in _lines(description))
    argument = ""
    if "parameters" in function:
        argument = "_: " + _type(function["parameters"], indent="", depth=0)
    return f"{comments}type {function['name']} = ({argument}) => any;\n\n"


def _lines(text: str) -> list[str]:
    """Split a text at LF and at CRLF. `str.splitlines` would split at other characters too."""
    *ended_lines, rest = text.split("\n")
    lines = [line.removesuffix("\r") for line in ended_lines]
    if rest:
        lines.append(rest)
    return lines


def _text_field(schema: Object, key: str) -> str | None:
    value = schema.get(key)
    return value if isinstance(value, str) else None


def _comments(indent: str, *texts: str | None) -> list[str]:
    return [f"{indent}// {text}" for text in texts if text is not None]


def _type(value: Any, indent: str, depth: int) -> str:
    check_depth(depth)
    schema = as_schema(value)
    if isinstance(schema.get("oneOf"), list):
        text = ""
        for variant in map(as_schema, schema["oneOf"]):
            description = _text_field(variant, "description")
            text += "\n" + _variant(variant, description, indent, depth, quotes_enum=True)
        return text
    if kinds := [kind for kind in listed(schema, "type") if isinstance(kind, str)]:
        return " | ".join("number" if kind == "integer" else kind for kind in kinds)
    match schema.get("type"):
        case "object":
            return _object(schema, indent, depth)
        case "array" if "items" in schema:
            return f"{_type(schema['items'], indent, depth + 1)}[]"
        case "array":
            return "Array<any>"
        case "string":
            choices = (f'"{word}"' for word in listed(schema, "enum") if isinstance(word, str))
            return " | ".join(choices) or "string"
        case "number" | "integer":
            return "number"
        case "boolean":
            return "boolean"
    return "any"


def _nullable_type(schema: Object, indent: str, depth: int) -> str:
    text = _type(schema, indent, depth + 1)
    if schema.get("nullable") is True and "null" not in text:
        return f"{text} | null"
    return text


def _default(schema: Object, *, quotes_enum: bool = False) -> str | None:
    """Return the comment that gives a schema's default, if it has one."""
    if "default" not in schema:
        return None
    value = schema["default"]
    if not isinstance(value, str):
        return f"default: {compact(value)}"
    if not listed(schema, "enum"):
        return f'default: "{value}"'  # Nothing in it is escaped.
    return f"default: {compact(value) if quotes_enum else value}"


def _variant(
    schema: Object, description: str | None, indent: str, depth: int, *, quotes_enum: bool = False
) -> str:
    """Return the line for one alternative of a `oneOf`."""
    line = f"{indent} | {_nullable_type(schema, indent + _VARIANT_INDENT, depth)}"
    default = _default(schema, quotes_enum=quotes_enum)
    remarks = [remark for remark in (description, default) if remark is not None]
    if remarks:
        line += " // " + " ".join(remarks)
    return line


def _object(schema: Object, indent: str, depth: int) -> str:
    lines = _comments(indent, _text_field(schema, "description"))
    lines.append("{")
    required = required_names(schema)
    for name, value in members_of(schema.get("properties")).items():
        label = f"{indent}{name}:" if name in required else f"{indent}{name}?:"
        member = as_schema(value)
        lines += _comments_above_member(member, indent)
        if isinstance(member.get("oneOf"), list):
            lines += _one_of_member(label, member, indent, depth)
        else:
            lines.append(_simple_member(label, member, indent, depth))
    lines.append(indent + "}")
    return "\n".join(lines)


def _comments_above_member(schema: Object, indent: str) -> list[str]:
    lines = []
    title = _text_field(schema, "title")
    if title is not None:
        lines += [f"{indent}// {title}", f"{indent}//"]
    if "oneOf" not in schema:
        lines += _comments(indent, _text_field(schema, "description"))
    if examples := listed(schema, "examples"):
        items = (f'- "{example}"' for example in examples if isinstance(example, str))
        lines += _comments(indent, "Examples:", *items)
    return lines


def _simple_member(label: str, schema: Object, indent: str, depth: int) -> str:
    line = f"{label} {_nullable_type(schema, indent + _MEMBER_INDENT, depth)},"
    default = _default(schema)
    if default is not None and "oneOf" not in schema:
        line += f" // {default}"
    return line


def _one_of_member(label: str, schema: Object, indent: str, depth: int) -> list[str]:
    """Return the lines of a member that has a line for each of its alternatives."""
    variants = [as_schema(variant) for variant in schema["oneOf"]]
    description = _text_field(schema, "description")
    # The member's description stands above it, unless its first variant has the same one.
    heading = description
    if variants and _text_field(variants[0], "description") == description:
        heading = None

    lines = [*_comments(indent, heading, _default(schema)), label]
    for index, variant in enumerate(variants):
        variant_description = _text_field(variant, "description")
        is_under_heading = index == 0 and heading is not None
        if is_under_heading or variant_description == description:
            variant_description = None
        lines.append(_variant(variant, variant_description, indent, depth))
    lines.append(f"{indent},")
    return lines
