"""This is what `drafts` reports."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec import UNSET

from tokmill.runner.totals.summary import FlatRow, Group, Summary, Totals, name_beside_key
from tokmill.serving.figures import BestSetting, Recommendation, SettingFigures
from tokmill.tasks.drafts import format_1
from tokmill.tasks.tokenizer_description import TokenizerDescription


class DraftsTotals(Totals, kw_only=True):
    """The summary and its groups have these as fields of their own, and have no `totals`."""

    requests: int
    reply_tokens: int
    served_requests: int  # that were replayed from the log's own ids


class DraftsGroup(Group[Any], kw_only=True):
    """A group has the fields of `DraftsTotals` and of `Advice`, for its own rows."""

    totals: Any = UNSET
    requests: int
    reply_tokens: int
    served_requests: int
    drafters: list[SettingFigures]
    best: list[BestSetting]
    recommended: list[Recommendation]
    pays: bool | None


class CostModel(msgspec.Struct, kw_only=True):
    """This says how steps were turned into a speed-up."""

    estimated_speedup: str  # the formula
    verify_cost: float | None  # None if there is a curve
    step_cost: dict[str, float] | None  # the curve: the time of a step, by its size
    draft_cost: float | None
    assumed: bool  # whether neither of the first two costs was given
    least_paying_speedup: float


class DraftsSummary(Summary, kw_only=True):
    """The summary has the fields of `DraftsTotals` and of `Advice` for all rows, and more."""

    groups: Sequence[DraftsGroup]
    requests: int
    reply_tokens: int
    served_requests: int
    drafters: list[SettingFigures]
    best: list[BestSetting]
    recommended: list[Recommendation]
    pays: bool | None
    engine: str | None  # the title of `--engine`
    cost_model: CostModel
    notes: list[str]
    caveats: list[str]
    searched: bool  # False if `--drafter` gave the settings
    tokenizer: TokenizerDescription
    framing: str | None  # how messages were laid out as ids; None for `--prompt-column`

    def main_table(self) -> Iterator[FlatRow]:
        """Yield a row for each group and setting, or for each setting if there are no groups."""
        if not self.groups:
            yield from map(_single_values, self.drafters)
        for group in self.groups:
            for figures in group.drafters:
                row = {
                    name_beside_key(name, group.key): value
                    for name, value in _single_values(figures).items()
                }
                yield row | group.key

    @classmethod
    def upgrade_format_1(cls, stored: dict[str, Any]) -> None:
        super().upgrade_format_1(stored)
        format_1.upgrade_summary(stored)


def _single_values(figures: SettingFigures) -> FlatRow:
    fields = msgspec.structs.asdict(figures)
    return {name: value for name, value in fields.items() if not isinstance(value, list | dict)}
