"""This module has what the suites share: fresh processes, interleaved samples, and tables.

A child process reports a peak memory that is at least that of its parent. So the suites import
heavy packages inside their functions, and make large inputs in a process of their own.
"""

import importlib.util
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).parent.parent
WORK = Path(os.environ.get("TOKMILL_BENCH_DIR", ROOT / "build/bench"))
TOKMILL = [sys.executable, "-m", "tokmill_jobs"]

_MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024

# A contender does its work once, and returns the time that it took.
Contender = Callable[[], float]


class Unavailable(Exception):
    """The suite cannot run here. The message says what it lacks."""


class FinishedProcess(NamedTuple):
    seconds: float
    cpu_seconds: float  # of the user and the system, on all threads
    peak_mb: float
    stdout: str

    def json(self) -> Any:
        return json.loads(self.stdout)

    def return_value(self) -> Any:
        """Return the result of the function that `call_process` ran, which is printed last."""
        return json.loads(self.stdout.splitlines()[-1])


def folder_from(variable: str) -> Path:
    """Return the folder that an environment variable names, or skip the suite."""
    if not os.environ.get(variable):
        raise Unavailable(f"{variable} is not set")
    return Path(os.environ[variable])


def reference_data() -> Path:
    return folder_from("TOKMILL_REFERENCE_DATA")


def require(*packages: str) -> None:
    """Skip the suite unless all these packages are installed."""
    missing = [name for name in packages if not importlib.util.find_spec(name)]
    if missing:
        raise Unavailable(f"{' and '.join(missing)} must be installed")


def run_process(*command: object, env: Mapping[str, str] = {}) -> FinishedProcess:
    """Run a command to its end, and measure its time and its peak memory."""
    start = time.perf_counter()
    arguments = [str(argument) for argument in command]
    process = subprocess.Popen(
        arguments, stdout=subprocess.PIPE, text=True, cwd=ROOT, env={**os.environ, **env}
    )
    assert process.stdout
    stdout = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), arguments)
    return FinishedProcess(
        seconds=time.perf_counter() - start,
        cpu_seconds=usage.ru_utime + usage.ru_stime,
        peak_mb=usage.ru_maxrss * _MAXRSS_UNIT_BYTES / 1e6,
        stdout=stdout,
    )


def call_process(function: Callable[..., Any], *arguments: Any) -> FinishedProcess:
    """Call a module-level function in a new process.

    The arguments and the result travel as JSON. So a path arrives as a string, and a named tuple
    comes back as a list.
    """
    code = (
        f"import json, sys; from {function.__module__} import {function.__name__} as call; "
        "print(json.dumps(call(*json.loads(sys.argv[1]))))"
    )
    return run_process(sys.executable, "-c", code, json.dumps(arguments, default=str))


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a module-level function in a new process, and return its result."""
    return call_process(function, *arguments).return_value()


def write_once(write_inputs: Callable[[], None], folder: Path) -> None:
    """Fill a folder by calling `write_inputs` in a new process, unless an earlier run did."""
    marker = folder / "complete"
    if not marker.exists():
        call_process(write_inputs)
        marker.touch()


def seconds_of(function: Callable[..., object], *arguments: Any) -> float:
    """Time one call in this process."""
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def medians(contenders: Mapping[str, Contender], samples: int) -> dict[str, float]:
    """Return each contender's median time.

    The contenders take turns, so that a slow minute of the machine hits them all.
    """
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(samples):
        for name, contender in contenders.items():
            times[name].append(contender())
    return {name: statistics.median(times[name]) for name in contenders}


def print_table(title: str, headers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print a table in Markdown, as the performance page has them."""
    print(f"\n### {title}\n")
    rule = ["---"] * len(headers)
    for row in (headers, rule, *rows):
        cells = " | ".join(str(cell) for cell in row)
        print(f"| {cells} |", flush=True)
