"""The runner adds a run up, and hands the sums to `Job.summarise` in this form."""

import datetime as dt
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import pyarrow as pa

from tokmill.inputs.timestamps import Clock
from tokmill.runner.totals.groups import LazyGroups, MainTotal, groups_of_tally
from tokmill.runner.totals.summary import Group, StructT, Summary, TotalsT


@dataclass(frozen=True, kw_only=True)
class RunTotals:
    """A job makes its summary from these."""

    common: Summary  # the runner's figures, as yet without totals or groups
    sums: Mapping[str, Any]  # of each summed metric, over all rows
    group_labels: Sequence[str]  # the `--group-by` arguments
    group_tally: pa.Table  # a row for each group, in key order
    main_metric: str | None
    # The job's breakdowns by name. Each is a tally, keyed by `group_labels` and by its own keys.
    # One is absent if no batch gave it.
    breakdowns: Mapping[str, pa.Table]
    reduced_figures: Mapping[str, Any]  # the JSON that `ReducingJob.reduce` gave
    clock: Clock
    now: int  # as `Times` has them

    @property
    def today(self) -> dt.date:
        """This is the date in the run's zone. Working it out imports Arrow's functions."""
        return dt.date.fromisoformat(self.clock.period_of(self.now, "day"))

    def common_fields(self) -> dict[str, Any]:
        """Return the runner's keywords for a summary's constructor: all but `totals`, `groups`."""
        fields = msgspec.structs.asdict(self.common)
        del fields["totals"]
        del fields["groups"]
        return fields

    def whole(self, make_totals: Callable[..., TotalsT]) -> TotalsT:
        """Return the totals of all rows. `make_totals` gets the sums as keywords."""
        return make_totals(**self.sums)

    def groups(self, make_totals: Callable[..., TotalsT]) -> LazyGroups[Group[TotalsT]]:
        """Return the groups. `make_totals` gets the sums of each as keywords, when it is read."""
        main_total = None
        if self.main_metric:
            main_total = MainTotal(self.main_metric, self.sums[self.main_metric])
        return groups_of_tally(self.group_tally, main_total, make_totals)

    def reduced(self, figures_class: type[StructT]) -> StructT:
        """Return the figures of `ReducingJob.reduce`, which an earlier run may have stored."""
        return msgspec.convert(self.reduced_figures, figures_class)
