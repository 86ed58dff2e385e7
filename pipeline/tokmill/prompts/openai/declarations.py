"""This module writes tools as the TypeScript-like text that OpenAI's hosted models are billed for.

    // Look up the tides
    type tides = (_: {
    // The name of a port
    port: string,
    unit?: "m" | "ft", // default: "m"
    }) => any;

`benchmarks/counting.py` traces which code of this file recorded bills confirm.
"""

from typing import Any, Literal

from tokmill.calls.content.schemas import (
    BOUNDS,
    STRING_CONSTRAINTS,
    as_schema,
    check_depth,
    comment_lines,
    listed,
    members_of,
    required_names,
)
from tokmill.calls.json_values import Object, compact

# The two APIs differ a little. gpt-3.5 lays legacy `functions` out as it did in 2023.
ToolLayout = Literal["chat", "responses", "2023"]

# References can double the text at every level. These limits are far beyond any model's window.
_MAX_EXPANDED_CHARACTERS = 8 << 20
_MAX_EXPANDED_SCHEMAS = 100_000

_SIMPLE_TYPES = {
    "integer": "number",
    "string": "string",
    "number": "number",
    "boolean": "boolean",
    "null": "null",
}
_KNOWN_TYPES = (*_SIMPLE_TYPES, "array", "object")
_CONSTRAINTS = (*STRING_CONSTRAINTS, *BOUNDS)
# A strict function may use only these formats of strings.
_STRICT_FORMATS = (
    "date-time",
    "time",
    "date",
    "duration",
    "email",
    "hostname",
    "ipv4",
    "ipv6",
    "uuid",
)


def declarations(functions: list[Object], reasons: set[str], layout: ToolLayout) -> str:
    """Return the declarations of these functions, each followed by a blank line."""
    writer_class = _Writer2023 if layout == "2023" else _Writer
    writer = writer_class(reasons, layout)
    return "".join(map(writer.declaration, functions))


class _Writer:
    """A writer declares the functions of one request. `depth` is how deep a schema is nested."""

    _shows_constants = True

    def __init__(self, reasons: set[str], layout: ToolLayout) -> None:
        self._reasons = reasons
        self._layout = layout
        # Where `type` is a list, each of its types becomes a branch that has these keywords.
        self._keywords_of_each_type = ["items", "properties", "required"]
        if layout != "responses":
            self._keywords_of_each_type.append("description")
        self._expanded_schemas = 0
        self._expanded_characters = 0
        # The rest describes the function that is being written.
        self._root: Object = {}
        self._is_made_strict = False
        self._open_references: list[str] = []

    def declaration(self, function: Object) -> str:
        self._root = function.get("parameters", {})
        # Responses makes a function strict unless it says otherwise, and rewrites its schema.
        self._is_made_strict = self._layout == "responses" and function.get("strict") is None
        argument = ""
        if members_of(self._root.get("properties")) or "$ref" in self._root:
            argument = f"_: {self._commented_type(self._root, 0)}"
        signature = f"type {function['name']} = ({argument}) => any;\n\n"
        return "\n".join([*comment_lines(function.get("description")), signature])

    def _comments(self, schema: Object, depth: int) -> list[str]:
        """Return the comment lines that stand above a schema."""
        title = comment_lines(schema.get("title"))
        description = comment_lines(schema.get("description"))
        if title and description:
            self._reasons.add("guessed rule: title above a description")
            return [*title, "//", *description]
        return title or description

    def _trailing_comment(self, schema: Object) -> str:
        """Return the comment that gives a schema's default and constraints, or else nothing."""
        keys = [key for key in _CONSTRAINTS if schema.get(key) is not None]
        if "default" in schema:  # Even a default of null is written.
            keys.insert(0, "default")
        if self._is_made_strict and schema.get("format") not in _STRICT_FORMATS:
            keys = [key for key in keys if key != "format"]
        if set(keys) - {"default", "format"}:
            self._reasons.add("guessed rule: schema constraint")
        comment = ", ".join(f"{key}: {compact(schema[key])}" for key in keys)
        return f" // {comment}" if comment else ""

    def _commented_type(self, schema: Object, depth: int) -> str:
        return "\n".join([*self._comments(schema, depth), self._type(schema, depth)])

    def _type(self, schema: Object, depth: int) -> str:
        check_depth(depth)
        reference = schema.get("$ref")
        kind = schema.get("type")
        if isinstance(reference, str):
            text = self._expand_reference(reference, depth)
        elif "const" in schema and self._shows_constants:
            text = compact(schema["const"])
        elif values := listed(schema, "enum"):
            text = " | ".join(map(compact, values))
        elif branches := self._branches(schema):
            text = self._union(branches, depth)
        elif kind == "array":
            text = self._array(as_schema(schema.get("items")), depth)
        elif kind == "object" or (kind is None and "properties" in schema):
            text = self._object(schema, depth)
        elif isinstance(kind, str):
            text = _SIMPLE_TYPES.get(kind, "any")
        else:
            text = "any"
        if self._open_references:
            # Reading a schema takes time too, even the keywords that are never written.
            self._count_expansion(len(text) + _shallow_size(schema))
        return text

    def _count_expansion(self, characters: int) -> None:
        """Count one schema that a reference led to, and refuse to go beyond the limits."""
        self._expanded_schemas += 1
        self._expanded_characters += characters
        if (
            self._expanded_schemas > _MAX_EXPANDED_SCHEMAS
            or self._expanded_characters > _MAX_EXPANDED_CHARACTERS
        ):
            raise ValueError("a tool's schema is too large once its references are expanded")

    def _expand_reference(self, reference: str, depth: int) -> str:
        target = _resolve_reference(reference, self._root)
        if not isinstance(target, dict):
            self._reasons.add("schema reference that leads nowhere")
            return "any"
        if reference == "#" or reference in self._open_references:
            self._reasons.add("recursive schema")
            return "any"
        self._open_references.append(reference)
        text = self._commented_type(target, depth + 1)
        self._count_expansion(len(text))
        self._open_references.pop()
        if text.startswith("//") and depth > 0:  # Its comments start on a line of their own.
            return f"\n{text}"
        return text

    def _branches(self, schema: Object) -> list[Object]:
        """Return the alternatives of a schema that is written as a union, or else none."""
        if schema.get("allOf") or schema.get("oneOf"):
            self._reasons.add("guessed rule: allOf or oneOf")
        branches = listed(schema, "anyOf") or listed(schema, "oneOf") or listed(schema, "allOf")
        if branches:
            return [as_schema(branch) for branch in branches]
        # Each type comes once and reads only its own keywords, so no subschema is written twice.
        distinct_kinds = dict.fromkeys(
            kind for kind in listed(schema, "type") if kind in _KNOWN_TYPES
        )
        keywords = {key: schema[key] for key in self._keywords_of_each_type if key in schema}
        return [keywords | {"type": kind} for kind in distinct_kinds]

    def _union(self, branches: list[Object], depth: int) -> str:
        """Write a union on one line, unless any branch has a comment or several lines."""
        if len(branches) == 1:
            return self._commented_type(branches[0], depth + 1)
        types = []
        lines = []
        for branch in branches:
            branch_type = self._type(branch, depth + 1) + self._trailing_comment(branch)
            types.append(branch_type)
            lines += self._comments(branch, depth + 1)
            lines.append(f" | {branch_type}")
        block = "\n".join(lines)
        line_count = block.count("\n") + 1
        if line_count == len(branches) and " // " not in block:
            return " | ".join(types)
        return f"\n{block}\n"

    def _array(self, items: Object, depth: int) -> str:
        text = self._commented_type(items, depth + 1)
        if "\n" in text:
            return f"Array<\n{text.strip()}\n>"
        return f"{text}[]"

    def _object(self, schema: Object, depth: int) -> str:
        """Write an object on one line, unless any member has a comment or several lines."""
        members = self._members(schema, depth)
        if not members:
            return "object"
        if any("\n" in member or comment for member, comment in members):
            lines = "".join(f"{member},{comment}\n" for member, comment in members)
            return "{\n" + lines + "}"
        return "{ " + ", ".join(member for member, _ in members) + " }"

    def _members(self, schema: Object, depth: int) -> list[tuple[str, str]]:
        """Return each property with the comments above it, and the comment after its comma."""
        required = required_names(schema)
        members = []
        for name, value in members_of(schema.get("properties")).items():
            member = as_schema(value)
            label = f"{name}:" if name in required else f"{name}?:"
            member_type = self._type(member, depth + 1)
            space = "" if member_type.startswith("\n") else " "
            lines = [*self._comments(member, depth + 1), label + space + member_type]
            members.append(("\n".join(lines), self._trailing_comment(member)))
        return members


class _Writer2023(_Writer):
    """The layout of 2023 gives each member a line. Nested members are indented and undescribed."""

    _shows_constants = False

    def _comments(self, schema: Object, depth: int) -> list[str]:
        return comment_lines(schema.get("description")) if depth == 1 else []

    def _trailing_comment(self, schema: Object) -> str:
        return ""

    def _union(self, branches: list[Object], depth: int) -> str:
        return " | ".join(self._type(branch, depth + 1) for branch in branches)

    def _array(self, items: Object, depth: int) -> str:
        return f"{self._type(items, depth + 1)}[]"

    def _object(self, schema: Object, depth: int) -> str:
        indent = "  " if depth > 0 else ""
        lines = (f"{indent}{member}," for member, _ in self._members(schema, depth))
        return "{\n" + "\n".join(lines) + "\n}"


def _resolve_reference(reference: str, root: Object) -> Any:
    """Follow a JSON pointer such as `#/$defs/Port`. Return None if it leads outside the root."""
    target: Any = root if reference.startswith("#") else None
    for escaped_key in reference.split("/")[1:]:
        key = escaped_key.replace("~1", "/").replace("~0", "~")
        target = as_schema(target).get(key)
    return target


def _shallow_size(schema: Object) -> int:
    """Return the number of a schema's keywords, plus the length of each of their values."""
    sized_values = (value for value in schema.values() if isinstance(value, str | list | dict))
    return len(schema) + sum(map(len, sized_values))
