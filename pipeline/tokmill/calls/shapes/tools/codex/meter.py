"""This module decides what each line of a session adds to its spend.

Every response is followed by a `token_count` event, with its usage and the thread's running totals.
The event is repeated when a rate limit changes. Newer versions write a *record* before it, with the
same usage. A compaction may have only a record, and is then not in those totals.
"""

import enum
from typing import NamedTuple

from tokmill.calls.json_values import Object, object_in
from tokmill.calls.shapes.tools.codex.counts import NOTHING, Counts


class Source(enum.Enum):
    RECORD = enum.auto()
    EVENT = enum.auto()
    TOTALS = enum.auto()  # They have grown by more than any line shows.


class Spend(NamedTuple):
    source: Source
    usage: Object
    reached: Counts  # the running totals after it


class Meter(NamedTuple):
    """A meter holds the lines read so far against the running totals."""

    totals: Counts | None = None  # those of the latest event
    recorded: Counts = NOTHING  # the sum of the records since then
    last_recorded: Counts | None = None  # the usage of the last of those
    unrecorded: Counts | None = None  # the usage of this turn's latest event, if it had no record
    totals_of_records: Counts | None = None  # records have running totals of their own

    def is_unused(self) -> bool:
        return self.totals is None and self.last_recorded is None

    def _reached(self) -> Counts:
        return (self.totals or NOTHING).plus(self.recorded)

    def after_record(self, record: Object) -> tuple["Meter", list[Spend]]:
        usage = object_in(record, "usage")
        counts = Counts.of(usage)
        if counts == self.unrecorded:  # Its event has come first.
            return self._replace(unrecorded=None), []

        stated = Counts.of(object_in(record, "thread_token_usage"))
        lacking = NOTHING
        if self.totals_of_records:
            lacking = stated.beyond(self.totals_of_records).beyond(counts)
        before = self._reached().plus(lacking)
        spends = [Spend(Source.RECORD, usage, before.plus(counts))]
        if lacking.has_tokens():
            spends.append(Spend(Source.TOTALS, lacking.usage(), before))

        meter = Meter(
            totals=self.totals,
            recorded=self.recorded.plus(lacking).plus(counts),
            last_recorded=counts,
            totals_of_records=stated if stated.has_tokens() else None,
        )
        return meter, spends

    def after_compaction(self) -> "Meter":
        """Forget the compaction's record if no event has followed it, since none will."""
        recorded = self.recorded.beyond(self.last_recorded or NOTHING)
        return self._replace(recorded=recorded, last_recorded=None)

    def after_event(self, info: Object, *, inherits_totals: bool) -> tuple["Meter", list[Spend]]:
        usage = object_in(info, "last_token_usage")
        last = Counts.of(usage)
        stated = object_in(info, "total_token_usage")
        is_recorded = last == self.last_recorded
        if stated:
            totals = Counts.of(stated)
        else:
            totals = self._reached().plus(NOTHING if is_recorded else last)
        if totals == self.totals:
            return self, []

        # When the context overflows, the totals start anew.
        has_restarted = totals.is_below(self.totals or NOTHING)
        unexplained = totals.beyond(self.recorded if has_restarted else self._reached())
        spends = []
        if not usage and unexplained.has_tokens():
            spends.append(Spend(Source.EVENT, unexplained.usage(), totals))
        # After a compaction, the usage is only a guess at the size of the context.
        elif any(last) and not is_recorded:
            spends.append(Spend(Source.EVENT, usage, totals))
            unexplained = unexplained.beyond(last)

        is_inherited = inherits_totals and self.totals is None
        if usage and unexplained.has_tokens() and not (is_inherited or has_restarted):
            spends.append(Spend(Source.TOTALS, unexplained.usage(), totals.beyond(last)))
        if not spends:
            return Meter(totals, totals_of_records=self.totals_of_records), []
        return Meter(totals, unrecorded=None if is_recorded else last), spends
