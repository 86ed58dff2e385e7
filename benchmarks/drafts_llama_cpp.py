"""The advice against a real llama.cpp server: its steps, and the speed-up that it reaches.

It does what the guide tells a user to do. It measures the step times, and gives them to `drafts`
with the server's log. A server is started with the flags that `drafts` prints.
"""

import contextlib
import json
import re
import shlex
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

import tokmill
from benchmarks.llama_cpp import model_file, program

MAX_TOKENS = 80
STEP_SIZES = "1,2,3,4,5,7,9,13,17,25,33,49"
TOLERANCE = 0.1
SPECS = (
    "llamacpp-simple",
    "llamacpp-simple:n=2,m=4",
    "llamacpp-mod:n=3,min=1,max=8",
    "llamacpp-map-k:n=3,m=8",
    "llamacpp-map-k4v:n=3,m=8",
    "llamacpp-simple:n=6,m=12+llamacpp-mod:n=2,min=1,max=3",
)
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
_COMMON = ("--threads", "1")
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
    command = [program("llama-server"), "--model", str(model_file("Q8_0")), *_COMMON]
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


def build_number() -> str:
    ran = subprocess.run([program("llama-server"), "--version"], capture_output=True, text=True)
    return str(re.findall(r"version: (\d+)", ran.stdout + ran.stderr)[0])


def advice(calls: list[dict[str, Any]], spec: str, **options: Any) -> dict[str, Any]:
    log = pa.Table.from_pylist([{n: json.dumps(part) for n, part in c.items()} for c in calls])
    engine = f"llama.cpp@{build_number()}"
    return tokmill.drafts(
        log, drafter=spec, engine=engine, max_tokens=MAX_TOKENS, **options
    ).summary
