"""Tools as the TypeScript-like declarations that OpenAI's hosted models are billed for."""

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

# References can double the text at every level. This is far beyond any model's window.
MAX_REPEATED_CHARACTERS = 8 << 20
MAX_REPEATED_SCHEMAS = 100_000

_SIMPLE_TYPES = {"integer": "number"} | {n: n for n in ("string", "number", "boolean", "null")}
_TYPES = (*_SIMPLE_TYPES, "array", "object")
_SHARED_BY_TYPES = ("items", "properties", "required")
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
_CONSTRAINTS = (*STRING_CONSTRAINTS, *BOUNDS)


Layout = Literal["chat", "responses", "2023"]


def declarations(functions: list[Object], reasons: set[str], layout: Layout) -> str:
    writer = (_Writer2023 if layout == "2023" else _Writer)(reasons, layout)
    return "".join(map(writer.declaration, functions))


class _Writer:
    _shows_constants = True

    def __init__(self, reasons: set[str], layout: Layout) -> None:
        self._reasons, self._layout, self._is_made_strict = reasons, layout, False
        self._shared = (*_SHARED_BY_TYPES, *("description",) * (layout != "responses"))
        self._root: Object = {}
        self._open_references: list[str] = []
        self._repeated_schemas = self._repeated_characters = 0

    def declaration(self, function: Object) -> str:
        self._root = function.get("parameters", {})
        # Responses makes a function strict unless it says otherwise, and rewrites its schema so.
        self._is_made_strict = self._layout == "responses" and function.get("strict") is None
        argument = ""
        if members_of(self._root.get("properties")) or "$ref" in self._root:
            argument = f"_: {self._commented(self._root, 0)}"
        signature = f"type {function['name']} = ({argument}) => any;\n\n"
        return "\n".join([*comment_lines(function.get("description")), signature])

    def _comments(self, schema: Object, depth: int) -> list[str]:
        title = comment_lines(schema.get("title"))
        description = comment_lines(schema.get("description"))
        if title and description:
            self._reasons.add("guessed rule: title above a description")
            return [*title, "//", *description]
        return title or description

    def _commented(self, schema: Object, depth: int) -> str:
        return "\n".join([*self._comments(schema, depth), self._type(schema, depth)])

    def _type(self, schema: Object, depth: int) -> str:
        check_depth(depth)
        if isinstance(reference := schema.get("$ref"), str):
            text = self._expanded(reference, depth)
        elif "const" in schema and self._shows_constants:
            text = compact(schema["const"])
        elif values := listed(schema, "enum"):
            text = " | ".join(map(compact, values))
        elif branches := self._branches(schema):
            text = self._union(branches, depth)
        elif (kind := schema.get("type")) == "array":
            text = self._array(as_schema(schema.get("items")), depth)
        elif kind == "object" or (kind is None and "properties" in schema):
            text = self._object(schema, depth)
        else:
            text = _SIMPLE_TYPES.get(kind, "any") if isinstance(kind, str) else "any"
        if self._open_references:  # reading takes time too, even of what is never written
            read = sum(len(one) for one in schema.values() if isinstance(one, str | list | dict))
            self._charge(len(text) + len(schema) + read)
        return text

    def _charge(self, characters: int) -> None:
        self._repeated_schemas += 1
        self._repeated_characters += characters
        if (
            self._repeated_schemas > MAX_REPEATED_SCHEMAS
            or self._repeated_characters > MAX_REPEATED_CHARACTERS
        ):
            raise ValueError("a tool's schema is too large once its references are expanded")

    def _expanded(self, reference: str, depth: int) -> str:
        target: Any = self._root if reference.startswith("#") else None
        for step in reference.split("/")[1:]:
            target = as_schema(target).get(step.replace("~1", "/").replace("~0", "~"))
        if not isinstance(target, dict):
            self._reasons.add("schema reference that leads nowhere")
            return "any"
        if reference == "#" or reference in self._open_references:
            self._reasons.add("recursive schema")
            return "any"
        self._open_references.append(reference)
        text = self._commented(target, depth + 1)
        self._charge(len(text))
        self._open_references.pop()
        return f"\n{text}" if text.startswith("//") and depth else text

    def _branches(self, schema: Object) -> list[Object]:
        if schema.get("allOf") or schema.get("oneOf"):
            self._reasons.add("guessed rule: allOf or oneOf")
        branches = listed(schema, "anyOf") or listed(schema, "oneOf") or listed(schema, "allOf")
        if branches:
            return [as_schema(branch) for branch in branches]
        # Each type comes once and reads its own keywords, so no part is written twice.
        kinds = dict.fromkeys(kind for kind in listed(schema, "type") if kind in _TYPES)
        shared = {key: schema[key] for key in self._shared if key in schema}
        return [shared | {"type": kind} for kind in kinds]

    def _union(self, branches: list[Object], depth: int) -> str:
        if len(branches) == 1:
            return self._commented(branches[0], depth + 1)
        texts, lines = [], [""]
        for branch in branches:
            texts.append(self._type(branch, depth + 1) + self._notes(branch))
            lines += [*self._comments(branch, depth + 1), f" | {texts[-1]}"]
        spread = "\n".join([*lines, ""])
        is_simple = spread.count("\n") == len(texts) + 1 and " // " not in spread
        return " | ".join(texts) if is_simple else spread

    def _array(self, items: Object, depth: int) -> str:
        text = self._commented(items, depth + 1)
        return f"Array<\n{text.strip()}\n>" if "\n" in text else f"{text}[]"

    def _object(self, schema: Object, depth: int) -> str:
        members = self._members(schema, depth)
        if not members:
            return "object"
        if not any("\n" in member or notes for member, notes in members):
            return f"{{ {', '.join(member for member, _ in members)} }}"
        return "{\n" + "".join(f"{member},{notes}\n" for member, notes in members) + "}"

    def _members(self, schema: Object, depth: int) -> list[tuple[str, str]]:
        """Each property with the comments above it, and what trails its comma."""
        required, members = required_names(schema), []
        for name, value in members_of(schema.get("properties")).items():
            member = as_schema(value)
            kind = self._type(member, depth + 1)
            mark, space = "" if name in required else "?", "" if kind[0] == "\n" else " "
            lines = [*self._comments(member, depth + 1), f"{name}{mark}:{space}{kind}"]
            members.append(("\n".join(lines), self._notes(member)))
        return members

    def _notes(self, schema: Object) -> str:
        keys = ["default"] * ("default" in schema)
        keys += [key for key in _CONSTRAINTS if schema.get(key) is not None]
        if self._is_made_strict and schema.get("format") not in _STRICT_FORMATS:
            keys = [key for key in keys if key != "format"]
        if set(keys) - {"default", "format"}:
            self._reasons.add("guessed rule: schema constraint")
        notes = ", ".join(f"{key}: {compact(schema[key])}" for key in keys)
        return f" // {notes}" if notes else ""


class _Writer2023(_Writer):
    """Always a line for each member, with nested ones indented and undescribed."""

    _shows_constants = False

    def _comments(self, schema: Object, depth: int) -> list[str]:
        return comment_lines(schema.get("description")) if depth == 1 else []

    def _notes(self, schema: Object) -> str:
        return ""

    def _union(self, branches: list[Object], depth: int) -> str:
        return " | ".join(self._type(branch, depth + 1) for branch in branches)

    def _array(self, items: Object, depth: int) -> str:
        return f"{self._type(items, depth + 1)}[]"

    def _object(self, schema: Object, depth: int) -> str:
        indent = "  " if depth else ""
        lines = (f"{indent}{member}," for member, _ in self._members(schema, depth))
        return "{\n" + "\n".join(lines) + "\n}"
