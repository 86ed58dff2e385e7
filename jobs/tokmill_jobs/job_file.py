"""Reading a TOML file of jobs. Each becomes a command line, so both are checked alike."""

import datetime as dt
import difflib
from pathlib import Path
from typing import Any

import click

from tokmill.base.errors import RunError, UsageError, quoted
from tokmill.base.settings_files import read_toml, with_plain_keys
from tokmill.runner import checks, runner
from tokmill_jobs.commands import JOBS
from tokmill_jobs.invocation import Invocation


def read_jobs(path: Path) -> list[Invocation]:
    """Every job of the file, checked as far as it can be without running."""
    shared = with_plain_keys(read_toml(path), path)
    if isinstance(shared.get("job"), str):  # a file of one job needs no table
        tables = [{"command": shared.pop("job")}]
    else:
        tables = shared.pop("job", [{}] if "command" in shared else [])
    tables = [tables] if isinstance(tables, dict) else tables
    if not (tables and isinstance(tables, list) and all(isinstance(t, dict) for t in tables)):
        raise UsageError(f'{path}: has no jobs. Start each with [[job]] and command = "count".')

    invocations: list[Invocation] = []
    for number, table in enumerate(tables, 1):
        settings = shared | with_plain_keys(table, path)
        label = f"job {settings.pop('name', number)}: "
        try:
            invocation = _invocation(settings, path.absolute().parent)
            _check(invocation, invocations)
        except click.ClickException as error:
            raise UsageError(f"{path}: {label}{error.format_message()}") from None
        except RunError as error:
            raise type(error)(f"{path}: {label}{error}") from None
        invocations.append(invocation._replace(label=label if len(tables) > 1 else ""))
    return invocations


def _invocation(settings: dict[str, Any], folder: Path) -> Invocation:
    name = settings.pop("command", None) or settings.pop("job", None)
    if not (command := JOBS.get(str(name).strip().lower())):
        given = "is missing" if name is None else f"is {quoted(name)}"
        raise UsageError(f"command {given}, and must be one of {', '.join(map(str, JOBS))}.")
    if not (inputs := _as_texts("inputs", settings.pop("inputs", []))):
        raise UsageError("inputs is missing.")
    known = {p.opts[0].lstrip("-"): p for p in command.params if isinstance(p, click.Option)}
    arguments = []
    for key, value in settings.items():
        if key not in known:
            near = "".join(f" Did you mean {k}?" for k in difflib.get_close_matches(key, known, 1))
            raise UsageError(f"{command.name} has no option {key}.{near}")
        arguments += _arguments(key, known[key], value)
    context = command.make_context(command.name, [*arguments, "--", *inputs], obj=folder)
    return command.invocation(context.params)


def _arguments(key: str, option: click.Option, value: Any) -> list[str]:
    if option.is_flag:
        if not isinstance(value, bool):
            raise UsageError(f"{key} must be true or false, not {quoted(value)}.")
        return [f"--{key}"] * value
    if isinstance(value, dict) and option.metavar and "=" in option.metavar:
        value = [f"{name}={limit}" for name, limit in value.items()]
    if isinstance(value, list) and not option.multiple:
        raise UsageError(f"{key} takes one value, not a list.")
    return [f"--{key}={text}" for text in _as_texts(key, value)]


def _as_texts(key: str, value: Any) -> list[str]:
    values = value if isinstance(value, list) else [value]
    for one in values:
        if isinstance(one, bool) or not isinstance(one, str | int | float | dt.date):
            raise UsageError(f"{key} cannot be {quoted(one)}.")
    return [str(one) for one in values]


def _check(invocation: Invocation, earlier: list[Invocation]) -> None:
    job, options = invocation.job, invocation.options
    checks.check_options(job, options)
    outs = [other.options.out.resolve() for other in earlier if other.options.out]
    if options.out and options.out.resolve() in outs:
        raise UsageError(f"an earlier job writes to {options.out} too. Give each its own out.")
    paths = [Path(text).resolve() for text in options.inputs]
    if not any(path.is_relative_to(out) for path in paths for out in outs):  # else yet to be made
        runner.check_inputs(job, options)
