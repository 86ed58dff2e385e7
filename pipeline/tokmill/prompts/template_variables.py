"""This module finds which variables a template reads, and holds a user's arguments to those."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from jinja2 import meta, nodes

from tokmill.base.errors import did_you_mean, some_of

# Every template is given these, so they are not offered as arguments.
_USUAL_NAMES = ("messages", "tools", "add_generation_prompt")
_WORDS_FOR_FALSE = ("false", "no", "off")


class Variables(NamedTuple):
    names: frozenset[str]  # all that a template reads from outside
    switches: frozenset[str]  # those of them that it tests for being true or false
    texts: frozenset[str]  # the text constants in it, with which it may compare them

    @classmethod
    def of(cls, tree: nodes.Template) -> "Variables":
        names = frozenset(meta.find_undeclared_variables(tree))
        tested = {node.name for node in _conditions(tree) if isinstance(node, nodes.Name)}
        constants = (node.value for node in tree.find_all(nodes.Const))
        texts = frozenset(value for value in constants if isinstance(value, str))
        return cls(names, names & tested, texts)

    @classmethod
    def joined(cls, several: Iterable["Variables"]) -> "Variables":
        return cls(*(frozenset().union(*sets) for sets in zip(*several, strict=True)))

    def check(self, arguments: Mapping[str, Any]) -> None:
        """Raise ValueError for an argument that would not do what its user means by it."""
        for name, value in arguments.items():
            if name not in self.names:
                raise ValueError(f"the chat template never reads {name}.{self._offer(name)}")
            means_false = isinstance(value, str) and value.lower() in _WORDS_FOR_FALSE
            if means_false and name in self.switches and value not in self.texts:
                raise ValueError(
                    f'{name} is the text "{value}", which the chat template does not take for '
                    "false. Give false, without quotes"
                )

    def _offer(self, name: str) -> str:
        """Return a sentence that offers other names, with a space before it and no full stop."""
        offered = sorted(self.names.difference(_USUAL_NAMES))
        if not offered:
            return " It takes no arguments"
        return did_you_mean(name, offered) or f" It reads {some_of(offered, most=12)}"


def _conditions(tree: nodes.Template) -> Iterator[nodes.Node]:
    """Yield the expressions whose truth a template asks for."""
    for node in tree.find_all(nodes.Node):
        if isinstance(node, nodes.If | nodes.CondExpr):
            yield node.test
        elif isinstance(node, nodes.And | nodes.Or | nodes.Not):
            yield from node.iter_child_nodes()
        elif isinstance(node, nodes.Test) and node.name in ("true", "false", "sameas"):
            yield node.node
        elif isinstance(node, nodes.Compare):
            other = node.ops[0].expr
            if isinstance(other, nodes.Const) and isinstance(other.value, bool):
                yield node.expr
