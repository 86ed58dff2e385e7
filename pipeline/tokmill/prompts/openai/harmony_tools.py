"""Tools as gpt-oss reads them. The layout is openai-harmony's, with its oddities."""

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


def tools_section(functions: list[Object]) -> str:
    return namespace("".join(map(_declaration, functions)))


def _declaration(function: Object) -> str:
    *ended, last = (_text(function, "description") or "").split("\n")
    lines = [line.removesuffix("\r") for line in ended] + [last] * bool(last)
    argument = f"_: {_type(function['parameters'], '', 0)}" if "parameters" in function else ""
    comments = "".join(f"// {line}\n" for line in lines)
    return f"{comments}type {function['name']} = ({argument}) => any;\n\n"


def _text(schema: Object, key: str) -> str | None:
    return value if isinstance(value := schema.get(key), str) else None


def _type(value: Any, indent: str, depth: int) -> str:
    check_depth(depth)
    schema = as_schema(value)
    if isinstance(schema.get("oneOf"), list):
        return "".join(
            "\n" + _variant(one, _text(one, "description"), indent, depth, quotes_enum=True)
            for one in map(as_schema, schema["oneOf"])
        )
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
            words = (f'"{word}"' for word in listed(schema, "enum") if isinstance(word, str))
            return " | ".join(words) or "string"
        case "number" | "integer":
            return "number"
        case "boolean":
            return "boolean"
    return "any"


def _nullable_type(schema: Object, indent: str, depth: int) -> str:
    text = _type(schema, indent, depth + 1)
    return f"{text} | null" if schema.get("nullable") is True and "null" not in text else text


def _default(schema: Object, *, quotes_enum: bool = False) -> str | None:
    if "default" not in schema:
        return None
    value, is_enum = schema["default"], bool(listed(schema, "enum"))
    if not isinstance(value, str) or (is_enum and quotes_enum):
        return f"default: {compact(value)}"
    return f"default: {value}" if is_enum else f'default: "{value}"'


def _variant(
    schema: Object, description: str | None, indent: str, depth: int, *, quotes_enum: bool = False
) -> str:
    notes = [n for n in (description, _default(schema, quotes_enum=quotes_enum)) if n is not None]
    comment = f" // {' '.join(notes)}" if notes else ""
    return f"{indent} | {_nullable_type(schema, indent + '   ', depth)}{comment}"


def _object(schema: Object, indent: str, depth: int) -> str:
    lines = [*_comments(indent, _text(schema, "description")), "{"]
    required = required_names(schema)
    for name, value in members_of(schema.get("properties")).items():
        label = f"{indent}{name}{'' if name in required else '?'}:"
        lines += _member(label, as_schema(value), indent, depth)
    return "\n".join([*lines, indent + "}"])


def _comments(indent: str, *texts: str | None) -> list[str]:
    return [f"{indent}// {text}" for text in texts if text is not None]


def _member(label: str, schema: Object, indent: str, depth: int) -> list[str]:
    title, description = _text(schema, "title"), _text(schema, "description")
    lines = [] if title is None else [*_comments(indent, title), f"{indent}//"]
    if "oneOf" not in schema:
        lines += _comments(indent, description)
    if examples := listed(schema, "examples"):
        quoted = (f'- "{example}"' for example in examples if isinstance(example, str))
        lines += _comments(indent, "Examples:", *quoted)
    if not isinstance(schema.get("oneOf"), list):
        default = None if "oneOf" in schema else _default(schema)
        kind = _nullable_type(schema, indent + "    ", depth)
        return [*lines, f"{label} {kind}," + "".join(_comments(" ", default))]

    variants = [as_schema(one) for one in schema["oneOf"]]
    described = [_text(one, "description") for one in variants]
    above = None if described[:1] == [description] else description
    lines += [*_comments(indent, above, _default(schema)), label]
    for index, (variant, own) in enumerate(zip(variants, described, strict=True)):
        is_hidden = own == description or (index == 0 and above is not None)
        lines.append(_variant(variant, None if is_hidden else own, indent, depth))
    return [*lines, f"{indent},"]
