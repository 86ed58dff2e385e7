"""Processes that share the compiler's work, since Numba and LLVM each serve one thread at a time.

They only save time: whatever a helper fails to do, this process does itself. They are started
anew and not forked, since a fork would copy the locks that a job's threads hold.
"""

import contextlib
import gc
import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any, NamedTuple

from tokmill.base.progress import Advance
from tokmill.base.threads import usable_cores
from tokmill.jit import disk_cache

# A helper takes as long to start as some twenty tasks do.
_TASKS_FOR_ANOTHER_HELPER = 32
_BYTES_OF_A_HELPER = 300_000_000
_BYTES_OF_THIS_PROCESS = 500_000_000
# Where a container finds its limit, under versions 2 and 1 of Linux's control groups.
_MEMORY_LIMITS = [
    Path("/sys/fs/cgroup/memory.max"),
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
]
_IDLE_SECONDS = 5
_PROGRAM = f"from {__name__} import serve; serve()"


class Task(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    can_be_sent: bool = True


class _Helpers:
    """Each helper has a thread here, which feeds it from one queue."""

    def __init__(self) -> None:
        self.waiting = queue.SimpleQueue[tuple[Task, Future[Any]]]()
        self.threads: list[threading.Thread] = []


_by_process: dict[int, _Helpers] = {}  # a forked child has none of its parent's threads


def helpers_for(tasks: int) -> int:
    """Return how many helpers so many tasks are worth, and the machine has room for.

    A small container sees all of its host's cores, and is killed if it fills its memory.
    """
    helpers = min(usable_cores() - 1, 1 + tasks // _TASKS_FOR_ANOTHER_HELPER)
    for path in _MEMORY_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # there is no such file, or it says "max"
            spare_bytes = int(path.read_text()) - _BYTES_OF_THIS_PROCESS
            helpers = min(helpers, max(0, spare_bytes // _BYTES_OF_A_HELPER))
    return helpers


def start_for(tasks: int) -> None:
    """Start the helpers that so many tasks are worth, if they are not there yet."""
    if not Path(sys.executable or "").name.lower().startswith("python"):
        return  # Python is embedded in another program
    helpers = _by_process.setdefault(os.getpid(), _Helpers())
    helpers.threads = [thread for thread in helpers.threads if thread.is_alive()]
    wanted = helpers_for(tasks)
    while len(helpers.threads) < wanted:
        thread = threading.Thread(target=_feed_a_helper, args=[helpers], daemon=True)
        thread.start()
        helpers.threads.append(thread)


def run_all(tasks: Sequence[Task], advance: Advance) -> list[Any]:
    """The result of each task. This thread works too, and never waits for a helper to start."""
    helpers = _by_process.setdefault(os.getpid(), _Helpers())
    claims = [Future[Any]() for _ in tasks]
    for task, claim in zip(tasks, claims, strict=True):
        claim.add_done_callback(lambda _: advance(1))
        if task.can_be_sent and helpers.threads and len(tasks) > 1:
            helpers.waiting.put((task, claim))

    results = {}
    for number in sorted(range(len(tasks)), key=lambda number: tasks[number].can_be_sent):
        if claims[number].cancel():  # no helper has taken it, and now none will
            results[number] = tasks[number].function(*tasks[number].arguments)
    for number, (task, claim) in enumerate(zip(tasks, claims, strict=True)):
        if number not in results:
            has_failed = claim.exception() is not None
            results[number] = task.function(*task.arguments) if has_failed else claim.result()
    return [results[number] for number in range(len(tasks))]


def serve() -> None:
    """The whole of a helper's life. Any error ends it, and so does the end of its input."""
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    gc.set_threshold(100_000)  # Numba makes many objects, and little garbage
    from tokmill.jit.compiling import translating

    translating.warm_up()
    reply: Any = disk_cache.GENERATION
    while True:
        pickle.dump(reply, replies)
        replies.flush()
        function, arguments, _ = pickle.load(sys.stdin.buffer)
        reply = function(*arguments)


def _feed_a_helper(helpers: _Helpers) -> None:
    # With -P, the helper finds its modules where this process does, and nowhere else.
    command = [sys.executable, "-P", "-c", _PROGRAM]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    with contextlib.suppress(Exception):
        helper = subprocess.Popen(command, env=env, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
        with helper:
            try:
                _feed(helper, helpers)
            finally:
                helper.kill()


def _feed(helper: Any, helpers: _Helpers) -> None:
    """It raises once the helper has failed, or has had nothing to do for a while."""
    if pickle.load(helper.stdout) != disk_cache.GENERATION:
        return  # tokmill was upgraded after this process began
    while True:
        task, claim = helpers.waiting.get(timeout=_IDLE_SECONDS)
        if claim.set_running_or_notify_cancel():
            try:
                pickle.dump(task, helper.stdin)
                helper.stdin.flush()
                claim.set_result(pickle.load(helper.stdout))
            except Exception as error:
                claim.set_exception(error)
                raise
