"""This module ranks the replayed settings, and says what to run on each engine and how surely."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tokmill.serving import engines, metrics
from tokmill.serving.drafters.shared.drafter import Number, Setting
from tokmill.serving.engines import Engine
from tokmill.serving.search import LEAST_GAIN

# Costs leave out the time that finding a draft takes, which a smaller gain may not cover.
LEAST_PAYING_SPEEDUP = 1.02

_NEWEST_ENGINES = tuple(Engine(name) for name in engines.NAMES)
_NUDGE = 1e-9  # A value is moved by this much to see whether the engine takes any beyond it.

Figures = dict[str, Any]


class Replayed(NamedTuple):
    """This is a setting together with the results of its replay."""

    setting: Setting
    figures: Figures
    time_by_fold: Mapping[int, float]  # Folds are disjoint parts of the requests.

    @property
    def speedup(self) -> float:
        return float(self.figures["estimated_speedup"])


class _Candidate(NamedTuple):
    """A candidate is a replayed setting that some engine runs, and so can be ranked."""

    replayed: Replayed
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

    def advice(self, replayed: Sequence[Replayed]) -> Figures:
        """Return the summary's `best`, `recommended` and `pays`.

        `replayed` is in the order of the settings. Each one's figures also get `rank` and `old`.
        """
        ranked = self._rank(replayed)
        best = _best_of_each_drafter(ranked)
        recommended = []
        for engine in self._advised_engines:
            runnable = [entry.replayed for entry in ranked if engine in entry.engines]
            if runnable:
                recommended.append(_recommendation(runnable, engine))
        recommended.sort(key=lambda choice: -choice["estimated_speedup"])

        choices = recommended or best
        pays = choices[0]["pays"] if choices else None
        return {"best": best, "recommended": recommended, "pays": pays}

    def _rank(self, replayed: Sequence[Replayed]) -> list[_Candidate]:
        """Write `rank` and `old` into the figures, and return the candidates, fastest first."""
        candidates = []
        for result, running in zip(replayed, self._engines_by_setting, strict=True):
            result.figures["rank"] = None
            result.figures["old"] = bool(running) and running[0] not in self._advised_engines
            if running and result.figures["steps"]:
                candidates.append(_Candidate(result, running))
        candidates.sort(key=lambda candidate: -candidate.replayed.speedup)
        for rank, candidate in enumerate(candidates, 1):
            candidate.replayed.figures["rank"] = rank
        return candidates


def _best_of_each_drafter(ranked: Sequence[_Candidate]) -> list[Figures]:
    best: dict[str, Figures] = {}
    for result, running in ranked:
        if result.setting.name not in best:
            choice = _choice(result, running[0])
            choice["engine"] = result.setting.drafter.engine
            choice["old"] = result.figures["old"]
            best[result.setting.name] = choice
    return list(best.values())


def _choice(result: Replayed, engine: Engine) -> Figures:
    return {
        "drafter": result.figures["drafter"],
        "engine": engine.title,
        "settings": result.setting.drafter.engine_settings(result.setting.values, engine),
        "estimated_speedup": result.speedup,
        "tokens_per_step": result.figures["tokens_per_step"],
        "break_even_verify_cost": result.figures["break_even_verify_cost"],
        "pays": result.speedup >= LEAST_PAYING_SPEEDUP,
    }


def _recommendation(ranked: Sequence[Replayed], engine: Engine) -> Figures:
    """Recommend the fastest of the settings whose speed-ups are least in doubt."""
    least_doubt = min(map(_doubt, ranked))
    best, *others = [result for result in ranked if _doubt(result) == least_doubt]
    return _choice(best, engine) | {
        "extrapolated": best.figures["extrapolated"],
        "runner_up": _runner_up(best, others),
        "at_edge": _keys_at_edge(best, others),
    }


def _doubt(result: Replayed) -> tuple[bool, bool]:
    """Return the two reasons why a speed-up may be too high, the weightier first."""
    return result.figures["extrapolated"], result.setting.replay_is_optimistic


def _runner_up(best: Replayed, others: Sequence[Replayed]) -> Figures | None:
    for other in others:
        if other.time_by_fold == best.time_by_fold:
            continue  # A setting that takes the very same steps is no rival.
        gaps = [other.time_by_fold[fold] - time for fold, time in best.time_by_fold.items()]
        return {
            "drafter": other.figures["drafter"],
            "estimated_speedup": other.speedup,
            "within_noise": metrics.is_within_noise(gaps),
        }
    return None


def _keys_at_edge(best: Replayed, others: Sequence[Replayed]) -> dict[str, str]:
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
