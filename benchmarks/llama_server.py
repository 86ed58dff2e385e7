"""This module starts llama.cpp's server on the loopback address, and calls it."""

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

from benchmarks.llama_cpp import model_file, program

LoggedCall = dict[str, Any]  # has the keys "request" and "response"

_HOST = "127.0.0.1"
_NO_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Server:
    def __init__(self, port: int) -> None:
        self._address = f"http://{_HOST}:{port}"

    def is_ready(self) -> bool:
        try:
            return bool(self._fetch("/health"))
        except OSError:
            return False

    def steps(self) -> int:
        """Return the server's own count of its forward passes."""
        metrics = self._fetch("/metrics")
        return int(re.findall(r"^llamacpp:n_decode_total (\d+)", metrics, re.MULTILINE)[0])

    def ask(self, question: str, max_tokens: int) -> LoggedCall:
        """Answer a question greedily. The call has the ids of both the prompt and the reply."""
        chat = self._post("/apply-template", messages=[{"role": "user", "content": question}])
        request = {
            "prompt": self._post("/tokenize", content=chat["prompt"])["tokens"],
            "n_predict": max_tokens,
            "temperature": 0,
            "return_tokens": True,
        }
        return {"request": request, "response": self._post("/completion", **request)}

    def _post(self, path: str, **body: object) -> Any:
        return json.loads(self._fetch(path, json.dumps(body).encode()))

    def _fetch(self, path: str, body: bytes | None = None) -> str:
        with _NO_PROXY.open(self._address + path, body, timeout=300) as response:
            return str(response.read().decode())


def model_flags() -> list[str]:
    """Return the flags that the server shares with llama-bench, so that their times compare."""
    return ["--model", str(model_file("Q8_0")), "--threads", "2"]


@contextlib.contextmanager
def serving(flags: str) -> Iterator[Server]:
    """Run a server with one slot and these further flags, for as long as the block lasts."""
    port = _free_port()
    command = [program("llama-server"), *model_flags()]
    command += f"--host {_HOST} --port {port} --parallel 1 --ctx-size 1024 --metrics".split()
    command += shlex.split(flags)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            server = Server(port)
            while not server.is_ready():
                assert process.poll() is None, f"llama-server did not start with {flags}"
                time.sleep(0.1)
            yield server
        finally:
            process.kill()


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((_HOST, 0))
        _, port = probe.getsockname()
        return int(port)
