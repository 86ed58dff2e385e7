"""Helper processes share the compiler's work, since Numba and LLVM each serve one thread at a time.

They only save time: whatever a helper fails to do, this process does itself. They are started
anew and not forked, since a fork would copy the locks that a job's threads hold.

A helper talks in pickles, over its stdin and stdout. First it sends its `disk_cache.GENERATION`.
Then it reads one task at a time, and answers with the result.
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
from typing import IO, Any, NamedTuple

from tokmill.base.progress import Advance
from tokmill.base.threads import usable_cores
from tokmill.jit import disk_cache

# Starting a helper takes as long as some twenty tasks do.
_TASKS_FOR_ANOTHER_HELPER = 32
_BYTES_OF_A_HELPER = 300_000_000
_BYTES_OF_THIS_PROCESS = 500_000_000
# A container finds its memory limit here, under versions 2 and 1 of Linux's control groups.
_MEMORY_LIMIT_FILES = [
    Path("/sys/fs/cgroup/memory.max"),
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
]
_IDLE_SECONDS = 5  # a helper that gets no task for this long is ended
_HELPER_PROGRAM = f"from {__name__} import serve; serve()"


class CompilerTask(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    can_be_sent: bool = True  # to a helper

    def run(self) -> Any:
        return self.function(*self.arguments)


class _HelperPool:
    """Each helper has a thread in this process, which feeds it from one shared queue."""

    def __init__(self) -> None:
        self.tasks: queue.SimpleQueue[tuple[CompilerTask, Future[Any]]] = queue.SimpleQueue()
        self.threads: list[threading.Thread] = []


_pool_by_pid: dict[int, _HelperPool] = {}  # a forked child has none of its parent's threads


def helpers_for(tasks: int) -> int:
    """Return how many helpers so many tasks are worth, and the machine has room for.

    A small container sees all of its host's cores, and is killed if it fills its memory.
    """
    helpers = min(usable_cores() - 1, 1 + tasks // _TASKS_FOR_ANOTHER_HELPER)
    for path in _MEMORY_LIMIT_FILES:
        with contextlib.suppress(OSError, ValueError):  # there is no such file, or it says "max"
            spare_bytes = int(path.read_text()) - _BYTES_OF_THIS_PROCESS
            helpers = min(helpers, max(0, spare_bytes // _BYTES_OF_A_HELPER))
    return helpers


def start_for(tasks: int) -> None:
    """Start the helpers that so many tasks are worth, if they are not there yet."""
    program_name = Path(sys.executable or "").name.lower()
    if not program_name.startswith("python"):
        return  # Python is embedded in another program
    pool = _pool_of_this_process()
    pool.threads = [thread for thread in pool.threads if thread.is_alive()]
    wanted = helpers_for(tasks)
    while len(pool.threads) < wanted:
        thread = threading.Thread(target=_run_a_helper, args=[pool], daemon=True)
        thread.start()
        pool.threads.append(thread)


def run_all(tasks: Sequence[CompilerTask], advance: Advance) -> list[Any]:
    """Return the result of each task. This thread works too, and waits for no helper to start."""
    pool = _pool_of_this_process()
    is_worth_sharing = bool(pool.threads) and len(tasks) > 1
    # A future decides who runs its task. A helper's thread takes the task by setting the future
    # running, and this thread takes it by cancelling the future. Only one of them can succeed.
    futures: list[Future[Any]] = [Future() for _ in tasks]
    for task, future in zip(tasks, futures, strict=True):
        future.add_done_callback(lambda _: advance(1))
        if is_worth_sharing and task.can_be_sent:
            pool.tasks.put((task, future))

    unsendable = [index for index, task in enumerate(tasks) if not task.can_be_sent]
    sendable = [index for index, task in enumerate(tasks) if task.can_be_sent]
    results_made_here = {}
    for index in unsendable + sendable:
        if futures[index].cancel():
            results_made_here[index] = tasks[index].run()

    results = []
    for index, (task, future) in enumerate(zip(tasks, futures, strict=True)):
        if index in results_made_here:
            results.append(results_made_here[index])
        elif future.exception() is None:  # this waits for the helper
            results.append(future.result())
        else:
            results.append(task.run())
    return results


def serve() -> None:
    """Run as a helper process. Any error ends it, and so does the end of its input."""
    # Whatever else is printed goes to stderr, so that it cannot corrupt the replies.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    gc.set_threshold(100_000)  # Numba makes many objects, and little garbage
    from tokmill.jit.compiling import translating

    translating.warm_up()
    _send(disk_cache.GENERATION, replies)
    while True:
        task = pickle.load(sys.stdin.buffer)
        _send(task.run(), replies)


def _pool_of_this_process() -> _HelperPool:
    return _pool_by_pid.setdefault(os.getpid(), _HelperPool())


def _run_a_helper(pool: _HelperPool) -> None:
    """Start a helper, and feed it until it fails or the tasks run out."""
    # With -P, the helper finds its modules where this process does, and nowhere else.
    command = [sys.executable, "-P", "-c", _HELPER_PROGRAM]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    with contextlib.suppress(Exception):  # `run_all` does whatever is left undone
        helper = subprocess.Popen(command, env=env, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
        with helper:
            try:
                _feed(helper, pool)
            finally:
                helper.kill()


def _feed(helper: Any, pool: _HelperPool) -> None:
    """Pass tasks to a helper. Raise once it has failed, or has had nothing to do for a while."""
    helper_generation = pickle.load(helper.stdout)
    if helper_generation != disk_cache.GENERATION:
        return  # tokmill was upgraded after this process began
    while True:
        task, future = pool.tasks.get(timeout=_IDLE_SECONDS)
        if not future.set_running_or_notify_cancel():
            continue  # `run_all` has taken this task itself
        try:
            _send(task, helper.stdin)
            future.set_result(pickle.load(helper.stdout))
        except Exception as error:
            future.set_exception(error)
            raise


def _send(message: object, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe)
    pipe.flush()
