"""This module runs a chat template in Jinja's sandbox, set up as transformers sets it up.

It also records where in the output each iteration of an outermost loop starts, and where each
`{% generation %}` block lies. That is how a message is later found in the text.
"""

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context

from tokmill.prompts.budget.code import MeteredContext
from tokmill.prompts.budget.limits import MAX_SOURCE_CHARACTERS, MAX_SOURCE_NODES, OverLimit
from tokmill.prompts.budget.meter import Meter
from tokmill.prompts.sandbox_environment import Sandbox
from tokmill.prompts.template_variables import Variables

# This makes a value of the pieces of text that a macro, a block or `~` has gathered.
Join = Callable[[Iterable[str]], Any]

# A running template's output is under this variable. The space keeps templates from naming it.
_OUTPUT_VARIABLE = "the output"
# Calls to these two filters are added to a template's syntax tree.
_RECORD_ITERATION = "record_iteration"
_RECORD_GENERATION = "record_generation"
# What is written inside these becomes a value, which may reach the output later or never.
_BUFFERING_NODES = (nodes.Macro, nodes.CallBlock, nodes.AssignBlock, nodes.FilterBlock)
# The variables have a list of messages, which have lists of parts, which have texts.
_DEPTH_OF_PLAIN_INPUT = 6


class TemplateOutput(NamedTuple):
    """This is the text that a template wrote. Each offset is an index into that text."""

    text: str
    # Each iteration of an outermost loop has its item and its offset here. After a loop's last
    # iteration comes the offset of the loop's end, with None for an item.
    iterations: list[tuple[Any, int]]
    generation_bounds: list[int]  # the start and then the end of each `{% generation %}` block


class OutputPieces(NamedTuple):
    """This is a TemplateOutput whose text is not yet joined. Its offsets count pieces of text."""

    texts: list[str]
    iterations: list[tuple[Any, int]]
    generation_bounds: list[int]

    def joined(self) -> TemplateOutput:
        offsets = [0, *itertools.accumulate(map(len, self.texts))]
        iterations = [(item, offsets[piece]) for item, piece in self.iterations]
        generation_bounds = [offsets[piece] for piece in self.generation_bounds]
        return TemplateOutput("".join(self.texts), iterations, generation_bounds)


class CompiledTemplate:
    def __init__(self, source: str) -> None:
        """Compile a template's source. Raise ValueError if it is not valid, or is too long."""
        sandbox = Sandbox(extensions=[_GenerationTag, loopcontrols])
        sandbox.filters[_RECORD_ITERATION] = _record_iteration
        sandbox.filters[_RECORD_GENERATION] = _record_generation
        try:
            tree = _parsed(sandbox, source)
            self.has_usable_generation_tags = _has_usable_generation_tags(tree)
            _add_recording_to_loops(tree)
            tree.set_environment(sandbox)
            self._template = sandbox.from_string(tree)
        except (jinja2.TemplateError, RecursionError, SyntaxError, MemoryError) as error:
            raise ValueError(f"the chat template is not valid Jinja: {error}") from None
        self._globals = dict(sandbox.globals)
        self._tree = tree

    @functools.cached_property
    def variables(self) -> Variables:
        return Variables.of(self._tree)

    def run(self, variables: dict[str, Any], join: Join = "".join) -> OutputPieces:
        """Run the template. Raise ValueError if it refuses these variables, or fails.

        Raise OverLimit if it does more than these variables can call for.
        """
        output = OutputPieces([], [], [])
        all_variables = {**self._globals, **variables, _OUTPUT_VARIABLE: output}
        template = self._template
        context = MeteredContext(template.environment, all_variables, None, template.blocks)
        context.meter = Meter(variables)
        context.join = join
        try:
            # The list must grow while the template runs, since the filters record its length.
            output.texts.extend(template.root_render_func(context))
        except RecursionError:
            # Some real templates call themselves without end for a schema that they do not expect.
            if variables.get("tools") or context.meter.input_size().depth > _DEPTH_OF_PLAIN_INPUT:
                raise ValueError("the chat template failed: its calls nest too deeply") from None
            raise OverLimit("nested its calls past Python's limit on recursion") from None
        except Exception as error:  # A template is a program, and can raise anything.
            # Words that are not the template's own may be the row's, and so are quoted.
            words = str(error) if str(error) in self.variables.texts else repr(str(error))
            raise ValueError(f"the chat template failed: {words}") from None
        return output


@functools.lru_cache(maxsize=16)
def compile_template(source: str) -> CompiledTemplate:
    return CompiledTemplate(source)


def _parsed(sandbox: Sandbox, source: str) -> nodes.Template:
    """Parse a template, unless it is so long that compiling it could take minutes."""
    if len(source) > MAX_SOURCE_CHARACTERS:
        raise ValueError(f"the chat template has more than {MAX_SOURCE_CHARACTERS:,} characters")
    tree = sandbox.parse(source)
    if len(list(tree.find_all(nodes.Node))) > MAX_SOURCE_NODES:
        raise ValueError(
            f"the chat template has more than {MAX_SOURCE_NODES:,} statements and expressions"
        )
    return tree


@jinja2.pass_context
def _record_iteration(context: Context, item: Any) -> None:
    output = context.parent[_OUTPUT_VARIABLE]
    output.iterations.append((item, len(output.texts)))


@jinja2.pass_context
def _record_generation(context: Context, _: None) -> None:
    output = context.parent[_OUTPUT_VARIABLE]
    output.generation_bounds.append(len(output.texts))


def _filter_statement(name: str, value: nodes.Expr) -> nodes.ExprStmt:
    """Return a statement that runs `value | name`, and writes nothing."""
    return nodes.ExprStmt(nodes.Filter(value, name, [], [], None, None))


def _add_recording_to_loops(parent: nodes.Node) -> None:
    """Make each outermost loop record where its iterations start, and where it ends."""
    for _, children in parent.iter_fields():
        if not isinstance(children, list):
            continue
        for index in reversed(range(len(children))):  # An insertion moves only later nodes.
            node = children[index]
            if isinstance(node, nodes.For) and isinstance(node.target, nodes.Name):
                item = nodes.Name(node.target.name, "load")
                node.body.insert(0, _filter_statement(_RECORD_ITERATION, item))
                children.insert(index + 1, _filter_statement(_RECORD_ITERATION, nodes.Const(None)))
            elif isinstance(node, nodes.If | nodes.Scope | nodes.With):
                _add_recording_to_loops(node)


def _has_usable_generation_tags(tree: nodes.Template) -> bool:
    """Tell whether a template has generation tags, and all of them write straight to the output."""
    is_any_buffered = any(map(_has_generation_tag, tree.find_all(_BUFFERING_NODES)))
    return _has_generation_tag(tree) and not is_any_buffered


def _has_generation_tag(parent: nodes.Node) -> bool:
    return any(node.name == _RECORD_GENERATION for node in parent.find_all(nodes.Filter))


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's text for training, and adds nothing to it."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)  # This is the tag's own name.
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        start = _filter_statement(_RECORD_GENERATION, nodes.Const(None))
        end = _filter_statement(_RECORD_GENERATION, nodes.Const(None))
        return nodes.Scope([start, *body, end])
