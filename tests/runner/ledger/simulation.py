"""A ledger beside a logger and a rotator, in seeded histories, against a model of the truth.

The model knows only which numbered rows lie whole in the input folder. The world can move at each
file operation of a run, and the run can be killed there or find the disk full.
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
from tokmill.runner.shard import ShardRun
from tokmill.tasks.count import CountOptions

NIGHTS = 6
_WHOLE_ROW = re.compile(rb'^\{"text":"x","pad":" *","n":(\d+)\}\n', re.MULTILINE)


class Killed(BaseException):
    pass


class World:
    """`rotation` yields between any two of its own file operations."""

    def __init__(self, rng, root):
        self.rng, self.inputs, self.live = rng, root / "in", root / "in/app.jsonl"
        self.copies, self.dates, self.tears = (rng.random() < p for p in (0.5, 0.25, 0.3))
        self.compresses, self.kept = rng.choice(["never", "at once", "later"]), rng.randint(1, 3)
        self.old = root / rng.choice(["in", "in", "in", "in/old", "elsewhere"])
        self.padding = rng.choice([0, 0, 1500])  # so that logs are longer than their heads
        self.inputs.mkdir()
        self.old.mkdir(exist_ok=True)
        self.log = self.live.open("ab", buffering=0)
        self.rows = self.rotations = 0
        self.rest, self.rotated, self.rotating = b"", [], iter(())

    def write(self):
        data = self.rest
        for _ in range(self.rng.randint(0, 3)):
            self.rows += 1
            data += b'{"text":"x","pad":"%s","n":%d}\n' % (b" " * self.padding, self.rows)
        held_back = self.rng.choice([0, 0, 1, 2, 5, 20])
        self.log.write(data[: (cut := max(0, len(data) - held_back))])
        self.rest = data[cut:]

    def end_line(self):
        if not (self.tears and self.copies):
            self.log.write(self.rest)
            self.rest = b""

    def step(self):
        if self.rng.random() < 0.3 or next(self.rotating, "done") == "done":
            self.write()

    def rotate(self, steps):
        collections.deque(self.rotating, 0)
        self.rotating = self.rotation()
        for _ in range(steps):
            self.step()

    def rotation(self):
        self.rotations += 1
        if self.compresses == "later" and self.rotated:
            yield from self.compress()
        for path in self.rotated[self.kept - 1 :]:
            yield path.unlink()
        del self.rotated[self.kept - 1 :]
        for age in reversed(range(0 if self.dates else len(self.rotated))):
            name = f"app.jsonl.{age + 2}" + ".gz" * (self.rotated[age].suffix == ".gz")
            self.rotated[age] = self.rotated[age].replace(self.old / name)
            yield
        name = f"app.jsonl-202603{self.rotations:02}" if self.dates else "app.jsonl.1"
        self.rotated.insert(0, self.old / name)
        yield from self.copy_and_truncate() if self.copies else self.rename()
        if self.compresses == "at once":
            yield from self.compress()

    def rename(self):
        yield self.live.replace(self.rotated[0])
        yield self.live.touch()
        self.end_line()
        self.log.close()
        self.log = self.live.open("ab", buffering=0)

    def copy_and_truncate(self):
        with self.rotated[0].open("wb", buffering=0) as copy:
            yield
            yield (done := copy.write(self.live.read_bytes()[: self.rng.randint(0, 100)]))
            self.end_line()
            yield copy.write(self.live.read_bytes()[done:])
        self.end_line()
        yield self.log.truncate(0)

    def compress(self):
        plain = self.rotated[0]
        packed, self.rotated[0] = (
            gzip.compress(plain.read_bytes()),
            plain.with_name(f"{plain.name}.gz"),
        )
        with self.rotated[0].open("wb", buffering=0) as file:
            yield
            yield file.write(packed[: len(packed) // 2])
            yield file.write(packed[len(packed) // 2 :])
        yield plain.unlink()

    def visible(self):
        found = set()
        for path in self.inputs.rglob("app*"):
            with contextlib.suppress(EOFError):
                data = (
                    gzip.decompress(path.read_bytes())
                    if path.suffix == ".gz"
                    else path.read_bytes()
                )
                found.update(map(int, _WHOLE_ROW.findall(data)))
        return found


class Weather:
    """What happens at the file operations of one run."""

    def __init__(self, world, moves=(), failure=None, fails_at=0):
        self.world, self.moves, self.failure, self.fails_at = world, moves, failure, fails_at
        self.operations, self.is_inside = 0, False

    def operation(self, writes):
        if self.is_inside:
            return
        self.operations += 1
        if self.failure and self.operations >= self.fails_at:  # and at each one from then on
            if self.failure == "kill":
                raise Killed
            if writes == "manifest":
                error = sqlite3.OperationalError("database or disk is full")
                error.sqlite_errorcode = sqlite3.SQLITE_FULL
                raise error
            if writes:
                raise OSError(errno.ENOSPC, "No space left on device")
        self.is_inside = True
        for _ in range(self.moves.count(self.operations)):
            self.world.step()
        self.is_inside = False

    @contextlib.contextmanager
    def watching(self):
        def watched(function, writes=False):
            def call(*arguments, **keywords):
                self.operation(writes)
                return function(*arguments, **keywords)

            return call

        def os_file(path, mode="r", real=pa.OSFile):
            self.operation("w" in mode)
            return real(path, mode)

        class Connection(sqlite3.Connection):
            def execute(inner, statement, *values):
                self.operation(not statement.startswith(("SELECT", "PRAGMA")) and "manifest")
                return super().execute(statement, *values)

        def in_this_thread(_, tasks, on_progress):
            yield from ([(task, ShardRun(task).work())] for task in tasks)

        calls = ("open", "stat", "fstat", "listdir", "scandir", "replace", "unlink", "mkdir")
        with (
            mock.patch.multiple(os, **{name: watched(getattr(os, name)) for name in calls}),
            mock.patch.object(os, "fsync", watched(lambda _: None, writes=True)),
            mock.patch.object(pa, "OSFile", os_file),
            mock.patch.object(open_file.OpenFile, "hash", watched(open_file.OpenFile.hash)),
            mock.patch.object(open_file, "CHUNK_BYTES", 64 + 2 * self.world.padding),
            mock.patch.object(
                sqlite3, "connect", functools.partial(sqlite3.connect, factory=Connection)
            ),
            mock.patch.object(executors.Threads, "run", in_this_thread),
        ):
            yield


def history(seed, root):
    """Raises if the ledger is ever wrong, or needs a person. Gives counts of what happened."""
    rng, counts, seen = random.Random(seed), collections.Counter(), set()
    world, operations = World(rng, root), 150
    on_bad_row = "skip" if world.tears else "fail"
    options = {"out": root / "out", "keep": "n", "missing": "keep", "on_bad_row": on_bad_row}
    job = CountOptions(inputs=world.inputs, tokenizer="r50k_base", workers=1, **options).job()
    job.warm_up()

    def run(weather):
        before = world.visible()
        try:
            with weather.watching():
                figures = runner.run(job).figures
        except Killed:
            return "killed"
        except InputChanged:
            assert len(weather.moves) >= Ledger.tries
            return "outrun by the rotator"
        except DataError as error:
            if weather.failure != "full" or "is full" not in str(error):
                raise
            return "full disks"
        seen.update(before & world.visible())
        parts = (
            pq.ParquetFile(path).read(["n"], use_threads=False) for path in root.glob("out/rows/*")
        )
        counted = [n for part in parts for n in part["n"].to_pylist() if n]
        assert len(counted) == len(set(counted)) == figures["totals"]["tokens"], "counted twice"
        assert seen <= set(counted), f"lost {seen - set(counted)}"
        return "completed"

    with contextlib.ExitStack() as stack:
        stack.callback(lambda: world.log.close())
        world.write()
        assert run(Weather(world)) == "completed"
        for _ in range(NIGHTS):
            for _ in range(rng.randint(0, 3)):
                world.step()
            if rng.random() < 0.8:
                world.rotate(rng.choice([0, rng.randint(0, 12), 30]))
            if rng.random() < 0.25:
                counts["missed nights"] += 1
                continue
            moves = rng.choices(range(1, operations), k=rng.randint(0, 4)) * rng.choice(
                [1, 1, 3, 12]
            )
            failure = rng.choice([None, None, None, "kill", "kill", "full"])
            weather = Weather(world, moves, failure, rng.randint(1, operations))
            counts[run(weather)] += 1
            operations = max(operations, weather.operations) if failure else weather.operations
        collections.deque(world.rotating, 0)
        assert run(Weather(world)) == "completed"
    return counts + collections.Counter(completed=2, rotations=world.rotations, rows=len(seen))
