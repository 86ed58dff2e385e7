"""A call that is logged several times counts once, in every job. These are the rules."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from tokmill.base.array_types import I64
from tokmill.base.duplicate_keys import DuplicateKeys, Role
from tokmill.calls.call import Call
from tokmill.traffic.calls import Calls
from tokmill.traffic.output_rows import OutputRows
from tokmill.traffic.texts import call_texts, with_spaces

_LOWEST_RANK = np.iinfo(np.int64).min + 1

_KEYS_BY_ROLE: dict[Role, Callable[[Call], Sequence[str | None]]] = {
    Role.COVERS: lambda call: call.covers,
    Role.COVERED: lambda call: () if call.is_stand_in else call.covered_by,
    Role.TOTAL: lambda call: (call.total_of,) if call.total_of and not call.may_nest else (),
    Role.NESTED_TOTAL: lambda call: (call.total_of,) if call.may_nest else (),
    Role.STAND_IN: lambda call: call.covered_by if call.is_stand_in else (),
}


def duplicate_keys(
    calls: Calls,
    output: OutputRows,
    is_usable: np.ndarray | None = None,
    part_names: Callable[[], pa.Array] | None = None,
    *,
    holds_totals: bool = False,
) -> list[DuplicateKeys]:
    """Return the keys by which the run finds repeated calls, across all of its files.

    `is_usable` says for each call whether the log has what the job needs of it. By default, those
    are the calls that have output rows.

    A ledger of format 2 can hold rows whose input is gone, and whose keys name a part of a call,
    such as a token. `part_names` gives that part, or null, for each output row. The row then has
    such a key too, so that it is still matched with those.

    With `holds_totals`, a total counts for what its parts lack. Otherwise any part covers it.
    """
    keyed = {
        index: call
        for index, call in calls.records.items()
        if call.identity or call.covers or call.first_key()
    }
    if not keyed:
        return []
    if is_usable is None:
        is_usable = output.sizes > 0
    ranks = _ranks(calls, keyed, is_usable)[output.calls]
    is_joined = np.zeros(len(output), bool)  # The output rows of a call stand or fall together.
    is_joined[1:] = output.calls[1:] == output.calls[:-1]

    found = []
    for keys in _key_columns(calls, output, keyed, _identities):
        found.append(DuplicateKeys(Role.SAME, keys, ranks, is_joined))
        if part_names:
            found.append(DuplicateKeys(Role.SAME, with_spaces(keys, part_names()), ranks))
    for role, keys_of in _KEYS_BY_ROLE.items():
        is_total = role in (Role.TOTAL, Role.NESTED_TOTAL)
        stored_role = Role.COVERED if is_total and not holds_totals else role
        for keys in _key_columns(calls, output, keyed, keys_of):
            found.append(DuplicateKeys(stored_role, keys))
    return found


def batch_keys(calls: Calls, output: OutputRows) -> list[DuplicateKeys]:
    """Return the keys by which a Batch's result takes the place of its request in a bill."""
    asking = {index: call.asks for index, call in calls.records.items() if call.asks}
    answering = {index: call.answers for index, call in calls.records.items() if call.answers}
    return [
        DuplicateKeys(role, call_texts(calls, output, keys))
        for role, keys in ((Role.ASKS, asking), (Role.ANSWERS, answering))
        if keys
    ]


def _identities(call: Call) -> tuple[str | None, str | None]:
    return call.identity, call.second_identity


def _ranks(calls: Calls, keyed: dict[int, Call], is_usable: np.ndarray) -> I64:
    """Rank the copies of each call, of which the highest counts.

    A copy has the rank that its shape gave it. A free one has one less, so that it loses to an
    answered copy of equal rank. An answered copy that the job cannot use loses to every other.
    """
    ranks = np.zeros(len(calls), np.int64)
    ranks[list(keyed)] = [call.rank for call in keyed.values()]
    ranks[calls.is_free] -= 1
    ranks[~calls.is_free & ~is_usable] = _LOWEST_RANK
    return ranks


def _key_columns(
    calls: Calls,
    output: OutputRows,
    keyed: dict[int, Call],
    keys_of: Callable[[Call], Sequence[str | None]],
) -> Iterator[pa.Array]:
    """Yield by output row a column of its call's first key, then one of its second, and so on."""
    by_position = itertools.zip_longest(*map(keys_of, keyed.values()))
    for keys in by_position:
        if any(keys):
            by_index = {index: key for index, key in zip(keyed, keys, strict=True) if key}
            yield call_texts(calls, output, by_index)


class SeenCalls:
    """This finds the repeats within one file, as the file is read.

    The run finds repeats only after its last file. That is too late for a drafter that remembers
    earlier replies, which would guess a repeated one whole.
    """

    def __init__(self) -> None:
        self._ranks: dict[str, int] = {}  # the highest so far, by identity
        self._covered: set[str] = set()  # the keys of the parents whose children were seen

    def note_parents_of(self, calls: Iterable[Call]) -> None:
        """Remember the parents of these calls, which only sum them up, and so do not count."""
        for call in calls:
            self._covered.update(call.covers)

    def is_repeat(self, call: Call) -> bool:
        """Say whether a call has children, or an earlier copy whose rank is at least its own."""
        if call.total_of in self._covered or not self._covered.isdisjoint(call.covered_by):
            return True
        for identity in _identities(call):
            if identity in self._ranks and call.rank <= self._ranks[identity]:
                return True
        return False

    def add(self, call: Call) -> None:
        for identity in _identities(call):
            if identity:
                self._ranks[identity] = call.rank
