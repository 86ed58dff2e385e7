"""This module reads the TOML file that `tokmill run` is given."""

import os.path
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tokmill.base.errors import TokmillError, UsageError, did_you_mean, quoted
from tokmill.base.options import Option, as_text
from tokmill.base.settings_files import read_toml, with_plain_keys
from tokmill.runner import checks, plan
from tokmill.runner.job import Job
from tokmill_jobs.commands import JOB_NAMES, job_command
from tokmill_jobs.invocation import Invocation

Settings = dict[str, Any]  # one job's keys and their values


def read_jobs(path: Path) -> list[Invocation]:
    """Return every job of the file, checked as far as it can be without running."""
    all_settings = _settings_of_jobs(path)
    invocations: list[Invocation] = []
    for number, settings in enumerate(all_settings, 1):
        name = settings.pop("name", None)
        label = f"job {number}: " if name in (None, "") else f"job {name}: "
        try:
            invocation = _invocation(settings, path.absolute().parent)
            _check(invocation.job, [earlier.job for earlier in invocations])
        except TokmillError as error:
            raise type(error)(f"{path}: {label}{error}") from None
        shown_label = label if len(all_settings) > 1 else ""
        invocations.append(invocation._replace(label=shown_label, name=name))
    return invocations


def _settings_of_jobs(path: Path) -> list[Settings]:
    """Return each job's table, together with the keys that stand above all tables."""
    shared = with_plain_keys(read_toml(path), path)
    tables = shared.pop("job", None)
    # A file of one job needs no [[job]]: it can say job = "count", or command = "count", or [job].
    if isinstance(tables, str):
        tables = [{"command": tables}]
    elif tables is None and "command" in shared:
        tables = [{}]
    elif isinstance(tables, dict):
        tables = [tables]

    is_list_of_tables = isinstance(tables, list) and all(isinstance(t, dict) for t in tables)
    if not (tables and is_list_of_tables):
        raise UsageError(f'{path}: has no jobs. Start each with [[job]] and command = "count".')
    return [shared | with_plain_keys(table, path) for table in tables]


def _invocation(settings: Settings, folder: Path) -> Invocation:
    command = job_command(_pop_job_name(settings))
    given = {key.replace("-", "_"): value for key, value in settings.items()}
    if given.get("inputs") in (None, []):
        raise UsageError('inputs is missing. Say what to read, as in inputs = ["logs"].')
    for key, value in given.items():
        if key not in command.declared:
            hint = did_you_mean(key, command.declared).replace("_", "-")
            raise UsageError(f"{command.name} has no option {key.replace('_', '-')}.{hint}")
        given[key] = _with_paths_from(folder, value, command.declared[key])
    return command.invocation(given)


def _pop_job_name(settings: Settings) -> str:
    """Remove the key that says which job to run, which is `command` or else `job`."""
    given = settings.pop("command", None) or settings.pop("job", None)
    job_name = str(given).strip().lower()
    if job_name not in JOB_NAMES:
        fault = "is missing" if given is None else f"is {quoted(given)}"
        hint = "" if given is None else did_you_mean(job_name, JOB_NAMES)
        raise UsageError(f"command {fault}, and must be one of {', '.join(JOB_NAMES)}.{hint}")
    return job_name


def _with_paths_from(folder: Path, value: Any, option: Option[Any, Any]) -> Any:
    """Return an option's value with each path in it taken as relative to the job file's folder."""
    is_path = option.is_path
    if not is_path:
        return value

    def resolved(item: Any) -> str:
        try:
            text = as_text(item)
        except ValueError as error:
            raise UsageError(f"{option.name} {error}.") from None
        is_uri_or_stdin = "://" in text or text == "-"
        if is_uri_or_stdin or not is_path(text, folder):
            return text
        return os.path.join(folder, os.path.expanduser(text))  # noqa: PTH118 - keeps a last slash

    return list(map(resolved, value)) if isinstance(value, list) else resolved(value)


def _check(job: Job, earlier_jobs: Sequence[Job]) -> None:
    """Refuse what would make the job fail at its start."""
    options = job.options
    checks.check_options(job)
    earlier_options = [earlier.options for earlier in earlier_jobs]
    earlier_folders = [_real_path(earlier.out) for earlier in earlier_options if earlier.out]
    if options.out and _real_path(options.out) in earlier_folders:
        raise UsageError(f"an earlier job writes to {options.out} too. Give each its own out.")

    earlier_metrics = [_real_path(one.prometheus) for one in earlier_options if one.prometheus]
    if options.prometheus and _real_path(options.prometheus) in earlier_metrics:
        raise UsageError(
            f"an earlier job writes to {options.prometheus} too. Give each its own prometheus."
        )

    earlier_tables = [_real_path(earlier.csv) for earlier in earlier_options if earlier.csv]
    earlier_outputs = [*earlier_folders, *earlier_tables]
    for source in map(_real_path, options.inputs):
        if any(source.is_relative_to(output) for output in earlier_outputs):
            return  # this input is yet to be made, so it cannot be checked
    plan.check_inputs(job)


def _real_path(path: Path | str) -> Path:
    """Follow a path's links. Unlike `Path.resolve`, this does not raise if they form a loop."""
    return Path(os.path.realpath(path))
