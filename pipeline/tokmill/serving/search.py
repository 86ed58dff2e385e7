"""Finding each drafter's best setting on a sample: a coarse grid, and then steps uphill.

Each key that matters lists its `searched_values`. A setting's neighbours have the next value up or
down for one key. The finalists are then replayed on all of the input.
"""

import collections
import contextlib
import itertools
from collections.abc import Iterator, Sequence

from tokmill.serving import replay
from tokmill.serving.drafters.llamacpp.mod import LlamacppMod
from tokmill.serving.drafters.llamacpp.simple import LlamacppSimple
from tokmill.serving.drafters.shared.drafter import LONGEST_DRAFT, Drafter, Number, Setting
from tokmill.serving.engines import Engine
from tokmill.serving.specs import chain_of, known_drafters, parse_specs
from tokmill.serving.step_cost import Costs

_MOST_ROUNDS = 8
LEAST_GAIN = 1.001  # a smaller one is no reason to go on

Sample = Sequence[Sequence[replay.Traffic]]  # for each server


def coarse_grid(engine: Engine | None, *, has_draft_ids: bool) -> list[Setting]:
    """Of the drafters that the engine runs, and the bound. Each one's defaults come first."""
    drafters = [
        d for _, d in sorted(known_drafters().items()) if has_draft_ids or not d.needs_draft_ids
    ]
    specs = [f"{d.name}:{keys}" for d in drafters for keys in d.default_sweep]
    grid = parse_specs(specs, engine)
    return [one for one in grid if not (engine and one.drafter.engine) or one.runs_on(engine)]


def one_of_each_kind() -> list[Setting]:
    """A setting of each drafter, and of the one chain that the search tries."""
    by_drafter = {one.drafter: one for one in coarse_grid(None, has_draft_ids=True)}
    return [*by_drafter.values(), chain_of(by_drafter[LlamacppSimple], by_drafter[LlamacppMod])]


def finalists(
    grid: Sequence[Setting], sample: Sample, costs: Costs, threads: int | None
) -> list[Setting]:
    """For each drafter its defaults, its best setting, and that one's neighbours. One that is quick
    to replay also has its best for each length of draft, which another cost may favour."""
    search = _Search(sample, costs, threads)
    served = [one for one in grid if one.drafter.engine]
    drafters = list(dict.fromkeys(one.drafter for one in served))
    tunable = [one for one in drafters if _searched_values(one, costs)]
    search.try_out([one for one in served if one.drafter in tunable])
    bests: dict[type[Drafter], Setting] = {}
    for _ in range(_MOST_ROUNDS):
        moved = [best for one in tunable if (best := search.best(one)) != bests.get(one)]
        bests |= {best.drafter: best for best in moved}
        search.try_out([near for best in moved for near in _around(best, costs)])

    chosen = [one for one in grid if not one.drafter.engine]
    for drafter in drafters:
        chosen.append(next(one for one in served if one.drafter is drafter))
        if drafter in tunable:
            best = search.best(drafter)
            chosen += [best, *_neighbours(best, costs)]
            chosen += [] if best.remembers else search.best_by_length(drafter)
    if LlamacppSimple in drafters and LlamacppMod in drafters:
        chosen.append(search.best_chain())
    return list({one.spec: one for one in chosen}.values())


class _Search:
    def __init__(self, sample: Sample, costs: Costs, threads: int | None) -> None:
        self._sample, self._costs, self._threads = sample, costs, threads
        self._tried: dict[str, tuple[Setting, float]] = {}  # with its time

    def try_out(self, settings: Sequence[Setting]) -> None:
        new = list({one.spec: one for one in settings if one.spec not in self._tried}.values())
        sizes = [collections.Counter[int]() for _ in new]
        for server in self._sample if new else ():
            replayer = replay.Replayer(new, with_lengths=True)
            for traffic in server:
                outcome = replayer.replay(traffic, self._threads)
                for (number, size), steps in replay.summed(outcome.sizes[1:]):
                    sizes[number][size] += steps
        for one, steps_by_size in zip(new, sizes, strict=True):
            time = self._costs.time(steps_by_size, has_draft_model=one.needs_draft_ids)
            self._tried[one.spec] = one, time

    def _best_of(self, settings: Sequence[Setting]) -> Setting:
        """One whose steps the curve covers, if there is one."""
        longest = self._costs.longest_known_draft
        best, *others = [one for one in settings if one.longest_draft <= longest] or settings
        for other in others:
            if self._tried[other.spec][1] * LEAST_GAIN < self._tried[best.spec][1]:
                best = other
        return best

    def _of(self, drafter: type[Drafter]) -> list[Setting]:
        return [one for one, _ in self._tried.values() if one.drafter is drafter]

    def best(self, drafter: type[Drafter]) -> Setting:
        return self._best_of(self._of(drafter))

    def best_by_length(self, drafter: type[Drafter]) -> list[Setting]:
        by_length = collections.defaultdict(list)
        for one in self._of(drafter):
            by_length[one.longest_draft].append(one)
        return [self._best_of(by_length[length]) for length in sorted(by_length)]

    def best_chain(self) -> Setting:
        """llama.cpp tries `simple` first, so that may need a longer match than it does alone."""
        simple, mod = self.best(LlamacppSimple), self.best(LlamacppMod)
        strict = [one for one in self._of(LlamacppSimple) if one.values["n"] >= 8]
        chains = [chain_of(first, mod) for first in (simple, self._best_of(strict))]
        self.try_out(chains)
        return self._best_of(chains)


def _searched_values(drafter: type[Drafter], costs: Costs) -> dict[str, list[float]]:
    """A draft's length also takes the curve's own points, and goes no further than the last."""
    searched = {}
    for name, key in drafter.keys.items():
        if isinstance(key, Number) and key.searched_values:
            values = set(key.searched_values)
            if key.most == LONGEST_DRAFT and costs.is_curve:
                values |= {size - 1 for size in costs.step.sizes[1:]}
                values = {one for one in values if one <= min(costs.longest_known_draft, key.most)}
            searched[name] = sorted(values)
    return searched


def _values_beside(setting: Setting, costs: Costs) -> dict[str, list[float]]:
    beside = {}
    for name, values in _searched_values(setting.drafter, costs).items():
        value = setting.values[name]
        beside[name] = [v for v in values if v < value][-1:] + [v for v in values if v > value][:1]
    return beside


def _changed(setting: Setting, changes: Sequence[dict[str, float]]) -> Iterator[Setting]:
    for change in changes:
        with contextlib.suppress(ValueError):  # the engine would refuse it
            yield Setting(setting.drafter, setting.drafter.completed({**setting.values, **change}))


def _neighbours(setting: Setting, costs: Costs) -> Iterator[Setting]:
    beside = _values_beside(setting, costs)
    return _changed(setting, [{name: value} for name in beside for value in beside[name]])


def _around(setting: Setting, costs: Costs) -> Iterator[Setting]:
    """Where settings share their work, also those that differ in several keys, or far in one."""
    yield from _neighbours(setting, costs)
    if setting.drafter.shares_work:
        searched, beside = _searched_values(setting.drafter, costs), _values_beside(setting, costs)
        corners = (
            dict(zip(beside, values, strict=True)) for values in itertools.product(*beside.values())
        )
        lines = ({name: value} for name in searched for value in searched[name])
        yield from _changed(setting, [*corners, *lines])
