"""This suite checks the steps and the speed-up that `drafts` predicts against a llama.cpp server.

It does what the guide tells a user to do. It measures the step times, and gives them to `drafts`
with the server's log. Each server is started with the flags that `drafts` prints.
"""

import contextlib
import functools
import json
import re
import statistics
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

import tokmill
from benchmarks.harness import Unavailable, print_table
from benchmarks.llama_cpp import MODEL, program
from benchmarks.llama_server import LoggedCall, model_flags, serving
from tokmill.serving.engines import parse_engine
from tokmill.serving.specs import parse_specs

MAX_TOKENS = 80
STEP_SIZES = "1,2,3,4,5,7,9,49"  # the timed settings take no steps between the last two
TOLERANCE = 0.1
NO_DRAFTER = ""
TIMED_SPECS = ("llamacpp-simple", "llamacpp-simple:n=2,m=4", "llamacpp-mod:n=3,min=1,max=8")
CHAIN_SPEC = "llamacpp-simple:n=6,m=12+llamacpp-mod:n=2,min=1,max=3"
MAP_SPECS = ("llamacpp-map-k:n=3,m=8", "llamacpp-map-k4v:n=3,m=8")
_NOTICE = (
    "The ferry leaves Harbour Street at nine and reaches Gull Island at ten. It does not sail "
    "when the wind is above forty knots. Bicycles travel free, but dogs need a ticket, and cars "
    "must be booked a day ahead at the office beside the old mill."
)
_CODE = (
    "def mean(values):\n    x = 0\n    for value in values:\n        x = x + value\n"
    "    if not values:\n        return None\n    print('the sum is', x)\n"
    "    return x / len(values)"
)
PROMPTS = (  # made up
    f"Repeat this notice exactly:\n\n{_NOTICE}",
    f"Rename x to total in this code:\n\n{_CODE}",
    f"{_NOTICE}\n\nWhat must a traveller with a car and a dog do?",
    "Why is the sky blue?",
)


class Steps(NamedTuple):
    served: int
    replayed: int


class Round(NamedTuple):
    """In a round, the server of each setting answers each prompt once."""

    ms_by_step_size: dict[str, float]
    calls_by_spec: dict[str, list[LoggedCall]]
    steps_by_spec: dict[str, int]


def run(samples: int) -> None:
    check_steps()
    check_speedups([timed_round() for _ in range(samples)])


@functools.cache
def engine() -> str:
    """Return the value of `--engine` for the installed llama.cpp."""
    server = Path(program("llama-server")).resolve()
    # conda-forge's programs call themselves build 1, so there the number comes from the package.
    packages = server.parents[1].glob("conda-meta/llama.cpp-*.json")
    if package := next(packages, None):
        build = json.loads(package.read_text())["version"]
    else:
        process = subprocess.run([server, "--version"], capture_output=True, text=True)
        build = re.findall(r"version: (\d+)", process.stdout + process.stderr)[0]
    return f"llama.cpp@{build}"


def server_flags(spec: str) -> str:
    if spec == NO_DRAFTER:
        return ""
    version = parse_engine(engine())
    (setting,) = parse_specs([spec], version)
    if not setting.runs_on(version):
        raise Unavailable(f"{version.title} does not run {spec}")
    return setting.drafter.engine_settings(setting.values, version)


def replay(calls: Sequence[LoggedCall], spec: str, **options: Any) -> Any:
    """Run `drafts` on a server's calls, and return the summary of the one drafter."""
    rows = [
        {"request": json.dumps(call["request"]), "response": json.dumps(call["response"])}
        for call in calls
    ]
    log = pa.Table.from_pylist(rows)
    result = tokmill.drafts(log, drafter=spec, engine=engine(), max_tokens=MAX_TOKENS, **options)
    return result.summary["drafters"][0]


def check_steps() -> None:
    must_be_equal = {f"`{CHAIN_SPEC}`": _steps_on_one_server(CHAIN_SPEC, PROMPTS)}
    # The map drafters are replayed as on a new slot, so each request gets a server of its own.
    for spec in MAP_SPECS:
        by_prompt = [_steps_on_one_server(spec, [prompt]) for prompt in PROMPTS]
        must_be_equal[f"`{spec}`, new slots"] = Steps(
            served=sum(steps.served for steps in by_prompt),
            replayed=sum(steps.replayed for steps in by_prompt),
        )
    rows = [[label, *steps] for label, steps in must_be_equal.items()]
    rows.append([f"`{MAP_SPECS[0]}`, one slot", *_steps_on_one_server(MAP_SPECS[0], PROMPTS)])
    print_table("Steps of other settings", ["setting", "server's steps", "replayed"], rows)
    for steps in must_be_equal.values():
        assert steps.served == steps.replayed, "the replay differs"


def _steps_on_one_server(spec: str, prompts: Sequence[str]) -> Steps:
    with serving(server_flags(spec)) as server:
        calls = [server.ask(prompt, MAX_TOKENS) for prompt in prompts]
        return Steps(served=server.steps(), replayed=replay(calls, spec)["steps"])


def timed_round() -> Round:
    specs = (NO_DRAFTER, *TIMED_SPECS)
    calls_by_spec: dict[str, list[LoggedCall]] = {spec: [] for spec in specs}
    with contextlib.ExitStack() as stack:
        servers = {spec: stack.enter_context(serving(server_flags(spec))) for spec in specs}
        # The servers take turns, so that a slow moment of the machine hits them all.
        for prompt in PROMPTS:
            for spec, server in servers.items():
                calls_by_spec[spec].append(server.ask(prompt, MAX_TOKENS))
        steps_by_spec = {spec: server.steps() for spec, server in servers.items()}
    return Round(time_steps(), calls_by_spec, steps_by_spec)


def time_steps() -> dict[str, float]:
    """Return the milliseconds that llama-bench measures for a step of each size."""
    command = [program("llama-bench"), *model_flags()]
    # With `--embeddings 1`, every token has an output, as in a real step.
    command += f"-p {STEP_SIZES} -n 0 -d 100 --embeddings 1 -r 3 -o json".split()
    tests = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return {str(test["n_prompt"]): statistics.median(test["samples_ns"]) / 1e6 for test in tests}


def check_speedups(rounds: Sequence[Round]) -> None:
    step_cost = _step_cost(rounds)
    rows = []
    relative_errors = []
    for spec in TIMED_SPECS:
        calls = rounds[0].calls_by_spec[spec]
        served_steps = rounds[0].steps_by_spec[spec]
        without_cost = replay(calls, spec)
        assumed = without_cost["estimated_speedup"]
        predicted = replay(calls, spec, step_cost=step_cost)["estimated_speedup"]
        measured = _ms_per_token(rounds, NO_DRAFTER) / _ms_per_token(rounds, spec)
        relative_errors.append(abs(predicted / measured - 1))
        relative_errors.append(abs(without_cost["steps"] / served_steps - 1))
        speedups = [f"{speedup:.2f}" for speedup in (measured, predicted, assumed)]
        rows.append([f"`{spec}`", served_steps, without_cost["steps"], *speedups])
    headers = ["setting", "server's steps", "replayed", "speed-up", "predicted", "with no cost"]
    print_table(f"{MODEL} on {engine()}; --step-cost {step_cost}", headers, rows)
    assert max(relative_errors) <= TOLERANCE, "the prediction is too far from the server"


def _step_cost(rounds: Sequence[Round]) -> str:
    """Return the value of `--step-cost`, from each size's fastest round."""
    points = []
    for size in rounds[0].ms_by_step_size:
        fastest_ms = min(round_.ms_by_step_size[size] for round_ in rounds)
        points.append(f"{size}={fastest_ms:.0f}")
    return ",".join(points)


def _ms_per_token(rounds: Sequence[Round], spec: str) -> float:
    """Return the time of decoding, without the prefill.

    Each request counts with its fastest round, since other work only ever adds time.
    """
    total_ms = 0.0
    total_tokens = 0
    for index in range(len(PROMPTS)):
        timings = [round_.calls_by_spec[spec][index]["response"]["timings"] for round_ in rounds]
        total_ms += min(timing["predicted_ms"] for timing in timings)
        total_tokens += timings[0]["predicted_n"]
    return total_ms / total_tokens
