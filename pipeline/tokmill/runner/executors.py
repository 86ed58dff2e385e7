"""Where shards run: on this machine's threads, or on a Dask cluster."""

import collections
import contextlib
import dataclasses
import logging
import pickle
import queue
import tempfile
import threading
import time
import warnings
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any, Protocol

import tokmill
from tokmill.base.errors import DataError, TokmillError, UsageError, first_line
from tokmill.base.progress import Advance
from tokmill.base.threads import usable_cores
from tokmill.runner.options import RunOptions
from tokmill.runner.shard import ShardResult, ShardRun, ShardTask

Results = Generator[list[tuple[ShardTask, ShardResult]], None, None]

_log = logging.getLogger(__name__)
_SECONDS_TO_STOP = 1.0
_SECONDS_TO_GATHER = 0.02  # results, while many are to come, so that they share one commit
_SECONDS_TO_CONNECT = 10
_MANY_SHARDS = 32


class Executor(Protocol):
    def run(self, tasks: Sequence[ShardTask], on_progress: Advance) -> Results:
        """The results, some at a time as they finish. Closing the generator stops the rest.

        Progress is counted in bytes of input.
        """


def executor_for(options: RunOptions) -> contextlib.AbstractContextManager[Executor]:
    if options.scheduler:
        return contextlib.closing(Cluster(options.scheduler))
    return contextlib.nullcontext(Threads(options.workers or usable_cores()))


class Threads:
    """Each thread takes a shard of its own. When none is left, it joins one that is under way.

    Tiny files are left to the first thread.
    """

    def __init__(self, workers: int) -> None:
        self._workers = workers

    def run(self, tasks: Sequence[ShardTask], on_progress: Advance) -> Results:
        waiting, running = collections.deque(tasks), dict[int, ShardRun]()
        tiny = collections.deque[ShardTask]()  # that the other threads have passed over
        choosing, finished = threading.Lock(), queue.Queue[Any]()

        def next_run(thread: int) -> ShardRun | None:
            with choosing:
                while thread and waiting and waiting[0].file.is_tiny:
                    tiny.append(waiting.popleft())
                if own := (not thread and tiny) or waiting:
                    run = ShardRun(own.popleft(), on_progress)
                else:  # the one that has the fewest threads
                    joinable = [run for run in running.values() if run.can_be_joined]
                    if not joinable:
                        return None
                    run = min(joinable, key=joinable.count)
                running[thread] = run
                return run

        def work(thread: int) -> None:
            try:
                while run := next_run(thread):
                    if result := run.work():
                        finished.put((run.task, result))
            except BaseException as error:
                finished.put(error)

        if tasks:
            tasks[0].bound.job.warm_up()
        threads = [
            threading.Thread(target=work, args=[n], daemon=True) for n in range(self._workers)
        ]
        for thread in threads:
            thread.start()
        try:
            left = len(tasks)
            while left:
                outcomes = [finished.get()]
                if len(tiny) + len(waiting) > _MANY_SHARDS:
                    time.sleep(_SECONDS_TO_GATHER)
                outcomes += [finished.get() for _ in range(finished.qsize())]
                errors = [one for one in outcomes if isinstance(one, BaseException)]
                if results := [one for one in outcomes if not isinstance(one, BaseException)]:
                    yield results
                if errors:
                    raise errors[0]
                left -= len(outcomes)
        finally:
            with choosing:
                waiting.clear()
                tiny.clear()
                for run in running.values():
                    run.stop()
            deadline = time.monotonic() + _SECONDS_TO_STOP
            for thread in threads:
                thread.join(max(0, deadline - time.monotonic()))


class Cluster:
    """Workers read the input and write parts themselves, and send back only tallies.

    Without `--out` they share no folder with the coordinator, so they send their parts too.
    """

    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError:
            raise UsageError("--scheduler needs Dask: install tokmill's `dask` extra.") from None
        try:
            self._client = distributed.Client(address, timeout=_SECONDS_TO_CONNECT)
        except (OSError, ValueError) as error:
            raise DataError(
                f"no Dask scheduler answers at {address}: {first_line(error)}"
            ) from None

    def close(self) -> None:
        self._client.close()

    def run(self, tasks: Sequence[ShardTask], on_progress: Advance) -> Results:
        import distributed

        local = [task for task in tasks if task.file.is_stream]  # only this process can read them
        yield from Threads(usable_cores()).run(local, on_progress)
        if not (tasks := [task for task in tasks if not task.file.is_stream]):
            return
        if not self._client.nthreads():
            _log.warning("The cluster has no workers. Waiting for one.")
        with warnings.catch_warnings(action="ignore"):  # Dask warns of a job's size
            # A job can hold a whole tokenizer, so it travels once and not with each task.
            job = self._client.submit(_load_job, pickle.dumps(tasks[0].bound), tokmill.__version__)
        bare = [vars(task) | {"bound": None} for task in tasks]
        futures = self._client.map(
            _run_on_worker, list(map(pickle.dumps, bare)), job=job, pure=False
        )
        pending = dict(zip(futures, tasks, strict=True))
        try:
            for future in distributed.as_completed(futures):
                task = pending.pop(future)
                try:
                    result, shipped = future.result()
                except TokmillError:
                    raise
                except Exception as error:
                    cause = f"{type(error).__name__}: {first_line(error)}"
                    raise DataError(f"{task.file.location}: the cluster failed: {cause}") from None
                future.release()
                for name, content in shipped.items():
                    Path(task.staging or "", name).write_bytes(content)
                on_progress(task.shard.stored_bytes)
                yield [(task, result)]
        finally:
            with contextlib.suppress(Exception):  # the scheduler may be what failed
                self._client.cancel(list(pending))


def _load_job(pickled: bytes, version: str) -> Any:
    if version != tokmill.__version__:
        raise DataError(f"a worker has tokmill {tokmill.__version__}. Install {version} on all.")
    return pickle.loads(pickled)


def _run_on_worker(pickled: bytes, job: Any) -> tuple[ShardResult | None, dict[str, bytes]]:
    task = ShardTask(**pickle.loads(pickled) | {"bound": job})
    if task.staging and not job.options.out:
        with tempfile.TemporaryDirectory() as own:
            result = ShardRun(dataclasses.replace(task, staging=Path(own))).work()
            return result, {path.name: path.read_bytes() for path in Path(own).iterdir()}
    if task.staging and not task.staging.is_dir():
        raise DataError(f"a worker cannot see {job.options.out}. Mount it at that path on all.")
    return ShardRun(task).work(), {}
