"""A ledger runs beside a logger and a rotator in seeded histories, and is held to a model.

The model knows only which numbered rows lie whole in the input folder. The world can move at each
file operation of a run, and the run can be killed there or find the disk full.

A seed stands for a history only as long as the random numbers are drawn in the same order.
"""

import collections
import contextlib
import errno
import functools
import gzip
import os
import random
import re
import sqlite3
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq

from tokmill.base.errors import DataError
from tokmill.inputs import open_file
from tokmill.inputs.files import InputChanged
from tokmill.runner import executors, runner
from tokmill.runner.ledger.rules import Ledger
from tokmill.runner.reducing import repacking
from tokmill.runner.shard import ShardRun
from tokmill.tasks.count import CountOptions

NIGHTS = 6
_WHOLE_ROW = re.compile(rb'^\{"text":"x","pad":" *","n":(\d+)\}\n', re.MULTILINE)
_WATCHED_OS_CALLS = ("open", "stat", "fstat", "listdir", "scandir", "replace", "unlink", "mkdir")
_DONE = object()


class Killed(BaseException):
    pass


class World:
    """The world has a logger, which appends numbered rows, and a rotator like logrotate.

    A rotation is a generator that yields between any two of its own file operations.
    """

    def __init__(self, rng, root):
        self.rng = rng
        self.inputs = root / "in"
        self.live = root / "in/app.jsonl"

        self.copies_and_truncates = rng.random() < 0.5
        self.names_by_date = rng.random() < 0.25
        self.tears_lines = rng.random() < 0.3  # whether it copies in the middle of a line
        self.compresses = rng.choice(["never", "at once", "later"])
        self.logs_kept = rng.randint(1, 3)
        self.old_folder = root / rng.choice(["in", "in", "in", "in/old", "elsewhere"])
        self.padding = rng.choice([0, 0, 1500])  # so that logs are longer than their heads

        self.inputs.mkdir()
        self.old_folder.mkdir(exist_ok=True)
        self.log = self.live.open("ab", buffering=0)
        self.rows = 0
        self.rotations = 0
        self.unwritten = b""  # the end of what the logger has begun to write
        self.rotated = []  # the newest first
        self.rotating = iter(())

    def write(self):
        data = self.unwritten
        for _ in range(self.rng.randint(0, 3)):
            self.rows += 1
            data += b'{"text":"x","pad":"%s","n":%d}\n' % (b" " * self.padding, self.rows)
        bytes_held_back = self.rng.choice([0, 0, 1, 2, 5, 20])
        cut = max(0, len(data) - bytes_held_back)
        self.log.write(data[:cut])
        self.unwritten = data[cut:]

    def end_line(self):
        if not (self.tears_lines and self.copies_and_truncates):
            self.log.write(self.unwritten)
            self.unwritten = b""

    def step(self):
        """Let the logger write, or the rotator do its next operation."""
        if self.rng.random() < 0.3 or next(self.rotating, _DONE) is _DONE:
            self.write()

    def finish_rotation(self):
        for _ in self.rotating:
            pass

    def start_rotation(self, steps):
        self.finish_rotation()
        self.rotating = self.rotation()
        for _ in range(steps):
            self.step()

    def rotation(self):
        self.rotations += 1
        if self.compresses == "later" and self.rotated:
            yield from self.compress()
        yield from self.expire()
        if self.names_by_date:
            name = f"app.jsonl-202603{self.rotations:02}"
        else:
            yield from self.renumber()
            name = "app.jsonl.1"
        self.rotated.insert(0, self.old_folder / name)
        if self.copies_and_truncates:
            yield from self.copy_and_truncate()
        else:
            yield from self.rename()
        if self.compresses == "at once":
            yield from self.compress()

    def expire(self):
        """Delete the oldest logs, to make room for one more."""
        for path in self.rotated[self.logs_kept - 1 :]:
            path.unlink()
            yield
        del self.rotated[self.logs_kept - 1 :]

    def renumber(self):
        for age, path in reversed(list(enumerate(self.rotated))):
            suffix = ".gz" if path.suffix == ".gz" else ""
            self.rotated[age] = path.replace(self.old_folder / f"app.jsonl.{age + 2}{suffix}")
            yield

    def rename(self):
        self.live.replace(self.rotated[0])
        yield
        self.live.touch()
        yield
        self.end_line()
        self.log.close()
        self.log = self.live.open("ab", buffering=0)

    def copy_and_truncate(self):
        with self.rotated[0].open("wb", buffering=0) as copy:
            yield
            copied = copy.write(self.live.read_bytes()[: self.rng.randint(0, 100)])
            yield
            self.end_line()
            copy.write(self.live.read_bytes()[copied:])
            yield
        self.end_line()
        self.log.truncate(0)
        yield

    def compress(self):
        plain = self.rotated[0]
        packed = gzip.compress(plain.read_bytes())
        self.rotated[0] = plain.with_name(f"{plain.name}.gz")
        with self.rotated[0].open("wb", buffering=0) as file:
            yield
            file.write(packed[: len(packed) // 2])
            yield
            file.write(packed[len(packed) // 2 :])
            yield
        plain.unlink()
        yield

    def visible_rows(self):
        """Return the numbers of the rows that lie whole in the input folder."""
        numbers = set()
        for path in self.inputs.rglob("app*"):
            data = path.read_bytes()
            if path.suffix == ".gz":
                try:
                    data = gzip.decompress(data)
                except EOFError:  # it is half written
                    continue
            numbers.update(map(int, _WHOLE_ROW.findall(data)))
        return numbers


class Disturbances:
    """These are what happens at the file operations of one run, which are counted from 1.

    The world takes a step at each operation in `moves`. The `failure`, "kill" or "full", strikes
    at the operation `fails_at`, and at each one from then on.
    """

    def __init__(self, world, moves=(), failure=None, fails_at=0):
        self.world = world
        self.moves = moves
        self.failure = failure
        self.fails_at = fails_at
        self.operations = 0
        self.is_world_moving = False  # its own operations are not the run's

    def before_operation(self, write_error=None):
        """`write_error` makes what a full disk would raise, if the operation writes."""
        if self.is_world_moving:
            return
        self.operations += 1
        if self.failure and self.operations >= self.fails_at:
            if self.failure == "kill":
                raise Killed
            if write_error:
                raise write_error()
        self.is_world_moving = True
        for _ in range(self.moves.count(self.operations)):
            self.world.step()
        self.is_world_moving = False

    def watched(self, function, write_error=None):
        def call(*arguments, **keywords):
            self.before_operation(write_error)
            return function(*arguments, **keywords)

        return call

    @contextlib.contextmanager
    def applied(self):
        before_operation = self.before_operation

        def os_file(path, mode="r", real=pa.OSFile):
            before_operation(_disk_full if "w" in mode else None)
            return real(path, mode)

        class Connection(sqlite3.Connection):
            def execute(self, statement, *values):
                only_reads = statement.startswith(("SELECT", "PRAGMA"))
                before_operation(None if only_reads else _database_full)
                return super().execute(statement, *values)

        def run_in_this_thread(_, bundles, on_progress):
            for tasks in bundles:
                yield ShardRun(tasks).work()

        os_calls = {name: self.watched(getattr(os, name)) for name in _WATCHED_OS_CALLS}
        connect = functools.partial(sqlite3.connect, factory=Connection)
        with (
            mock.patch.multiple(os, **os_calls),
            mock.patch.object(os, "fsync", self.watched(lambda _: None, _disk_full)),
            mock.patch.object(pa, "OSFile", os_file),
            mock.patch.object(open_file.OpenFile, "hash", self.watched(open_file.OpenFile.hash)),
            mock.patch.object(open_file, "CHUNK_BYTES", 64 + 2 * self.world.padding),
            mock.patch.object(repacking, "BUNDLES_WORTH_JOINING", 3),  # a history is short
            mock.patch.object(sqlite3, "connect", connect),
            mock.patch.object(executors.Threads, "run", run_in_this_thread),
        ):
            yield


def _disk_full():
    return OSError(errno.ENOSPC, "No space left on device")


def _database_full():
    error = sqlite3.OperationalError("database or disk is full")
    error.sqlite_errorcode = sqlite3.SQLITE_FULL
    return error


class CheckedLedger:
    """This runs the ledger, and checks it against the model after each run that completes."""

    def __init__(self, world, out):
        self.world = world
        self.out = out
        self.due_rows = set()  # those that a completed run could see
        self.job = CountOptions(
            inputs=world.inputs,
            tokenizer="r50k_base",
            workers=1,
            out=out,
            keep="n",
            missing="keep",
            on_bad_row="skip" if world.tears_lines else "fail",
        ).job()
        self.job.warm_up()

    def run(self, disturbances):
        """Return how the run ended."""
        visible_before = self.world.visible_rows()
        try:
            with disturbances.applied():
                result = runner.run(self.job)
        except Killed:
            return "killed"
        except InputChanged:
            assert len(disturbances.moves) >= Ledger.tries
            return "outrun by the rotator"
        except DataError as error:
            if disturbances.failure != "full" or "is full" not in str(error):
                raise
            return "full disks"
        self.due_rows |= visible_before & self.world.visible_rows()
        counted = self.counted_rows()
        total = result.summary["totals"]["tokens"]  # each row has one token
        assert len(counted) == len(set(counted)) == total, "counted twice"
        assert self.due_rows <= set(counted), f"lost {self.due_rows - set(counted)}"
        return "completed"

    def counted_rows(self):
        numbers = []
        for path in self.out.glob("rows/*"):
            part = pq.ParquetFile(path).read(["n"], use_threads=False)
            numbers += part["n"].drop_null().to_pylist()
        return numbers


def history(seed, root):
    """Return counts of what happened. Raise if the ledger is ever wrong, or needs a person."""
    rng = random.Random(seed)
    world = World(rng, root)
    ledger = CheckedLedger(world, root / "out")
    try:
        world.write()
        assert ledger.run(Disturbances(world)) == "completed"
        counts = _nights(rng, world, ledger)
        world.finish_rotation()
        assert ledger.run(Disturbances(world)) == "completed"
    finally:
        world.log.close()
    rows = len(ledger.due_rows)
    return counts + collections.Counter(completed=2, rotations=world.rotations, rows=rows)


def _nights(rng, world, ledger):
    counts = collections.Counter()
    operations = 150  # that a run is expected to have, so that disturbances fall within it
    for _ in range(NIGHTS):
        for _ in range(rng.randint(0, 3)):
            world.step()
        if rng.random() < 0.8:
            world.start_rotation(steps=rng.choice([0, rng.randint(0, 12), 30]))
        if rng.random() < 0.25:
            counts["missed nights"] += 1
            continue
        moments = rng.choices(range(1, operations), k=rng.randint(0, 4))
        steps_at_each = rng.choice([1, 1, 3, 12])
        failure = rng.choice([None, None, None, "kill", "kill", "full"])
        fails_at = rng.randint(1, operations)
        disturbances = Disturbances(world, moments * steps_at_each, failure, fails_at)
        counts[ledger.run(disturbances)] += 1
        if failure:  # the run may have been cut short
            operations = max(operations, disturbances.operations)
        else:
            operations = disturbances.operations
    return counts
