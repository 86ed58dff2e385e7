"""This generator turns a template into Python code that pays a meter as it runs.

Each block of statements pays steps for its own nodes. Each operation whose work depends on its
values pays for those too. Calls, filters and tests pay in the sandbox, by their `costs`.
"""

import contextlib
import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from jinja2 import nodes
from jinja2.compiler import CodeGenerator, Frame, MacroRef, operators
from jinja2.runtime import Context

from tokmill.prompts.budget import costs
from tokmill.prompts.budget.limits import PIECE_SIZE
from tokmill.prompts.budget.meter import Meter

_STEPS_OF_A_BLOCK = 2
_CHARACTERS_IN_A_STEP = 256  # of a constant
# A sum is paid for once it is made, so this many times the size limit may be made at once.
_MOST_UNPAID_TERMS = 6
# A filter with this name stands for a call of the meter. No template can name such a filter.
_WRITTEN = "meter: written"
_UNPACKED = "meter: unpacked"
_AFTER_STEPS = "meter: after steps"
_BLOCK_FIELDS = ("body", "else_")
_DICT_ATTRIBUTES = frozenset(dir(dict))


class MeteredContext(Context):
    """The generated code finds its meter and these functions in its context."""

    meter: Meter
    join: Callable[[Iterable[str]], Any]  # in place of `"".join`, so that a stencil can follow it
    operate = staticmethod(costs.operate)
    is_in = staticmethod(costs.is_in)

    def derived(self, locals: dict[str, Any] | None = None) -> Context:
        context = super().derived(locals)
        vars(context).update(meter=self.meter, join=self.join)
        return context


class MeteredCodeGenerator(CodeGenerator):
    _steps_of_frame = 0  # They are paid together with those of the block that follows.

    def write_commons(self) -> None:
        super().write_commons()
        self.writeline("meter = context.meter")
        self.writeline("concat = context.join")

    def enter_frame(self, frame: Frame) -> None:
        """All the names of a scope are set up as it starts, even those of branches not taken."""
        super().enter_frame(frame)
        self._steps_of_frame = len(frame.symbols.loads)

    def blockvisit(self, nodes: Iterable[nodes.Node], frame: Frame) -> None:
        statements = list(nodes)
        self._pay_for_block(statements)
        super().blockvisit(statements, frame)

    def _pay_for_block(self, statements: list[nodes.Node]) -> None:
        steps = _STEPS_OF_A_BLOCK + self._steps_of_frame + sum(map(_steps_of, statements))
        self._steps_of_frame = 0
        self.writeline(f"meter.steps -= {steps}")
        if characters := sum(map(_constant_output_of, statements)):
            self.writeline(f"meter.room -= {characters}")
            self.writeline("if meter.steps < 0 or meter.room < 0: meter.check()")
        else:
            self.writeline("if meter.steps < 0: meter.check()")

    def visit_For(self, node: nodes.For, frame: Frame) -> None:
        node = copy.copy(node)
        if node.test:
            node.test = _after_its_steps(node.test)
        super().visit_For(node, frame)

    def macro_body(
        self, node: nodes.Macro | nodes.CallBlock, frame: Frame
    ) -> tuple[Frame, MacroRef]:
        node = copy.copy(node)
        node.defaults = list(map(_after_its_steps, node.defaults))
        return super().macro_body(node, frame)

    def signature(
        self,
        node: nodes.Call | nodes.Filter | nodes.Test,
        frame: Frame,
        extra_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        node = copy.copy(node)
        if node.dyn_args:
            node.dyn_args = _marked(node.dyn_args, _UNPACKED)
        super().signature(node, frame, extra_kwargs)

    def visit_Output(self, node: nodes.Output, frame: Frame) -> None:
        children = [
            child if _is_fixed_text(child) else _marked(child, _WRITTEN) for child in node.nodes
        ]
        super().visit_Output(nodes.Output(children, lineno=node.lineno), frame)

    def start_write(self, frame: Frame, node: nodes.Node | None = None) -> None:
        """Filter blocks, call blocks and recursive loops write in this way."""
        super().start_write(frame, node)
        self.write("str(meter.written(")

    def end_write(self, frame: Frame) -> None:
        self.write("))")
        super().end_write(frame)

    def visit_Filter(self, node: nodes.Filter, frame: Frame) -> None:
        if node.node and node.name == _WRITTEN:
            with self._call("meter.written"):
                if isinstance(node.node, nodes.Add):  # It is paid for as output.
                    self._write_terms(_terms_of(node.node), frame)
                else:
                    self.visit(node.node, frame)
        elif node.node and node.name == _UNPACKED:
            with self._call("meter.unpacked"):
                self.visit(node.node, frame)
        elif node.node and node.name == _AFTER_STEPS:
            self.write(f"(meter.spend({_STEPS_OF_A_BLOCK + _steps_of(node)}) or ")
            self.visit(node.node, frame)
            self.write(")")
        else:
            super().visit_Filter(node, frame)

    def visit_Add(self, node: nodes.BinExpr, frame: Frame) -> None:
        with self._call("meter.made"):
            self._write_terms(_terms_of(node), frame)

    def _write_terms(self, terms: list[nodes.Expr], frame: Frame) -> None:
        """Write a sum. If it is long, its first terms are paid for before the rest are added."""
        last_terms = terms[-_MOST_UNPAID_TERMS:]
        if first_terms := terms[:-_MOST_UNPAID_TERMS]:
            with self._call("meter.made"):
                self._write_terms(first_terms, frame)
            self.write(" + ")
        for index, term in enumerate(last_terms):
            if index:
                self.write(" + ")
            self.visit(term, frame)

    def _visit_operator(self, node: nodes.BinExpr, frame: Frame) -> None:
        with self._call("context.operate", "meter", repr(node.operator)):
            self.visit(node.left, frame)
            self.write(", ")
            self.visit(node.right, frame)

    visit_Sub = _visit_operator
    visit_Mul = _visit_operator
    visit_Div = _visit_operator
    visit_FloorDiv = _visit_operator
    visit_Mod = _visit_operator
    visit_Pow = _visit_operator

    def visit_Concat(self, node: nodes.Concat, frame: Frame) -> None:
        with contextlib.ExitStack() as calls:
            calls.enter_context(self._call("meter.made"))
            if frame.eval_ctx.autoescape and not frame.eval_ctx.volatile:
                calls.enter_context(self._call("markup_join"))
            else:
                calls.enter_context(self._call("concat"))
                calls.enter_context(self._call("map", "str"))
            calls.enter_context(self._call("meter.read_together"))
            self.visit(nodes.Tuple(node.nodes, "load"), frame)

    def visit_Compare(self, node: nodes.Compare, frame: Frame) -> None:
        """Write `a < b < c` as `a < b and b < c`, with each operand evaluated once."""
        left: nodes.Expr | str = node.expr
        self.write("(")
        for operand in node.ops[:-1]:
            name = self.temporary_identifier()
            self._write_comparison(left, operand, frame, name_of_right=name)
            self.write(" and ")
            left = name
        self._write_comparison(left, node.ops[-1], frame)
        self.write(")")

    def _write_comparison(
        self, left: nodes.Expr | str, operand: nodes.Operand, frame: Frame, name_of_right: str = ""
    ) -> None:
        """Write one comparison. It takes no longer than going through either of its sides."""
        right = operand.expr
        is_search = operand.op in ("in", "notin")
        if _is_constant(right) or (not is_search and _is_constant(left)):
            layout = ("", f" {operators[operand.op]} ", "")
        elif is_search:
            negation = "not " if operand.op == "notin" else ""
            layout = (f"{negation}context.is_in(meter, ", ", ", ")")
        else:
            layout = ("", f" {operators[operand.op]} meter.read(", ")")
        before, between, after = layout

        self.write(before)
        if isinstance(left, str):
            self.write(left)
        else:
            self.visit(left, frame)
        self.write(f"{between}({name_of_right} := " if name_of_right else f"{between}(")
        self.visit(right, frame)
        self.write(f"){after}")

    def visit_Dict(self, node: nodes.Dict, frame: Frame) -> None:
        self.write("{")
        for pair in node.items:
            self._write_key(pair.key, frame)
            self.write(": ")
            self.visit(pair.value, frame)
            self.write(", ")
        self.write("}")

    def _write_key(self, key: nodes.Expr, frame: Frame) -> None:
        if _is_constant(key):
            self.visit(key, frame)
        else:
            with self._call("meter.read"):  # It is hashed.
                self.visit(key, frame)

    def visit_Getitem(self, node: nodes.Getitem, frame: Frame) -> None:
        if isinstance(node.arg, nodes.Slice):
            with self._call("meter.made"):
                super().visit_Getitem(node, frame)
        elif isinstance(node.arg, nodes.Const) and isinstance(node.arg.value, str):
            self._write_look_up(node.node, node.arg.value, "environment.getitem", frame)
        else:
            with self._call("environment.getitem"):
                self.visit(node.node, frame)
                self.write(", ")
                self._write_key(node.arg, frame)

    def visit_Getattr(self, node: nodes.Getattr, frame: Frame) -> None:
        if node.attr in _DICT_ATTRIBUTES:
            super().visit_Getattr(node, frame)
        else:
            self._write_look_up(node.node, node.attr, "environment.getattr", frame)

    def _write_look_up(self, owner: nodes.Expr, key: str, fallback: str, frame: Frame) -> None:
        """Write a look-up that makes no call if it finds a dict's key, as most look-ups do."""
        name = self.temporary_identifier()
        self.write(f"({name}[{key!r}] if type({name} := ")
        self.visit(owner, frame)
        self.write(f") is dict and {key!r} in {name} else {fallback}({name}, {key!r}))")

    @contextlib.contextmanager
    def _call(self, function: str, *first_arguments: str) -> Iterator[None]:
        """Write a call, whose last arguments are written in the `with` block."""
        self.write(f"{function}(")
        for argument in first_arguments:
            self.write(f"{argument}, ")
        yield
        self.write(")")


def _marked(node: Any, name: str) -> nodes.Filter:
    return nodes.Filter(
        node, name, [], [], None, None, lineno=node.lineno, environment=node.environment
    )


def _after_its_steps(node: nodes.Node) -> nodes.Filter:
    """Mark an expression that runs more often than the block that it stands in."""
    return _marked(node, _AFTER_STEPS)


def _steps_of(node: nodes.Node) -> int:
    """Return the steps of a node, without those of the blocks in it."""
    if isinstance(node, nodes.Const) and isinstance(node.value, str):
        return 1 + len(node.value) // _CHARACTERS_IN_A_STEP
    return 1 + sum(map(_steps_of, node.iter_child_nodes(exclude=_BLOCK_FIELDS)))


def _is_fixed_text(node: nodes.Node) -> bool:
    return isinstance(node, nodes.TemplateData | nodes.Const)


def _constant_output_of(statement: nodes.Node) -> int:
    """Return the size of the fixed text that a statement writes."""
    if not isinstance(statement, nodes.Output):
        return 0
    characters = 0
    for child in filter(_is_fixed_text, statement.nodes):
        text = child.data if isinstance(child, nodes.TemplateData) else str(child.as_const())
        characters += len(text) + PIECE_SIZE
    return characters


def _is_constant(node: nodes.Expr | str) -> bool:
    if isinstance(node, nodes.List | nodes.Tuple):
        return all(map(_is_constant, node.items))
    if isinstance(node, nodes.Neg):
        return _is_constant(node.node)
    return isinstance(node, nodes.Const)


def _terms_of(node: nodes.Expr) -> list[nodes.Expr]:
    """Return a, b and c for `a + b + c`."""
    terms = []
    while isinstance(node, nodes.Add):
        terms.append(node.right)
        node = node.left
    return [node, *reversed(terms)]
