"""This module ranks the replayed settings, and says what to run on each engine and how surely."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tokmill.serving import engines, metrics
from tokmill.serving.drafters.shared.drafter import Number, Setting
from tokmill.serving.engines import Engine
from tokmill.serving.figures import (
    Advice,
    AdvisedSetting,
    BestSetting,
    Recommendation,
    RunnerUp,
    SettingFigures,
)
from tokmill.serving.search import LEAST_GAIN

# Costs leave out the time that finding a draft takes, which a smaller gain may not cover.
LEAST_PAYING_SPEEDUP = 1.02

_NEWEST_ENGINES = tuple(Engine(name) for name in engines.NAMES)
_NUDGE = 1e-9  # A value is moved by this much to see whether the engine takes any beyond it.


class ReplayedSetting(NamedTuple):
    """This is a setting together with the results of its replay."""

    setting: Setting
    figures: SettingFigures
    time_by_fold: Mapping[int, float]  # Folds are disjoint parts of the requests.

    @property
    def speedup(self) -> float:
        return self.figures.speedup

    @property
    def pays(self) -> bool:
        return self.speedup >= LEAST_PAYING_SPEEDUP


class _Candidate(NamedTuple):
    """A candidate is a replayed setting that some engine runs, and so can be ranked."""

    replayed: ReplayedSetting
    engines: list[Engine]  # those that run it, the newest versions first


def engines_for(setting: Setting, chosen: Engine | None) -> list[Engine]:
    """Return the engines that run a setting.

    If an engine was chosen, only that one is considered. Otherwise the newest version of each
    engine is, and after those the last versions that had the setting's drafters.
    """
    if chosen:
        considered = [chosen]
    else:
        considered = list(_NEWEST_ENGINES)
        for member in setting.members:
            for support in member.drafter.support:
                considered.append(Engine(support.engine, support.through))
    return [engine for engine in considered if setting.runs_on(engine)]


class Adviser:
    """An adviser advises for the chosen engine, or else for the newest version of each."""

    def __init__(self, settings: Sequence[Setting], chosen: Engine | None) -> None:
        self._advised_engines = (chosen,) if chosen else _NEWEST_ENGINES
        self._engines_by_setting = [engines_for(setting, chosen) for setting in settings]

    def advice(self, replayed: Sequence[ReplayedSetting]) -> Advice:
        """Rank the replayed settings, which are in the order given to the constructor."""
        ranked = self._rank(replayed)
        best = _best_of_each_drafter(ranked)
        recommended = []
        for engine in self._advised_engines:
            runnable = [entry.replayed for entry in ranked if engine in entry.engines]
            if runnable:
                recommended.append(_recommendation(runnable, engine))
        recommended.sort(key=lambda choice: -choice.estimated_speedup)

        choices: Sequence[AdvisedSetting] = recommended or best
        return Advice(
            drafters=[result.figures for result in replayed],
            best=best,
            recommended=recommended,
            pays=choices[0].pays if choices else None,
        )

    def _rank(self, replayed: Sequence[ReplayedSetting]) -> list[_Candidate]:
        """Write `rank` and `old` into the figures, and return the candidates, fastest first."""
        candidates = []
        for result, running in zip(replayed, self._engines_by_setting, strict=True):
            result.figures.old = bool(running) and running[0] not in self._advised_engines
            if running and result.figures.steps:
                candidates.append(_Candidate(result, running))
        candidates.sort(key=lambda candidate: -candidate.replayed.speedup)
        for rank, candidate in enumerate(candidates, 1):
            candidate.replayed.figures.rank = rank
        return candidates


def _best_of_each_drafter(ranked: Sequence[_Candidate]) -> list[BestSetting]:
    best: dict[str, BestSetting] = {}
    for result, running in ranked:
        setting = result.setting
        if setting.name in best:
            continue
        assert setting.drafter.engine, "a bound is never ranked"
        best[setting.name] = BestSetting(
            drafter=result.figures.drafter,
            engine=setting.drafter.engine,
            settings=setting.drafter.engine_settings(setting.values, running[0]),
            estimated_speedup=result.speedup,
            tokens_per_step=result.figures.tokens_per_step,
            break_even_verify_cost=result.figures.break_even_verify_cost,
            pays=result.pays,
            old=result.figures.old,
        )
    return list(best.values())


def _recommendation(ranked: Sequence[ReplayedSetting], engine: Engine) -> Recommendation:
    """Recommend the fastest of the settings whose speed-ups are least in doubt."""
    least_doubt = min(map(_doubt, ranked))
    best, *others = [result for result in ranked if _doubt(result) == least_doubt]
    return Recommendation(
        drafter=best.figures.drafter,
        engine=engine.title,
        settings=best.setting.drafter.engine_settings(best.setting.values, engine),
        estimated_speedup=best.speedup,
        tokens_per_step=best.figures.tokens_per_step,
        break_even_verify_cost=best.figures.break_even_verify_cost,
        pays=best.pays,
        extrapolated=best.figures.extrapolated,
        runner_up=_runner_up(best, others),
        at_edge=_keys_at_edge(best, others),
    )


def _doubt(result: ReplayedSetting) -> tuple[bool, bool]:
    """Return the two reasons why a speed-up may be too high, the weightier first."""
    return result.figures.extrapolated, result.setting.replay_is_optimistic


def _runner_up(best: ReplayedSetting, others: Sequence[ReplayedSetting]) -> RunnerUp | None:
    for other in others:
        if other.time_by_fold == best.time_by_fold:
            continue  # A setting that takes the very same steps is no rival.
        gaps = [other.time_by_fold[fold] - time for fold, time in best.time_by_fold.items()]
        return RunnerUp(
            drafter=other.figures.drafter,
            estimated_speedup=other.speedup,
            within_noise=metrics.is_within_noise(gaps),
        )
    return None


def _keys_at_edge(best: ReplayedSetting, others: Sequence[ReplayedSetting]) -> dict[str, str]:
    """Find the keys whose best value is the highest or lowest that was tried, but could go on."""
    setting = best.setting
    if setting.is_chain:
        return {}
    rivals = [other for other in others if other.setting.drafter is setting.drafter]
    edges = {}
    for name, key in setting.drafter.keys.items():
        if not isinstance(key, Number) or name not in setting.values:
            continue
        value = setting.values[name]
        differing = [rival for rival in rivals if rival.setting.values.get(name, value) != value]
        if not differing or best.speedup <= LEAST_GAIN * differing[0].speedup:
            continue  # Nothing shows that this key matters.
        tried = [rival.setting.values[name] for rival in differing]
        if max(tried) < value < key.most and _is_allowed(setting, name, value + _NUDGE):
            edges[name] = "highest"
        if min(tried) > value > key.least and _is_allowed(setting, name, value - _NUDGE):
            edges[name] = "lowest"
    return edges


def _is_allowed(setting: Setting, name: str, value: float) -> bool:
    try:
        setting.changed({name: value})
    except ValueError:
        return False
    return True
