"""This module has what the renderers of JSON schemas share, and renders a response format."""

import json
from typing import Any

from tokmill.calls.json_values import Object

MAX_DEPTH = 64

BOUNDS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minItems", "maxItems"),
)
STRING_CONSTRAINTS = ("format", "pattern", "minLength", "maxLength")

_MAPS_OF_SCHEMAS = ("properties", "$defs", "definitions", "patternProperties")
_HOLDERS_OF_SCHEMAS = ("items", "prefixItems", "anyOf", "oneOf", "allOf")  # one, or a list of them
_UNBILLED = {"required", "default", "additionalProperties", "$schema", *BOUNDS, *STRING_CONSTRAINTS}


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(f"a schema is nested more than {MAX_DEPTH} levels deep")


def as_schema(value: Any) -> Object:
    """Return an object as it is, and `true` or any other value as the schema that allows all."""
    return value if isinstance(value, dict) else {}


def members_of(schemas: Any) -> Object:
    """Return a map of schemas without its nulls, which Parquet gives to absent members."""
    return {name: schema for name, schema in as_schema(schemas).items() if schema is not None}


def listed(schema: Object, key: str) -> list[Any]:
    """Return the list under that key, or an empty one."""
    value = schema.get(key)
    return value if isinstance(value, list) else []


def required_names(schema: Object) -> set[str]:
    return {name for name in listed(schema, "required") if isinstance(name, str)}


def comment_lines(text: Any) -> list[str]:
    """Return a description as TypeScript comments, without its empty lines."""
    if not isinstance(text, str):
        return []
    lines = (line.strip() for line in text.split("\n"))
    return [f"// {line}" for line in lines if line]


def namespace(declared: str) -> str:
    """Return the section of OpenAI's prompt that holds these declarations of functions."""
    return (
        f"# Tools\n\n## functions\n\nnamespace functions {{\n\n{declared}}} // namespace functions"
    )


def response_format_text(described: Object, reasons: set[str]) -> str:
    """Return the section of OpenAI's prompt for a response format. Add any guess to `reasons`."""
    billed = _billed_part(described["schema"], reasons, depth=0)
    # Unlike the rest of a prompt, this is billed with escapes for all that is not ASCII.
    schema = json.dumps(billed, separators=(",", ":"), default=str)
    body = "\n".join([*comment_lines(described.get("description")), schema])
    return f"# Response Formats\n\n## {described['name']}\n\n{body}"


def _billed_part(schema: Any, reasons: set[str], depth: int) -> Any:
    """Drop the keywords that only constrain decoding, but not a property with such a name."""
    check_depth(depth)
    if isinstance(schema, list):
        return [_billed_part(item, reasons, depth + 1) for item in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {}
    for key, value in schema.items():
        if key in STRING_CONSTRAINTS:
            reasons.add("guessed rule: schema constraint")
        if key in _UNBILLED:
            continue
        if key in _MAPS_OF_SCHEMAS and isinstance(value, dict):
            members = members_of(value).items()
            value = {name: _billed_part(member, reasons, depth + 1) for name, member in members}
        elif key in _HOLDERS_OF_SCHEMAS:
            value = _billed_part(value, reasons, depth + 1)
        kept[key] = value
    return kept
