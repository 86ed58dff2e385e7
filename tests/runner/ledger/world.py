"""This is what a simulated ledger runs beside: a logger, and all that people do to its log."""

import collections
import gzip
import os
import re

_WHOLE_ROW = re.compile(rb'^\{"text":"x","pad":" *",(?:"at":"[\d-]+",)?"n":(\d+)\}\n', re.MULTILINE)
_DONE = object()


class World:
    """The world has a logger, which appends numbered rows, and a rotator like logrotate.

    A script may also archive the log, and trim its head. Each of these chores is a generator that
    yields between any two of its own file operations.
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

        self.named_by = rng.choice(["folder", "folder", "file", "pattern"])
        self.has_times = rng.random() < 0.7
        self.has_heartbeats = rng.random() < 0.3
        self.trims = rng.choice([None, None, None, "in place", "by a new file"])
        # Nothing shows a copy of rows that have no times.
        self.archives = self.has_times and rng.choice([None, None, "mirror", "by number"])
        self.log_mode = rng.choice(["ab", "ab", "r+b"])  # The last leaves a hole when truncated.

        self.archive = root / "in/archive"
        self.archive.mkdir(parents=True)
        self.old_folder.mkdir(exist_ok=True)
        self.live.touch()
        self.open_log()
        self.today = 1
        self.day_of_row = {}
        self.done = collections.Counter()  # the chores, by kind
        self.hidden_rows = set()  # those that were nowhere for a moment
        self.archived = []  # the oldest first
        self.rows = 0
        self.rotations = 0
        self.unwritten = b""  # the end of what the logger has begun to write
        self.rotated = []  # the newest first
        self.rotating = iter(())

    def open_log(self):
        self.log = self.live.open(self.log_mode, buffering=0)
        self.log.seek(0, os.SEEK_END)

    def next_row(self):
        self.rows += 1
        is_late = self.rng.random() < 0.2
        day = self.rng.randint(1, self.today) if is_late else self.today
        self.day_of_row[self.rows] = f"2020-03-{day:02}"
        time = f'"at":"{self.day_of_row[self.rows]}",' if self.has_times else ""
        return f'{{"text":"x","pad":"{" " * self.padding}",{time}"n":{self.rows}}}\n'.encode()

    def heartbeat(self):
        """A file in which no row has the column fails any run, so one that may be alone has it."""
        if not self.trims and _rows_in(self.live):
            return b'{"event":"heartbeat"}\n'
        return b'{"event":"heartbeat","text":null}\n'

    def write(self):
        data = self.unwritten
        for _ in range(self.rng.randint(0, 3)):
            is_heartbeat = self.has_heartbeats and self.rng.random() < 0.6
            data += self.heartbeat() if is_heartbeat else self.next_row()
        bytes_held_back = self.rng.choice([0, 0, 1, 2, 5, 20])
        cut = max(0, len(data) - bytes_held_back)
        self.log.write(data[:cut])
        self.unwritten = data[cut:]

    def end_line(self):
        if not (self.tears_lines and self.copies_and_truncates):
            self.finish_line()

    def finish_line(self):
        self.log.write(self.unwritten)
        self.unwritten = b""

    def step(self):
        """Let the logger write, or the rotator do its next operation."""
        is_loggers_turn = self.rng.random() < 0.3 and not self.log.closed
        if is_loggers_turn or next(self.rotating, _DONE) is _DONE:
            self.write()

    def finish_rotation(self):
        for _ in self.rotating:
            pass

    def start_rotation(self, steps):
        self.finish_rotation()
        self.rotating = self.chores()
        for _ in range(steps):
            self.step()

    def chores(self):
        if self.archives and self.rng.random() < 0.6:
            yield from self.copy_to_archive()
        if self.trims and self.rng.random() < 0.7:
            yield from self.trim()
        if not self.trims or self.rng.random() < 0.4:
            yield from self.rotation()

    def copy_to_archive(self):
        self.done["copies"] += 1
        if self.archives == "mirror":
            path = self.archive / "app.jsonl"
        else:
            path = self.archive / f"saved{self.done['copies']}.jsonl"
            self.archived.append(path)
        with path.open("wb", buffering=0) as copy:
            yield
            copied = copy.write(self.live.read_bytes()[: self.rng.randint(0, 100)])
            yield
            copy.write(self.live.read_bytes()[copied:])
            yield
        if len(self.archived) > self.logs_kept:
            self.archived.pop(0).unlink()
            yield

    def trim(self):
        """Remove some of the log's first lines, while the logger waits."""
        self.done["trims"] += 1
        self.finish_line()
        lines = self.live.read_bytes().lstrip(b"\0").splitlines(keepends=True)
        left = b"".join(lines[self.rng.randint(0, len(lines)) :])
        if self.tears_lines:
            left = left[self.rng.randint(0, 20) :]
        self.log.close()
        if self.trims == "in place":
            self.hidden_rows.update(_rows_in(self.live))
            with self.live.open("wb", buffering=0) as log:
                yield
                log.write(left[: len(left) // 2])
                yield
                log.write(left[len(left) // 2 :])
        else:
            draft = self.inputs.parent / "draft"
            draft.write_bytes(left)
            yield
            draft.replace(self.live)
        self.open_log()
        yield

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
        self.open_log()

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

    def given_inputs(self):
        """Return what the ledger is pointed at."""
        if self.named_by == "folder":
            return [self.inputs]
        return [self.live if self.named_by == "file" else self.inputs / "*.jsonl"]

    def visible_rows(self):
        """Return the numbers of the rows that lie whole where the ledger is to look."""
        find = self.inputs.rglob if self.named_by == "folder" else self.inputs.glob
        return {number for path in find("*.jsonl*") for number in _rows_in(path)}


def _rows_in(path):
    try:
        data = path.read_bytes()
        if path.suffix == ".gz":
            data = gzip.decompress(data)
    except (EOFError, FileNotFoundError):  # It is half written, or has just been rotated.
        return []
    return list(map(int, _WHOLE_ROW.findall(data.replace(b"\0", b""))))
