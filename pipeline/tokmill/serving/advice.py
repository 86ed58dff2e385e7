"""From the figures of each setting to what to run on each engine, and how sure that is."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tokmill.serving import engines, metrics
from tokmill.serving.drafters.shared.drafter import Number, Setting
from tokmill.serving.engines import Engine
from tokmill.serving.search import LEAST_GAIN

# Costs leave out the time that finding a draft takes, which a smaller gain may not cover.
LEAST_PAYING_SPEEDUP = 1.02
_NEWEST = tuple(map(Engine, engines.NAMES))

Figures = dict[str, Any]


class Replayed(NamedTuple):
    setting: Setting
    figures: Figures
    time_by_fold: Mapping[int, float]  # folds are disjoint parts of the requests

    @property
    def speedup(self) -> float:
        return float(self.figures["estimated_speedup"])


def engines_for(setting: Setting, chosen: Engine | None) -> list[Engine]:
    """Those that run it, of the chosen one; or else of the newest, and then of old versions."""
    old = (Engine(s.engine, s.through) for m in setting.members for s in m.drafter.support)
    return [one for one in ([chosen] if chosen else [*_NEWEST, *old]) if setting.runs_on(one)]


class Adviser:
    def __init__(self, settings: Sequence[Setting], chosen: Engine | None) -> None:
        self._current = [chosen] if chosen else _NEWEST
        self._engines = [engines_for(setting, chosen) for setting in settings]

    def advice(self, replayed: Sequence[Replayed]) -> Figures:
        """Also gives each setting its rank. What no engine in question runs has none."""
        served = []
        for one, runners in zip(replayed, self._engines, strict=True):
            is_old = bool(runners) and runners[0] not in self._current
            one.figures.update(rank=None, old=is_old)
            if runners and one.figures["steps"]:
                served.append((one, runners))
        served.sort(key=lambda pair: -pair[0].speedup)
        best: dict[str, Figures] = {}
        for rank, (one, runners) in enumerate(served, 1):
            one.figures["rank"] = rank
            if one.setting.name not in best:
                described = {"engine": one.setting.drafter.engine, "old": one.figures["old"]}
                best[one.setting.name] = _choice(one, runners[0]) | described
        recommended = [
            _recommended(own, engine)
            for engine in self._current
            if (own := [one for one, runners in served if engine in runners])
        ]
        recommended.sort(key=lambda choice: -choice["estimated_speedup"])
        pays = next((choice["pays"] for choice in [*recommended, *best.values()]), None)
        return {"best": list(best.values()), "recommended": recommended, "pays": pays}


def _choice(one: Replayed, engine: Engine) -> Figures:
    return {
        "drafter": one.figures["drafter"],
        "engine": engine.title,
        "settings": one.setting.drafter.engine_settings(one.setting.values, engine),
        "estimated_speedup": one.speedup,
        "tokens_per_step": one.figures["tokens_per_step"],
        "break_even_verify_cost": one.figures["break_even_verify_cost"],
        "pays": one.speedup >= LEAST_PAYING_SPEEDUP,
    }


def _recommended(ranked: Sequence[Replayed], engine: Engine) -> Figures:
    """A speed-up that may be too high is advised only if all may be."""
    doubts = [(one.figures["extrapolated"], one.setting.replay_is_optimistic) for one in ranked]
    fewest = min(doubts)
    best, *others = [one for one, doubt in zip(ranked, doubts, strict=True) if doubt == fewest]
    # One that takes the very same steps is no rival.
    second = next((one for one in others if one.time_by_fold != best.time_by_fold), None)
    runner_up = None
    if second:
        gaps = [second.time_by_fold[fold] - time for fold, time in best.time_by_fold.items()]
        runner_up = {
            "drafter": second.figures["drafter"],
            "estimated_speedup": second.speedup,
            "within_noise": metrics.is_within_noise(gaps),
        }
    return _choice(best, engine) | {
        "extrapolated": best.figures["extrapolated"],
        "runner_up": runner_up,
        "at_edge": _edges(best, others),
    }


def _edges(best: Replayed, others: Sequence[Replayed]) -> dict[str, str]:
    """The keys whose highest or lowest value that was tried is the best, and is not the last."""
    edges = {}
    rivals = [one for one in others if one.setting.drafter is best.setting.drafter]
    for name, key in best.setting.drafter.keys.items() if len(best.setting.members) == 1 else ():
        if isinstance(key, Number) and name in best.setting.values:
            value = best.setting.values[name]
            different = [one for one in rivals if one.setting.values.get(name, value) != value]
            if different and best.speedup > LEAST_GAIN * different[0].speedup:
                tried = [one.setting.values[name] for one in different]
                if max(tried) < value < key.most and _can_be(best.setting, name, value + 1e-9):
                    edges[name] = "highest"
                if min(tried) > value > key.least and _can_be(best.setting, name, value - 1e-9):
                    edges[name] = "lowest"
    return edges


def _can_be(setting: Setting, name: str, value: float) -> bool:
    try:
        setting.drafter.completed({**setting.values, name: value})
    except ValueError:
        return False
    return True
