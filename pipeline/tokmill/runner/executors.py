"""An executor runs shards: on this machine's threads, or on a Dask cluster."""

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
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.options import RunOptions
from tokmill.runner.shard import ShardRun
from tokmill.runner.shard_tasks import Finished, ShardResult, ShardTask, are_tiny

Bundle = Sequence[ShardTask]  # Most have one task.
Results = Generator[Finished, None, None]

_log = logging.getLogger(__name__)
_SECONDS_TO_STOP = 1.0
_SECONDS_TO_CONNECT = 10
# While many shards are still to come, results are gathered for a moment, to share one commit.
_MANY_SHARDS = 32
_SECONDS_TO_GATHER = 0.02
_THREAD_FOR_TINY_FILES = 0


class Executor(Protocol):
    def run(self, bundles: Sequence[Bundle], on_progress: Advance) -> Results:
        """Yield the results of whole bundles as they finish. Closing the generator stops the rest.

        Progress is counted in bytes of input.
        """


def executor_for(options: RunOptions) -> contextlib.AbstractContextManager[Executor]:
    if options.scheduler:
        return contextlib.closing(Cluster(options.scheduler))
    return contextlib.nullcontext(Threads(options.workers or usable_cores()))


class Threads:
    """This executor runs shards on threads of this process."""

    def __init__(self, workers: int) -> None:
        self._workers = workers

    def run(self, bundles: Sequence[Bundle], on_progress: Advance) -> Results:
        if bundles:
            bundles[0][0].bound.job.warm_up()
        dispatcher = _Dispatcher(bundles, on_progress)
        threads = [
            threading.Thread(target=dispatcher.work, args=[number], daemon=True)
            for number in range(self._workers)
        ]
        for thread in threads:
            thread.start()
        try:
            yield from dispatcher.results()
        finally:
            dispatcher.stop()
            deadline = time.monotonic() + _SECONDS_TO_STOP
            for thread in threads:
                thread.join(max(0, deadline - time.monotonic()))


class _Dispatcher:
    """Each thread takes a bundle of its own. When none is left, it joins one that is under way.

    Tiny files are left to one thread, since more would only wait for turns.
    """

    def __init__(self, bundles: Sequence[Bundle], on_progress: Advance) -> None:
        self._task_count = sum(map(len, bundles))
        self._on_progress = on_progress
        self._outcomes: queue.Queue[Finished | BaseException] = queue.Queue()
        self._lock = threading.Lock()  # guards all that follows
        self._unstarted = collections.deque(bundles)
        self._passed_over: collections.deque[Bundle] = collections.deque()  # tiny ones
        self._running: dict[int, ShardRun] = {}  # by thread

    def work(self, thread: int) -> None:
        """Work on shards until none is left to take or to join. Each thread runs this."""
        try:
            while run := self._next_run(thread):
                if finished := run.work():
                    self._outcomes.put(finished)
        except BaseException as error:
            self._outcomes.put(error)

    def _next_run(self, thread: int) -> ShardRun | None:
        with self._lock:
            bundle = self._next_bundle(thread)
            run = ShardRun(bundle, self._on_progress) if bundle else self._run_to_join()
            if run:
                self._running[thread] = run
            return run

    def _next_bundle(self, thread: int) -> Bundle | None:
        if thread != _THREAD_FOR_TINY_FILES:
            while self._unstarted and are_tiny(self._unstarted[0]):
                self._passed_over.append(self._unstarted.popleft())
        elif self._passed_over:
            return self._passed_over.popleft()
        return self._unstarted.popleft() if self._unstarted else None

    def _run_to_join(self) -> ShardRun | None:
        """Return the shard that has the fewest threads, of those that can take another."""
        one_for_each_thread = [run for run in self._running.values() if run.can_be_joined]
        return min(one_for_each_thread, key=one_for_each_thread.count, default=None)

    def results(self) -> Results:
        """Yield what the threads finish. Raise a thread's error after the results beside it."""
        unfinished = self._task_count
        while unfinished:
            outcomes = self._next_outcomes()
            finished: Finished = []
            for outcome in outcomes:
                if not isinstance(outcome, BaseException):
                    finished += outcome
            if finished:
                yield finished
            for outcome in outcomes:
                if isinstance(outcome, BaseException):
                    raise outcome
            unfinished -= len(finished)

    def _next_outcomes(self) -> list[Finished | BaseException]:
        first = self._outcomes.get()
        if len(self._unstarted) + len(self._passed_over) > _MANY_SHARDS:
            time.sleep(_SECONDS_TO_GATHER)
        return [first, *(self._outcomes.get() for _ in range(self._outcomes.qsize()))]

    def stop(self) -> None:
        with self._lock:
            self._unstarted.clear()
            self._passed_over.clear()
            for run in self._running.values():
                run.stop()


class Cluster:
    """Dask's workers read the input and write parts themselves, and send back only tallies.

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

    def run(self, bundles: Sequence[Bundle], on_progress: Advance) -> Results:
        streams = [bundle for bundle in bundles if bundle[0].file.is_stream]
        yield from Threads(usable_cores()).run(streams, on_progress)  # Only we can read them.
        if others := [bundle for bundle in bundles if not bundle[0].file.is_stream]:
            yield from self._run_on_workers(others, on_progress)

    def _run_on_workers(self, bundles: Sequence[Bundle], on_progress: Advance) -> Results:
        import distributed

        if not self._client.nthreads():
            _log.warning("The cluster has no workers. Waiting for one.")
        pending = dict(zip(self._submit(bundles), bundles, strict=True))
        try:
            for future in distributed.as_completed(list(pending)):
                tasks = pending.pop(future)
                results = _collect(future, tasks[0])
                on_progress(sum(task.shard.stored_bytes for task in tasks))
                yield list(zip(tasks, results, strict=True))
        finally:
            with contextlib.suppress(Exception):  # the scheduler may be what failed
                self._client.cancel(list(pending))

    def _submit(self, bundles: Sequence[Bundle]) -> Any:
        """Return a future for each bundle."""
        with warnings.catch_warnings(action="ignore"):  # Dask warns of a job's size
            # A job can hold a whole tokenizer, so it travels once and not with each task.
            pickled_job = pickle.dumps(bundles[0][0].bound)
            bound = self._client.submit(_load_job, pickled_job, tokmill.__version__)
        without_job = [
            pickle.dumps([vars(task) | {"bound": None} for task in tasks]) for tasks in bundles
        ]
        return self._client.map(_run_on_worker, without_job, bound=bound, pure=False)


def _collect(future: Any, first_task: ShardTask) -> list[ShardResult]:
    """Return a finished bundle's results, and stage the parts that its worker sent."""
    try:
        outcome: tuple[list[ShardResult], dict[str, bytes]] = future.result()
    except TokmillError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {first_line(error)}"
        raise DataError(f"{first_task.file.location}: the cluster failed: {cause}") from None
    future.release()
    results, sent_parts = outcome
    for name, content in sent_parts.items():
        assert first_task.staging
        (first_task.staging / name).write_bytes(content)
    return results


def _load_job(pickled: bytes, version: str) -> Any:
    if version != tokmill.__version__:
        raise DataError(
            f"a worker has tokmill {tokmill.__version__}, and this machine has {version}. "
            "Install the same version on every machine."
        )
    return pickle.loads(pickled)


def _run_on_worker(pickled: bytes, bound: BoundJob) -> tuple[list[ShardResult], dict[str, bytes]]:
    """Compute a bundle. Return its results, and by name the parts that must be sent back."""
    tasks = [ShardTask(**fields | {"bound": bound}) for fields in pickle.loads(pickled)]
    staging = tasks[0].staging
    if staging and not bound.options.out:
        with tempfile.TemporaryDirectory() as own_staging:
            folder = Path(own_staging)
            results = _results_of([dataclasses.replace(task, staging=folder) for task in tasks])
            return results, {path.name: path.read_bytes() for path in folder.iterdir()}
    if staging and not staging.is_dir():
        raise DataError(
            f"a worker cannot see {bound.options.out}. Mount it at that path on every machine."
        )
    return _results_of(tasks), {}


def _results_of(tasks: Bundle) -> list[ShardResult]:
    return [result for _, result in ShardRun(tasks).work()]
