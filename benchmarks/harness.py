"""What the suites share: fresh processes, interleaved samples, and tables.

A suite is a module here with a docstring and `run(samples)`, which prints its tables.
"""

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


class Unavailable(Exception):
    """The suite cannot run here, and says what it lacks."""


class Process(NamedTuple):
    seconds: float
    peak_mb: float
    stdout: str


def folder_from(variable: str) -> Path:
    if not os.environ.get(variable):
        raise Unavailable(f"{variable} is not set")
    return Path(os.environ[variable])


def run_process(*command: object, env: Mapping[str, str] = {}) -> Process:
    """The peak is at least this process's own, so suites keep big data out of it."""
    start = time.perf_counter()
    arguments = [str(argument) for argument in command]
    process = subprocess.Popen(
        arguments, stdout=subprocess.PIPE, text=True, cwd=ROOT, env={**os.environ, **env}
    )
    assert process.stdout
    stdout = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), arguments)
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Process(time.perf_counter() - start, peak_bytes / 1e6, stdout)


def call_process(function: Callable[..., Any], *arguments: Any) -> Process:
    """Call a module-level function in a new process. Arguments and result travel as JSON."""
    code = (
        f"import json, sys; from {function.__module__} import {function.__name__} as call; "
        "print(json.dumps(call(*json.loads(sys.argv[1]))))"
    )
    return run_process(sys.executable, "-c", code, json.dumps(arguments, default=str))


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    return json.loads(call_process(function, *arguments).stdout.splitlines()[-1])


def medians(contenders: Mapping[str, Callable[[], float]], samples: int) -> dict[str, float]:
    """Sampled by turns, so that a slow minute of the machine hits them all."""
    rounds = [[sample() for sample in contenders.values()] for _ in range(samples)]
    return dict(zip(contenders, map(statistics.median, zip(*rounds, strict=True)), strict=True))


def print_table(title: str, headers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """As Markdown, for the performance page."""
    print(f"\n### {title}\n")
    for row in (headers, ["---"] * len(headers), *rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)
