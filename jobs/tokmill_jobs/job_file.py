"""Reading a TOML file of jobs."""

import os.path
from pathlib import Path
from typing import Any

from tokmill.base.errors import TokmillError, UsageError, did_you_mean, quoted
from tokmill.base.options import Option, as_text
from tokmill.base.settings_files import read_toml, with_plain_keys
from tokmill.runner import checks, plan
from tokmill_jobs.commands import JOB_NAMES, job_command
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
        name = settings.pop("name", None)
        label = f"job {number if name is None else name}: "
        try:
            invocation = _invocation(settings, path.absolute().parent)
            _check(invocation, invocations)
        except TokmillError as error:
            raise type(error)(f"{path}: {label}{error}") from None
        invocations.append(invocation._replace(label=label if len(tables) > 1 else "", name=name))
    return invocations


def _invocation(settings: dict[str, Any], folder: Path) -> Invocation:
    name = settings.pop("command", None) or settings.pop("job", None)
    job_name = str(name).strip().lower()
    if job_name not in JOB_NAMES:
        fault = "is missing" if name is None else f"is {quoted(name)}"
        raise UsageError(f"command {fault}, and must be one of {', '.join(JOB_NAMES)}.")
    command = job_command(job_name)
    given = {key.replace("-", "_"): value for key, value in settings.items()}
    if given.get("inputs") in (None, []):
        raise UsageError("inputs is missing.")
    for key, value in given.items():
        if key not in command.declared:
            hint = did_you_mean(key, command.declared).replace("_", "-")
            raise UsageError(f"{command.name} has no option {key.replace('_', '-')}.{hint}")
        given[key] = _from_folder(value, command.declared[key], folder)
    return command.invocation(given)


def _from_folder(value: Any, option: Option[Any, Any], folder: Path) -> Any:
    """A path in a job file is relative to that file."""
    if not option.is_path:
        return value
    if isinstance(value, list):
        return [_one_from_folder(one, option, folder) for one in value]
    return _one_from_folder(value, option, folder)


def _one_from_folder(value: Any, option: Option[Any, Any], folder: Path) -> str:
    try:
        spelt = as_text(value)
    except ValueError as error:
        raise UsageError(f"{option.name} {error}.") from None
    if "://" in spelt or spelt == "-" or not (option.is_path and option.is_path(spelt, folder)):
        return spelt
    return os.path.join(folder, os.path.expanduser(spelt))  # noqa: PTH118 - it keeps a last slash


def _check(invocation: Invocation, earlier: list[Invocation]) -> None:
    job, options = invocation.job, invocation.job.options
    checks.check_options(job)
    outs = [_real(other.job.options.out) for other in earlier if other.job.options.out]
    if options.out and _real(options.out) in outs:
        raise UsageError(f"an earlier job writes to {options.out} too. Give each its own out.")
    outs += [_real(other.job.options.csv) for other in earlier if other.job.options.csv]
    paths = list(map(_real, options.inputs))
    if not any(path.is_relative_to(out) for path in paths for out in outs):  # else yet to be made
        plan.check_inputs(job)


def _real(path: Path | str) -> Path:
    """Unlike `resolve`, this does not raise for a loop of links."""
    return Path(os.path.realpath(path))
