"""A ledger runs beside a logger and a rotator in seeded histories, and is held to a model.

The model knows only which numbered rows lie whole in the input, and what the user has been told.
The world can move at each file operation of a run, and the run can be killed there or find the
disk full.

A seed stands for a history only as long as the random numbers are drawn in the same order.
"""

import collections
import random

import pyarrow.parquet as pq

from tests.runner.ledger.disturbances import Disturbances, Killed
from tests.runner.ledger.world import World
from tokmill.base.errors import DataError
from tokmill.inputs.files import InputChanged
from tokmill.runner import runner
from tokmill.runner.ledger.rules import Ledger
from tokmill.tasks.count import CountOptions

NIGHTS = 6
# No day can keep this budget, so each one that gains rows must be reported.
_DAILY_BUDGET = {"group_by": "at:day", "budget": "tokens=0", "budget_per": "at:day"}
# The other zone has the same days, but makes the ledger read its logs again.
_QUESTIONS = [("n", "UTC"), ("_dir", "UTC"), ("n", "Africa/Abidjan")]


class CheckedLedger:
    """This runs the ledger, and checks it against the model after each run that completes."""

    def __init__(self, world, out):
        self.world = world
        self.out = out
        self.due_rows = set()  # those that a completed run could see
        self.reported_tokens = {}  # by day, as the user was last told
        self.options = CountOptions(
            inputs=world.given_inputs(),
            tokenizer="r50k_base",
            workers=1,
            out=out,
            keep="n",
            on_bad_row="skip" if world.tears_lines else "fail",
            **(_DAILY_BUDGET if world.has_times else {}),
        )
        self.options.job().warm_up()

    def run(self, disturbances, *, forgets_flag=False, question=None):
        """Return how the run ended. `question` has another group, or another zone."""
        options = self.options if forgets_flag else self.options.replaced(missing="keep")
        if question:
            group, zone = question
            groups = [*map(str, options.group_by), group]
            options = options.replaced(group_by=groups, timezone=zone)
        job = options.job()
        visible_before = self.world.visible_rows()
        self.world.hidden_rows.clear()
        try:
            with disturbances.applied():
                result = runner.run(job, tell=self.take_report)
        except Killed:
            return "killed"
        except InputChanged:
            assert len(disturbances.moves) >= Ledger.tries
            return "outrun by the rotator"
        except DataError as error:
            if disturbances.failure != "full" or "is full" not in str(error):
                raise
            return "full disks"
        self.due_rows |= (visible_before & self.world.visible_rows()) - self.world.hidden_rows
        self.check(result.summary["totals"]["tokens"])
        if question and question[0] == "n":
            groups = [group for group in result.summary["groups"] if group["totals"]["tokens"]]
            numbers = sorted(group["key"]["n"] for group in groups)
            assert numbers == sorted(self.counted_rows()), "grouped wrongly"
        return "completed"

    def take_report(self, summary):
        for overrun in summary.over_budget:
            if day := overrun.key.get("at:day"):
                self.reported_tokens[day] = overrun.value
        return True

    def check(self, tokens):
        """Each row has one token."""
        counted = self.counted_rows()
        assert len(counted) == len(set(counted)) == tokens, f"counted twice: {sorted(counted)}"
        assert self.due_rows <= set(counted), f"lost {self.due_rows - set(counted)}"
        if self.world.has_times:
            by_day = collections.Counter(self.world.day_of_row[number] for number in counted)
            assert by_day == collections.Counter(self.reported_tokens), "a day went unreported"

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
        world.log.write(world.next_row())  # A first run refuses a column that no row has.
        world.write()
        assert ledger.run(Disturbances(world)) == "completed"
        counts = _nights(rng, world, ledger, questions=random.Random(f"questions {seed}"))
        world.finish_rotation()
        assert ledger.run(Disturbances(world)) == "completed"
    finally:
        world.log.close()
    rows = len(ledger.due_rows)
    counts += world.done
    return counts + collections.Counter(completed=2, rotations=world.rotations, rows=rows)


def _nights(rng, world, ledger, questions):
    counts = collections.Counter()
    operations = 150  # that a run is expected to have, so that disturbances fall within it
    for _ in range(NIGHTS):
        world.today += rng.choice([1, 1, 3])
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
        forgets_flag = rng.random() < 0.3
        counts["forgotten flags"] += forgets_flag
        question = questions.choice(_QUESTIONS) if questions.random() < 0.3 else None
        counts["new questions"] += bool(question)
        counts[ledger.run(disturbances, forgets_flag=forgets_flag, question=question)] += 1
        if failure:  # the run may have been cut short
            operations = max(operations, disturbances.operations)
        else:
            operations = disturbances.operations
    return counts
