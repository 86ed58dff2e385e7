"""At any file operation of a run, the world can move, or the run be killed or find a full disk."""

import contextlib
import errno
import functools
import os
import sqlite3
from unittest import mock

import pyarrow as pa

from tokmill.inputs import open_file
from tokmill.runner import executors
from tokmill.runner.reducing import repacking
from tokmill.runner.shard import ShardRun

_WATCHED_OS_CALLS = ("open", "stat", "fstat", "listdir", "scandir", "replace", "unlink", "mkdir")


class Killed(BaseException):
    pass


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
