"""This module finds each drafter's best setting on a sample: first a coarse grid, then a climb.

Each key that matters lists its `searched_values`. A *neighbour* of a setting has the next of those
values, up or down, for one key. The search ends with its *finalists*, which the job then replays on
all of the input.
"""

import collections
import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence

from tokmill.serving import replay
from tokmill.serving.drafters.llamacpp.mod import LlamacppMod
from tokmill.serving.drafters.llamacpp.simple import LlamacppSimple
from tokmill.serving.drafters.shared.drafter import LONGEST_DRAFT, Drafter, Number, Setting, Values
from tokmill.serving.engines import Engine
from tokmill.serving.specs import chain_of, known_drafters, parse_specs
from tokmill.serving.step_cost import ReplayCosts

LEAST_GAIN = 1.001  # A setting counts as better only if it is faster by more than this factor.

_MOST_ROUNDS = 8
_LONG_MATCH = 8  # The first drafter of a chain is also tried with matches of at least this length.

Sample = Sequence[Sequence[replay.Traffic]]  # For each server, it has requests in their order.


def coarse_grid(engine: Engine | None, *, has_draft_ids: bool) -> list[Setting]:
    """Return the settings that the search starts from, with each drafter's defaults first.

    If an engine is given, they are those that it runs, and the bound.
    """
    specs = []
    for name, drafter in sorted(known_drafters().items()):
        if has_draft_ids or not drafter.needs_draft_ids:
            specs += [f"{name}:{keys}" for keys in drafter.default_sweep]
    grid = parse_specs(specs, engine)
    if engine is None:
        return grid
    return [setting for setting in grid if setting.is_bound or setting.runs_on(engine)]


def one_of_each_kind() -> list[Setting]:
    """Return a setting of each drafter, and one of the chain that the search tries."""
    by_drafter = {setting.drafter: setting for setting in coarse_grid(None, has_draft_ids=True)}
    chain = chain_of(by_drafter[LlamacppSimple], by_drafter[LlamacppMod])
    return [*by_drafter.values(), chain]


def finalists(
    grid: Sequence[Setting], sample: Sample, costs: ReplayCosts, threads: int | None
) -> list[Setting]:
    """Search from the grid, and return the settings that are worth replaying in full.

    They are the bound, and each drafter's defaults, its best setting and that one's neighbours. A
    drafter that remembers nothing is quick to replay, so it also gets its best setting for each
    length of draft, which another cost may favour.
    """
    servable = [setting for setting in grid if not setting.is_bound]
    defaults: dict[type[Drafter], Setting] = {}
    for setting in servable:
        defaults.setdefault(setting.drafter, setting)
    tunable = [drafter for drafter in defaults if _searched_values(drafter, costs)]

    trials = _Trials(sample, costs, threads)
    trials.run([setting for setting in servable if setting.drafter in tunable])
    _climb(trials, tunable, costs)

    chosen = [setting for setting in grid if setting.is_bound]
    for drafter, default in defaults.items():
        chosen.append(default)
        if drafter in tunable:
            best = trials.best(drafter)
            chosen += [best, *_neighbours(best, costs)]
            if not best.remembers:
                chosen += trials.best_by_draft_length(drafter)
    if LlamacppSimple in defaults and LlamacppMod in defaults:
        chosen.append(_best_chain(trials))
    return _distinct(chosen)


class _Trials:
    """The trials replay settings on the sample, each only once, and keep their times."""

    def __init__(self, sample: Sample, costs: ReplayCosts, threads: int | None) -> None:
        self._sample = sample
        self._costs = costs
        self._threads = threads
        self._tried: list[Setting] = []
        self._times_by_spec: dict[str, float] = {}

    def run(self, settings: Sequence[Setting]) -> None:
        untried = [setting for setting in settings if setting.spec not in self._times_by_spec]
        untried = _distinct(untried)
        if not untried:
            return
        for setting, steps_by_size in zip(untried, self._count_steps(untried), strict=True):
            time = self._costs.time(steps_by_size, has_draft_model=setting.needs_draft_ids)
            self._tried.append(setting)
            self._times_by_spec[setting.spec] = time

    def _count_steps(self, settings: Sequence[Setting]) -> list[collections.Counter[int]]:
        """Return, for each setting, how many steps of each size it takes on the sample."""
        counters: list[collections.Counter[int]] = [collections.Counter() for _ in settings]
        for server in self._sample:
            replayer = replay.Replayer(settings, with_histograms=True)
            for traffic in server:
                outcome = replayer.replay(traffic, self._threads)
                for (number, size), steps in replay.summed_over_requests(outcome.sizes):
                    counters[number][size] += steps
        return counters

    def tried(self, drafter: type[Drafter]) -> list[Setting]:
        return [setting for setting in self._tried if setting.drafter is drafter]

    def best_of(self, settings: Sequence[Setting]) -> Setting:
        """Return the fastest, if possible among those whose steps the cost curve covers."""
        longest_known = self._costs.longest_known_draft
        covered = [setting for setting in settings if setting.longest_draft <= longest_known]
        best, *others = covered or settings
        for other in others:
            if self._times_by_spec[other.spec] * LEAST_GAIN < self._times_by_spec[best.spec]:
                best = other
        return best

    def best(self, drafter: type[Drafter]) -> Setting:
        return self.best_of(self.tried(drafter))

    def best_by_draft_length(self, drafter: type[Drafter]) -> list[Setting]:
        by_length = collections.defaultdict(list)
        for setting in self.tried(drafter):
            by_length[setting.longest_draft].append(setting)
        return [self.best_of(by_length[length]) for length in sorted(by_length)]


def _climb(trials: _Trials, drafters: Sequence[type[Drafter]], costs: ReplayCosts) -> None:
    """Try the settings around each drafter's best, and do so again whenever that changes."""
    explored: dict[type[Drafter], Setting] = {}
    for _ in range(_MOST_ROUNDS):
        candidates: list[Setting] = []
        for drafter in drafters:
            best = trials.best(drafter)
            if best != explored.get(drafter):
                explored[drafter] = best
                candidates += _settings_around(best, costs)
        trials.run(candidates)


def _best_chain(trials: _Trials) -> Setting:
    """Return the better of two chains of llama.cpp's `simple` and `mod`.

    llama.cpp asks `simple` first, so in a chain that may need a longer match than it does alone.
    """
    simple = trials.tried(LlamacppSimple)
    with_long_match = [setting for setting in simple if setting.values["n"] >= _LONG_MATCH]
    best_mod = trials.best(LlamacppMod)
    chains = [
        chain_of(trials.best_of(simple), best_mod),
        chain_of(trials.best_of(with_long_match), best_mod),
    ]
    trials.run(chains)
    return trials.best_of(chains)


def _distinct(settings: Sequence[Setting]) -> list[Setting]:
    return list({setting.spec: setting for setting in settings}.values())


def _searched_values(drafter: type[Drafter], costs: ReplayCosts) -> dict[str, list[float]]:
    """Return the values that the search may give to each key, in rising order.

    With a measured curve, the length of a draft also takes the curve's own points, and goes no
    further than the last of them.
    """
    searched = {}
    for name, key in drafter.keys.items():
        if not isinstance(key, Number) or not key.searched_values:
            continue
        values = set(key.searched_values)
        is_draft_length = key.most == LONGEST_DRAFT
        if is_draft_length and costs.is_curve:
            values |= {size - 1 for size in costs.step.sizes if size > 1}
            longest = min(costs.longest_known_draft, key.most)
            values = {value for value in values if value <= longest}
        searched[name] = sorted(values)
    return searched


def _adjacent_values(setting: Setting, costs: ReplayCosts) -> dict[str, list[float]]:
    """Return, for each searched key, the next value down and the next up, where they exist."""
    adjacent = {}
    for name, values in _searched_values(setting.drafter, costs).items():
        lower = [value for value in values if value < setting.values[name]]
        higher = [value for value in values if value > setting.values[name]]
        adjacent[name] = lower[-1:] + higher[:1]
    return adjacent


def _neighbours(setting: Setting, costs: ReplayCosts) -> Iterator[Setting]:
    return _changed(setting, _one_key_at_a_time(_adjacent_values(setting, costs)))


def _settings_around(setting: Setting, costs: ReplayCosts) -> Iterator[Setting]:
    """Yield the neighbours, and more settings where those cost next to nothing to replay.

    The others are one value away in every key, or any distance away in one key.
    """
    yield from _neighbours(setting, costs)
    if setting.drafter.shares_work:
        yield from _changed(setting, _all_keys_at_once(_adjacent_values(setting, costs)))
        yield from _changed(setting, _one_key_at_a_time(_searched_values(setting.drafter, costs)))


def _one_key_at_a_time(values_by_key: dict[str, list[float]]) -> Iterator[Values]:
    for name, values in values_by_key.items():
        for value in values:
            yield {name: value}


def _all_keys_at_once(values_by_key: dict[str, list[float]]) -> Iterator[Values]:
    for values in itertools.product(*values_by_key.values()):
        yield dict(zip(values_by_key, values, strict=True))


def _changed(setting: Setting, changes: Iterable[Values]) -> Iterator[Setting]:
    """Yield the setting with each of these changes, but for those that the engine would refuse."""
    for change in changes:
        with contextlib.suppress(ValueError):
            yield setting.changed(change)
