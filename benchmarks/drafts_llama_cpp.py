"""The advice against a real llama.cpp server: its steps, and the speed-up that it reaches.

It does what the guide tells a user to do. It measures the step times, and gives them to `drafts`
with the server's log. A server is started with the flags that `drafts` prints.
"""

import contextlib
import functools
import json
import re
import shlex
import socket
import statistics
import subprocess
import time
import urllib.request
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

import tokmill
from benchmarks.harness import Unavailable, print_table
from benchmarks.llama_cpp import MODEL, model_file, program
from tokmill.serving.engines import parse_engine
from tokmill.serving.specs import parse_specs

MAX_TOKENS = 80
STEP_SIZES = "1,2,3,4,5,7,9,49"  # the timed settings take no steps between the last two
TOLERANCE = 0.1
TIMED = ("llamacpp-simple", "llamacpp-simple:n=2,m=4", "llamacpp-mod:n=3,min=1,max=8")
CHAIN = "llamacpp-simple:n=6,m=12+llamacpp-mod:n=2,min=1,max=3"
MAPS = ("llamacpp-map-k:n=3,m=8", "llamacpp-map-k4v:n=3,m=8")
PLAIN = ""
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
_THREADS = ("--threads", "2")
_NO_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Server:
    def __init__(self, port: int) -> None:
        self._address = f"http://127.0.0.1:{port}"

    def read(self, path: str, body: object = None) -> str:
        data = None if body is None else json.dumps(body).encode()
        with _NO_PROXY.open(self._address + path, data, timeout=300) as response:
            return str(response.read().decode())

    def post(self, path: str, **body: object) -> Any:
        return json.loads(self.read(path, body))

    def steps(self) -> int:
        """Its own count of forward passes."""
        return int(re.findall(r"^llamacpp:n_decode_total (\d+)", self.read("/metrics"), re.M)[0])

    def logged_call(self, question: str) -> dict[str, Any]:
        text = self.post("/apply-template", messages=[{"role": "user", "content": question}])
        request = {
            "prompt": self.post("/tokenize", content=text["prompt"])["tokens"],
            "n_predict": MAX_TOKENS,
            "temperature": 0,
            "return_tokens": True,
        }
        return {"request": request, "response": self.post("/completion", **request)}


@contextlib.contextmanager
def serving(flags: str) -> Iterator[Server]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [program("llama-server"), "--model", str(model_file("Q8_0")), *_THREADS]
    command += f"--host 127.0.0.1 --port {port} --parallel 1 --ctx-size 1024 --metrics".split()
    quiet = subprocess.DEVNULL
    with subprocess.Popen([*command, *shlex.split(flags)], stdout=quiet, stderr=quiet) as process:
        try:
            server = Server(port)
            while not _is_ready(server):
                assert process.poll() is None, f"llama-server did not start with {flags}"
                time.sleep(0.1)
            yield server
        finally:
            process.kill()


def _is_ready(server: Server) -> bool:
    with contextlib.suppress(OSError):
        return bool(server.read("/health"))
    return False


@functools.cache
def engine() -> str:
    """conda-forge's programs call themselves build 1, so there the package has the number."""
    server = Path(program("llama-server")).resolve()
    for package in server.parents[1].glob("conda-meta/llama.cpp-*.json"):
        return f"llama.cpp@{json.loads(package.read_text())['version']}"
    ran = subprocess.run([server, "--version"], capture_output=True, text=True)
    return "llama.cpp@" + str(re.findall(r"version: (\d+)", ran.stdout + ran.stderr)[0])


def flags_of(spec: str) -> str:
    if spec == PLAIN:
        return ""
    (setting,) = parse_specs([spec], version := parse_engine(engine()))
    if not setting.runs_on(version):
        raise Unavailable(f"{version.title} does not run {spec}")
    return setting.drafter.engine_settings(setting.values, version)


def replayed(calls: Sequence[Any], spec: str, **options: Any) -> Any:
    log = pa.Table.from_pylist([{n: json.dumps(part) for n, part in c.items()} for c in calls])
    result = tokmill.drafts(log, drafter=spec, engine=engine(), max_tokens=MAX_TOKENS, **options)
    return result.summary["drafters"][0]


def step_times() -> dict[str, float]:
    """In milliseconds. With `--embeddings 1`, every token has an output, as in a real step."""
    command = [program("llama-bench"), "--model", str(model_file("Q8_0")), *_THREADS]
    command += f"-p {STEP_SIZES} -n 0 -d 100 --embeddings 1 -r 3 -o json".split()
    tests = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return {str(test["n_prompt"]): statistics.median(test["samples_ns"]) / 1e6 for test in tests}


class Round(NamedTuple):
    step_times: dict[str, float]
    calls: dict[str, list[Any]]  # by spec
    steps: dict[str, int]


def timed_round() -> Round:
    """The servers take turns, so that a slow moment of the machine hits them all."""
    with contextlib.ExitStack() as stack:
        servers = {spec: stack.enter_context(serving(flags_of(spec))) for spec in (PLAIN, *TIMED)}
        turns = [[server.logged_call(one) for server in servers.values()] for one in PROMPTS]
        steps = {spec: server.steps() for spec, server in servers.items()}
    calls = dict(zip(servers, map(list, zip(*turns, strict=True)), strict=True))
    return Round(step_times(), calls, steps)


def _time_per_token(rounds: Sequence[Round], spec: str) -> float:
    """Without the prefill, from each request's fastest round: other work only ever adds time."""
    by_prompt = zip(*(one.calls[spec] for one in rounds), strict=True)
    timings = [[call["response"]["timings"] for call in calls] for calls in by_prompt]
    spent = sum(min(one["predicted_ms"] for one in same) for same in timings)
    return float(spent / sum(same[0]["predicted_n"] for same in timings))


def check_speedups(rounds: Sequence[Round]) -> None:
    first = rounds[0]
    curve = {n: min(one.step_times[n] for one in rounds) for n in first.step_times}
    step_cost = ",".join(f"{size}={ms:.0f}" for size, ms in curve.items())
    rows, errors = [], []
    for spec in TIMED:
        assumed = replayed(first.calls[spec], spec)
        predicted = replayed(first.calls[spec], spec, step_cost=step_cost)["estimated_speedup"]
        measured = _time_per_token(rounds, PLAIN) / _time_per_token(rounds, spec)
        errors += [predicted / measured - 1, assumed["steps"] / first.steps[spec] - 1]
        speedups = (f"{one:.2f}" for one in (measured, predicted, assumed["estimated_speedup"]))
        rows.append([f"`{spec}`", first.steps[spec], assumed["steps"], *speedups])
    headers = ["setting", "server's steps", "replayed", "speed-up", "predicted", "with no cost"]
    print_table(f"{MODEL} on {engine()}; --step-cost {step_cost}", headers, rows)
    assert max(map(abs, errors)) <= TOLERANCE, "the prediction is too far from the server"


def check_steps() -> None:
    """The map drafters are replayed as on a new slot, so each request gets a server of its own."""

    def compared(spec: str, *prompts: str) -> tuple[int, int]:
        with serving(flags_of(spec)) as server:
            calls = [server.logged_call(prompt) for prompt in prompts]
            return server.steps(), replayed(calls, spec)["steps"]

    exact = {f"`{CHAIN}`": compared(CHAIN, *PROMPTS)}
    for spec in MAPS:
        served, ours = map(sum, zip(*(compared(spec, one) for one in PROMPTS), strict=True))
        exact[f"`{spec}`, new slots"] = served, ours
    shown = exact | {f"`{MAPS[0]}`, one slot": compared(MAPS[0], *PROMPTS)}
    rows = [[label, *steps] for label, steps in shown.items()]
    print_table("Steps of other settings", ["setting", "server's steps", "replayed"], rows)
    assert all(served == ours for served, ours in exact.values()), "the replay differs"


def run(samples: int) -> None:
    check_steps()
    check_speedups([timed_round() for _ in range(samples)])
