"""This module works out which totals go on from which, so that no running total is added up.

A result goes on from the one before it in a live session. A resumed run starts from zero, or, in
the versions that number their results, from the figures that its transcript has saved. The
latest versions say what each result has added, so those can be added up.
"""

import hashlib

from tokmill.calls.json_values import identifier_in, value_in
from tokmill.calls.reasons import AtLeast, MayRepeat
from tokmill.calls.shapes.tools.claude_code.totals import Series, Tokens, Total

_MAY_BE_APART = AtLeast("result that is taken to include the one before")
_MAY_REPEAT = MayRepeat("result that may include an earlier run")

# Nearly all of Claude's models have rates in these proportions.
_RELATIVE_RATES = Tokens(fresh=20, read=2, written=25, output=100)


Statement = tuple[Total, Series]


def of_saved_state(total: Total) -> Statement:
    """A `cost-state` line keeps its `startTime` when its session is resumed or forked."""
    name = identifier_in(total.line, "startTime") or f"state {total.session}"
    return total, Series(name, covers=(_saved_key(total), _restored_key(total)))


def of_result_with_growth(total: Total) -> list[Statement]:
    """Return what a result has added, and what it has carried over from earlier runs.

    The second counts only for the session's earliest result, and only if the one that it goes on
    from is not in the input. That one may be of another session, if this session is a fork.
    """
    added, carried_over = total.split()
    own = Series(_name_of(total), covered_by=(_saved_key(total),)).with_turn_of(added)
    if carried_over.is_empty():
        return [(added, own._replace(covers=(_key_of_state(total), _first_key(total))))]
    earlier = Series(
        f"before {total.session}",
        covered_by=(_saved_key(total), _first_key(total), _key_of_state(carried_over)),
        reasons=(_MAY_REPEAT,),
        smallest_counts=True,
    )
    return [(added, own._replace(covers=(_key_of_state(total),))), (carried_over, earlier)]


class Results:
    """This follows the results of one session through a file."""

    def __init__(self, *, sees_whole_file: bool) -> None:
        self._sees_whole_file = sees_whole_file
        self._latest: tuple[Total, Series] | None = None
        self._series_by_result: dict[str, Series] = {}

    def add(self, total: Total, printed: Tokens, *, had_subagents: bool) -> Statement:
        """Return the next result with its series.

        `printed` is the usage of the messages since the last one, but for their output.
        """
        name = _name_of(total)
        if name not in self._series_by_result:  # or else it is logged twice
            series = self._continued(total, printed) or self._started(total, name, had_subagents)
            series = series.with_turn_of(total)
            included = []
            if self._latest and self._latest[1].name == series.name:
                included.append(_key_of_result(self._latest[0]))
            self._series_by_result[name] = _with_own_keys(series, total, included)
            self._latest = (total, series)
        return total, self._series_by_result[name]

    def _continued(self, total: Total, printed: Tokens) -> Series | None:
        """Return the series of the result before, if this one goes on from it."""
        if not self._latest:
            return None
        earlier, series = self._latest
        if not (total.sums and earlier.sums):
            if total.sums or earlier.sums or not _cost_goes_on(total, earlier, series.turns):
                return None
            return series

        growth = _growth(total, earlier)
        if not growth:
            return None
        whole_growth = Tokens.sum_of(growth)
        if not (whole_growth.includes(total.turn) and whole_growth.includes(printed)):
            return None
        # A run that started from zero may have grown as much, if it had subagents.
        is_exact = total.turn.fingerprint() in map(Tokens.fingerprint, growth)
        if is_exact or any(printed) or _may_be_restored(total):
            return series
        return series._replace(reasons=(_MAY_BE_APART,))

    def _started(self, total: Total, name: str, had_subagents: bool) -> Series:
        """Return the series that a result starts in this file. It may have begun in another."""
        series = Series(name, covers=_keys_before_turn(total))
        if total.sums and not total.starts_from_zero():
            # What it goes on from may be a fork's parent, whose session it does not name.
            had_subagents |= bool(value_in(total.line, "subagent_stats", "spawned"))
            is_restored = total.line.get("result_index") == 0 and not had_subagents
            if is_restored or not self._sees_whole_file:
                series = series._replace(reasons=(_MAY_REPEAT,))
        if self._latest:
            return series
        if _may_be_restored(total) and not _has_only_its_turn(total):
            return series._replace(name=f"restored {total.session}", covers=(_restored_key(total),))
        return series._replace(covered_by=(_restored_key(total),))


def _with_own_keys(series: Series, total: Total, included: list[str]) -> Series:
    """Add the keys that tie a result to those in other files, which may overlap with its own."""
    of_figures = [_key_of_figures(total, total.tokens[model]) for model in total.models_with_turn()]
    if not any(total.turn):  # It has the figures of the result before, whose key it may cover.
        of_figures = []
    return series._replace(
        covers=(*series.covers, _key_of_state(total), *included),
        covered_by=(*series.covered_by, _saved_key(total), _key_of_result(total), *of_figures),
        result=_key_of_result(total),
    )


def _name_of(total: Total) -> str:
    if uuid := identifier_in(total.line, "uuid"):
        return f"{total.session} {uuid}"
    figures = (total.cost, total.turn, sorted(total.tokens.items()), total.line.get("duration_ms"))
    return f"{total.session} {hashlib.sha256(ascii(figures).encode()).hexdigest()[:16]}"


def _may_be_restored(total: Total) -> bool:
    return "result_index" in total.line


def _has_only_its_turn(total: Total) -> bool:
    """An earlier run may have had another main model. A mere side call uses no cache."""
    return total.starts_from_zero() and sum(map(Tokens.has_cache, total.tokens.values())) <= 1


def _growth(total: Total, earlier: Total) -> list[Tokens] | None:
    """Return what each model has used since the earlier total, or None if a figure has fallen."""
    for model, tokens in earlier.tokens.items():
        if not total.tokens.get(model, Tokens()).includes(tokens):
            return None
    return [now.minus(earlier.tokens.get(model, Tokens())) for model, now in total.tokens.items()]


def _cost_goes_on(total: Total, earlier: Total, earlier_turns: Tokens) -> bool:
    """Tell whether a cost is nearer to that of all turns than to that of its own turn alone."""
    if not (earlier.cost and any(earlier_turns)) or total.cost < earlier.cost:
        return False
    cost_of_turn = earlier.cost * _weight(total.turn) / max(_weight(earlier_turns), 1)
    return total.cost > cost_of_turn + earlier.cost / 2


def _weight(tokens: Tokens) -> int:
    return sum(count * rate for count, rate in zip(tokens, _RELATIVE_RATES, strict=True))


def _keys_before_turn(total: Total) -> tuple[str, ...]:
    """Return the keys that the result before this one has, if its turn is all that was added."""
    if total.starts_from_zero() or not any(total.turn):
        return ()
    before = [total.tokens[model].minus(total.turn) for model in total.models_with_turn()]
    return tuple(_key_of_figures(total, tokens) for tokens in before)


def _key_of_result(total: Total) -> str:
    return f"claude-code result {_name_of(total)}"


def _key_of_figures(total: Total, tokens: Tokens) -> str:
    return f"claude-code at {total.session} {tokens.fingerprint()}"


def _key_of_state(total: Total) -> str:
    """Name all of a total's figures, but not its session, which a fork does not keep."""
    tokens = Tokens.sum_of(total.tokens.values())
    return f"claude-code at {tuple(tokens)}"


def _first_key(total: Total) -> str:
    """The session's first result has carried nothing over."""
    return f"claude-code first {total.session}"


def _saved_key(total: Total) -> str:
    """A transcript's own total includes every result that its session printed."""
    return f"claude-code saved {total.session}"


def _restored_key(total: Total) -> str:
    """A total that was restored includes the session's first run."""
    return f"claude-code restored {total.session}"
