"""Jinja's sandbox, set up as transformers sets it up, with a record of what each loop wrote."""

import datetime as dt
import functools
import itertools
import json
from types import BuiltinMethodType
from typing import Any, NamedTuple, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

# What a template sees when it reads the clock, so that a count does not depend on the day.
TODAY = dt.datetime(2025, 1, 1)

_NOTES = "the notes"  # no template can spell this name
_OF_DICT = frozenset(dir(dict))
# What is written in these becomes a value, which may reach the output later or never.
_BUFFERED = (nodes.Macro, nodes.CallBlock, nodes.AssignBlock, nodes.FilterBlock)


class Written(NamedTuple):
    """The offsets index the text."""

    text: str
    # Each round of an outermost loop: its item, and where it starts. After a loop, None.
    rounds: list[tuple[Any, int]]
    generated: list[int]  # the start and the end of each `{% generation %}` block


class Pieces(NamedTuple):
    """As `Written`, with the text not yet joined, and offsets that count its pieces."""

    texts: list[str]
    rounds: list[tuple[Any, int]]
    generated: list[int]

    def joined(self) -> Written:
        offsets = [0, *itertools.accumulate(map(len, self.texts))]
        rounds = [(item, offsets[done]) for item, done in self.rounds]
        return Written("".join(self.texts), rounds, [offsets[done] for done in self.generated])


class Program:
    """A compiled template. ValueError if it is not valid."""

    def __init__(self, source: str) -> None:
        sandbox = _Sandbox(
            trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, loopcontrols]
        )
        sandbox.filters.update(tojson=_to_json, noted=_noted)
        try:
            tree = sandbox.parse(source)
            buffered = (
                n for holder in tree.find_all(_BUFFERED) for n in holder.find_all(nodes.Filter)
            )
            self.has_generation_tags = any(map(_is_tag, tree.find_all(nodes.Filter))) and not any(
                map(_is_tag, buffered)
            )
            _note_rounds(tree)
            self._template = sandbox.from_string(tree.set_environment(sandbox))  # type: ignore[arg-type]
        except (jinja2.TemplateError, RecursionError, SyntaxError) as error:
            raise ValueError(f"the chat template is not valid Jinja: {error}") from None
        self._globals = sandbox.globals | {"raise_exception": _refuse, "strftime_now": _now}

    def run(self, variables: dict[str, Any]) -> Pieces:
        pieces: list[str] = []
        notes: tuple[list[tuple[Any, int]], list[tuple[Any, int]]] = ([], [])
        known = {**self._globals, **variables, _NOTES: (pieces, notes)}
        try:
            context = self._template.new_context(known, shared=True)
            pieces.extend(self._template.root_render_func(context))  # which notes see grow
        except Exception as error:  # a template is a program, and can raise anything
            raise ValueError(f"the chat template failed: {error}") from None
        return Pieces(pieces, notes[False], [done for _, done in notes[True]])


compiled = functools.lru_cache(maxsize=16)(Program)


class _Sandbox(ImmutableSandboxedEnvironment):
    """The checks take most of a template's time. These are shortcuts to the same answers."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._found_safe: set[tuple[type, str]] = set()

    def getattr(self, obj: Any, attribute: str) -> Any:
        kind = type(obj)
        if kind is dict and attribute not in _OF_DICT:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        if (kind, attribute) in self._found_safe:
            try:
                return getattr(obj, attribute)
            except AttributeError:
                pass
        value = super().getattr(obj, attribute)
        is_plain = kind in (str, dict, Namespace, LoopContext) and "format" not in attribute
        if is_plain and not isinstance(value, jinja2.Undefined):
            self._found_safe.add((kind, attribute))
        return value

    def call(self, context: Context, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        if type(callee) is BuiltinMethodType and type(callee.__self__) in (str, dict):
            kwargs.pop("_loop_vars", None)
            kwargs.pop("_block_vars", None)
            return callee(*args, **kwargs)
        return super().call(context, callee, *args, **kwargs)


@jinja2.pass_context
def _noted(context: Context, item: Any, is_tag: bool) -> None:
    pieces, notes = context.parent[_NOTES]
    notes[is_tag].append((item, len(pieces)))


def _note(item: nodes.Expr, *, is_tag: bool = False) -> nodes.ExprStmt:
    return nodes.ExprStmt(nodes.Filter(item, "noted", [nodes.Const(is_tag)], [], None, None))


def _is_tag(node: nodes.Filter) -> bool:
    return node.name == "noted" and node.args == [nodes.Const(True)]


def _note_rounds(parent: nodes.Node) -> None:
    for _, children in parent.iter_fields():
        for place, node in reversed(
            list(enumerate(children if isinstance(children, list) else ()))
        ):
            if isinstance(node, nodes.For) and isinstance(node.target, nodes.Name):
                node.body.insert(0, _note(nodes.Name(node.target.name, "load")))
                children.insert(place + 1, _note(nodes.Const(None)))
            elif isinstance(node, nodes.If | nodes.Scope | nodes.With):
                _note_rounds(node)


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's text for training, and adds nothing to it."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        body = parser.parse_statements(("name:endgeneration",), True)
        start, end = (_note(nodes.Const(None), is_tag=True) for _ in range(2))
        return nodes.Scope([start, *body, end])


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _now(layout: str) -> str:
    return TODAY.strftime(layout)


def _to_json(value: Any, ensure_ascii: bool = False, indent: Any = None, **layout: Any) -> str:
    """Jinja's own filter would escape HTML and sort the keys."""
    chosen = {name: layout[name] for name in ("separators", "sort_keys") if name in layout}
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **chosen)
