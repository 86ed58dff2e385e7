"""This module works out what made a day dearer or cheaper than usual, in floats.

A *line* is the calls of one *owner*, such as a team, to one model. Each line has a usual day of its
own, which is made of medians, so that no odd day distorts it. That day is turned into the real one
a step at a time, and each step's change in cost is the *effect* of one cause.
"""

import enum
from typing import NamedTuple

import numpy as np

from tokmill.base.array_types import I64


class Effect(enum.IntEnum):
    CALLS = 0
    LENGTH = 1
    CACHE = 2
    PRICE = 3


class Unit(enum.IntEnum):
    """A cost is some amount of each unit, times its rate. The first three make up a prompt."""

    INPUT = 0
    READ = 1
    WRITE = 2
    OUTPUT = 3
    CALL = 4


_PROMPT = slice(Unit.INPUT, Unit.OUTPUT)
# Where the log does not show a model's rates, they are taken to be in these proportions.
_TYPICAL_RATES = np.array([1, 0.1, 1.25, 5, 0])
# If less of an owner's calls seem to have changed their model, that is put down to chance.
_LEAST_MOVED_SHARE = 0.05


class Lines(NamedTuple):
    """These arrays go by day, line and unit. The last day is the one to explain."""

    amounts: np.ndarray
    costs: np.ndarray
    owners: I64  # by line, numbered from 0


class UsualDay:
    """This has each line's usual number of calls, their usual size, and its usual rates."""

    def __init__(self, lines: Lines) -> None:
        self._owners = lines.owners
        self._amounts = lines.amounts
        self._costs = _split_by_unit(lines.amounts, lines.costs)
        calls = lines.amounts[:, :, Unit.CALL]
        self._calls = self._usual_calls(calls[:-1])
        self._sizes = np.nan_to_num(_usual(_ratios(lines.amounts, calls[:, :, None])))
        self._rates = _with_no_gaps(_usual(_ratios(self._costs, lines.amounts)))
        self._cost_of_a_call = self._cost_of(self._sizes)

    def _usual_calls(self, calls: np.ndarray) -> np.ndarray:
        """Share each owner's median number of calls among its lines. `calls` goes by day."""
        of_owners = np.array([self._of_owner(of_day) for of_day in calls])
        shares = np.nan_to_num(_medians(_ratios(calls, of_owners)))
        # An owner that keeps changing its model may have no line with a median above 0.
        shares = np.where(self._of_owner(shares) > 0, shares, calls.sum(axis=0))
        return np.asarray(_medians(of_owners) * _parts(shares, self._of_owner(shares)))

    def effects(self, day: int) -> np.ndarray:
        """Return the dollars by which this day differs from the usual one, by line and effect."""
        amounts = self._amounts[day]
        calls = amounts[:, Unit.CALL]
        unmoved_calls = self._as_if_none_had_moved(calls)
        arrived = np.maximum(calls - unmoved_calls, 0)
        left = np.maximum(unmoved_calls - calls, 0)

        # A call that moves to another model keeps its size.
        origins = _parts(left, self._of_owner(left))
        moved_sizes = np.stack([self._of_owner(origins * size) for size in self._sizes.T], axis=1)
        cost_before_moving = self._of_owner(origins * self._cost_of_a_call)
        of_moves = arrived * (self._cost_of(moved_sizes) - cost_before_moving)
        at_usual_sizes = (calls - arrived)[:, None] * self._sizes + arrived[:, None] * moved_sizes
        at_real_lengths = _with_lengths_of(amounts, at_usual_sizes)
        of_rates = self._costs[day].sum(axis=1) - self._cost_of(amounts)

        effects = np.empty((len(calls), len(Effect)))
        effects[:, Effect.CALLS] = (unmoved_calls - self._calls) * self._cost_of_a_call
        effects[:, Effect.LENGTH] = self._cost_of(at_real_lengths - at_usual_sizes)
        effects[:, Effect.CACHE] = self._cost_of(amounts - at_real_lengths)
        effects[:, Effect.PRICE] = of_moves + of_rates
        return effects

    def _as_if_none_had_moved(self, calls: np.ndarray) -> np.ndarray:
        """Put the calls that an owner moved between models back on the lines that they left."""
        gained = np.maximum(calls - self._calls, 0)
        lost = np.maximum(self._calls - calls, 0)
        all_gained = self._of_owner(gained)
        all_lost = self._of_owner(lost)
        moved = np.minimum(all_gained, all_lost)
        put_back = calls + moved * (_parts(lost, all_lost) - _parts(gained, all_gained))

        # Where the move is the larger change, the calls that came or went are of the usual mix.
        all_calls = self._of_owner(calls)
        all_usual_calls = self._of_owner(self._calls)
        in_usual_mix = all_calls * _parts(self._calls, all_usual_calls)
        is_chance = moved <= _LEAST_MOVED_SHARE * np.minimum(all_calls, all_usual_calls)
        is_mostly_a_move = moved >= np.abs(all_calls - all_usual_calls)
        return np.where(is_chance, calls, np.where(is_mostly_a_move, in_usual_mix, put_back))

    def _of_owner(self, by_line: np.ndarray) -> np.ndarray:
        """Return for each line the sum of all its owner's lines."""
        return np.asarray(np.bincount(self._owners, by_line)[self._owners])

    def _cost_of(self, amounts: np.ndarray) -> np.ndarray:
        """Price each line's amounts at its usual rates."""
        return np.asarray((amounts * self._rates).sum(axis=1))


def _with_lengths_of(real: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """Return the usual amounts, with prompts and replies as long as the real ones.

    What prompts have gained or lost may be cached or not. So the cache is a cause only where its
    reads or writes have changed by more than that, or in the other direction.
    """
    amounts = real.copy()
    real_rest = real[:, _PROMPT].sum(axis=1)
    usual_rest = usual[:, _PROMPT].sum(axis=1)
    for unit in (Unit.READ, Unit.WRITE):
        growth = real_rest - usual_rest
        change = real[:, unit] - usual[:, unit]
        explained = np.clip(change, np.minimum(growth, 0), np.maximum(growth, 0))
        amounts[:, unit] = np.clip(usual[:, unit] + explained, 0, real_rest)
        real_rest = real_rest - amounts[:, unit]
        usual_rest = usual_rest - usual[:, unit]
    amounts[:, Unit.INPUT] = real_rest
    return amounts


def _split_by_unit(amounts: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Give a unit to the costs that have none, which come as those of the output.

    A cost that only the log gives is spread over the tokens. One with no tokens is the calls'.
    """
    has_prompt = amounts[:, :, _PROMPT].sum(axis=2) > 0
    is_unsplit = has_prompt & (costs[:, :, _PROMPT].sum(axis=2) == 0)
    split = costs.copy()
    weights = amounts[is_unsplit] * _TYPICAL_RATES
    shares = weights / weights.sum(axis=1, keepdims=True)
    split[is_unsplit] = shares * costs[is_unsplit][:, [Unit.OUTPUT]]
    split[amounts == 0] = 0
    split[:, :, Unit.CALL] += costs.sum(axis=2) - split.sum(axis=2)
    return split


def _with_no_gaps(rates: np.ndarray) -> np.ndarray:
    """A kind of prompt token that a line has never used is taken to cost as an uncached one."""
    uncached = np.where(np.isnan(rates[:, Unit.INPUT]), rates[:, Unit.WRITE], rates[:, Unit.INPUT])
    filled = rates.copy()
    filled[:, _PROMPT] = np.where(np.isnan(rates[:, _PROMPT]), uncached[:, None], rates[:, _PROMPT])
    return np.asarray(np.nan_to_num(filled))


def _usual(by_day: np.ndarray) -> np.ndarray:
    """Return the median of the earlier days that have a value, or else the last day's."""
    medians = _medians(by_day[:-1])
    return np.where(np.isnan(medians), by_day[-1], medians)


def _medians(by_day: np.ndarray) -> np.ndarray:
    """Return the medians over the days, without NaNs. `np.nanmedian` is far slower, and warns."""
    ordered = np.sort(by_day, axis=0)  # NaNs come last
    counts = np.count_nonzero(~np.isnan(by_day), axis=0)
    middles = np.stack([np.maximum(counts - 1, 0) // 2, counts // 2])
    return np.asarray(np.take_along_axis(ordered, middles, axis=0).mean(axis=0))


def _ratios(parts: np.ndarray, wholes: np.ndarray) -> np.ndarray:
    """Divide, with NaN where the whole is 0."""
    return np.asarray(parts / np.where(wholes > 0, wholes, np.nan))


def _parts(parts: np.ndarray, wholes: np.ndarray) -> np.ndarray:
    """Divide, with 0 where the whole is 0."""
    return np.asarray(parts / np.where(wholes > 0, wholes, np.inf))
