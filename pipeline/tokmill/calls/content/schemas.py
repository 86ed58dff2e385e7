"""What the renderers of JSON schemas share, and the schema of a response format."""

import json
from typing import Any

from tokmill.calls.json_values import Object

MAX_DEPTH = 64

_SCHEMA_MAPS = ("properties", "$defs", "definitions", "patternProperties")
_SCHEMA_HOLDERS = ("items", "prefixItems", "anyOf", "oneOf", "allOf")
BOUNDS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minItems", "maxItems"),
)
STRING_CONSTRAINTS = ("format", "pattern", "minLength", "maxLength")
_UNBILLED = {"required", "default", "additionalProperties", "$schema", *BOUNDS, *STRING_CONSTRAINTS}


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(f"a schema is nested more than {MAX_DEPTH} levels deep")


def as_schema(value: Any) -> Object:
    """`true`, and whatever else is not an object, allows anything."""
    return value if isinstance(value, dict) else {}


def members_of(schemas: Any) -> Object:
    """Null is no schema. A file that has been through Parquet has it for an absent member."""
    return {name: one for name, one in as_schema(schemas).items() if one is not None}


def listed(schema: Object, key: str) -> list[Any]:
    return value if isinstance(value := schema.get(key), list) else []


def required_names(schema: Object) -> set[str]:
    return {name for name in listed(schema, "required") if isinstance(name, str)}


def comment_lines(text: Any) -> list[str]:
    lines = (line.strip() for line in text.split("\n")) if isinstance(text, str) else ()
    return [f"// {line}" for line in lines if line]


def namespace(declared: str) -> str:
    return (
        f"# Tools\n\n## functions\n\nnamespace functions {{\n\n{declared}}} // namespace functions"
    )


def response_format_text(described: Object, reasons: set[str]) -> str:
    # Unlike the rest of a prompt, this is billed with what is not ASCII escaped.
    schema = json.dumps(
        _billed_part(described["schema"], reasons, 0), separators=(",", ":"), default=str
    )
    body = "\n".join([*comment_lines(described.get("description")), schema])
    return f"# Response Formats\n\n## {described['name']}\n\n{body}"


def _billed_part(schema: Any, reasons: set[str], depth: int) -> Any:
    """Without the keywords that only constrain decoding. A property may have such a name."""
    check_depth(depth)
    if isinstance(schema, list):
        return [_billed_part(one, reasons, depth + 1) for one in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {}
    for key, value in schema.items():
        if key in STRING_CONSTRAINTS:
            reasons.add("guessed rule: schema constraint")
        if key in _UNBILLED:
            continue
        if key in _SCHEMA_MAPS and isinstance(value, dict):
            members = members_of(value).items()
            value = {name: _billed_part(one, reasons, depth + 1) for name, one in members}
        elif key in _SCHEMA_HOLDERS:
            value = _billed_part(value, reasons, depth + 1)
        kept[key] = value
    return kept
