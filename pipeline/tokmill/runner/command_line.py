"""This module spells options as a command line, so that a message can offer a corrected one."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tokmill.base.options import Option
from tokmill.runner.options import RunOptions

# By an option's name, the values that it gets in place of its own. With none, it is left out.
Changes = Mapping[str, Sequence[str]]

_MOST_INPUTS = 5
_ANY_INPUTS = "INPUT..."  # as `--help` has it


def values_as_text(options: RunOptions, name: str) -> list[str]:
    """Return each value of an option, even if that is its default."""
    return [str(value) for value in _values(options, name)]


def command_line(options: RunOptions, changes: Changes) -> str | None:
    """Return the command that runs these options with these changes, quoted for a shell.

    Return None if no command can say them, as when an input is a table in memory.
    """
    if not all(isinstance(source, str) for source in options.inputs):
        return None
    words = ["tokmill", options.job_name, *_shown_inputs(options.inputs)]
    for name, option in options.declared().items():
        if name in changes:
            words += _arguments(option, changes[name])
        elif name != "inputs" and not options.is_default(name):
            if not all(_reads_back(option, value) for value in _values(options, name)):
                return None
            words += _arguments(option, values_as_text(options, name))
    return shlex.join(words)


def _shown_inputs(inputs: Sequence[str]) -> Sequence[str]:
    """Show all inputs or none, since a run on only some could drop the others' stored results."""
    uris = [source for source in inputs if "://" in source]
    may_show_credentials = any("@" in uri or "?" in uri for uri in uris)
    return [_ANY_INPUTS] if may_show_credentials or len(inputs) > _MOST_INPUTS else inputs


def _values(options: RunOptions, name: str) -> Sequence[Any]:
    value = getattr(options, name)
    if value is None:
        return ()
    return tuple(value) if options.declared()[name].repeats else (value,)


def _reads_back(option: Option[Any, Any], value: Any) -> bool:
    """Say whether the option would get this value from its text."""
    if _is_switch(option):
        return value is True
    try:
        return bool(option.parse(str(value)) == value)
    except ValueError:
        return False


def _arguments(option: Option[Any, Any], values: Sequence[str]) -> Iterator[str]:
    for value in values:
        yield option.flag
        if not _is_switch(option):
            yield from value.rsplit(" ", option.values - 1)  # some flags take two arguments


def _is_switch(option: Option[Any, Any]) -> bool:
    return not option.metavar
