"""This is what `chat` reports. In the structs that are its own, `rows` counts calls."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

from msgspec import UNSET, Struct, UnsetType

from tokmill.runner.totals.summary import Distribution, FlatRow, Group, Summary, Totals
from tokmill.tasks.tokenizer_description import TokenizerDescription
from tokmill.traffic.reasons import UNREAD_FIGURE, UNREAD_KEY

USUAL_DAYS = 7  # A trend compares its day with so many before it.


class ChatTotals(Totals, kw_only=True):
    """A total is 0 for results that were stored before it existed."""

    calls: int = 0  # that are charged, and so not free
    # These three are our own counts.
    prompt_tokens: int = 0
    completion_tokens: int = 0
    total_tokens: int = 0
    # These five are from the logged usage.
    logged_prompt_tokens: int = 0
    logged_completion_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0

    cost_usd: Decimal = Decimal(0)
    logged_cost_usd: Decimal = Decimal(0)  # what the log itself says that its calls cost
    unread_cost_usd: Decimal = Decimal(0)  # the most that unread figures may add to `cost_usd`

    # The rest count calls.
    over_context: int = 0  # whose prompt does not fit
    whole_over_context: int = 0  # whose prompt and reply together do not fit
    estimated: int = 0  # whose count or cost is an estimate
    estimated_cost_rows: int = 0
    at_least_rows: int = 0  # of those, whose true cost cannot be lower
    at_most_rows: int = 0  # and whose true cost cannot be higher
    free_rows: int = 0
    unpriced_rows: int = 0
    uncounted_rows: int = 0
    unchecked_rows: int = 0  # whose length or limit is not known
    control_token_rows: int = 0  # that have a control token's text in a message
    prompt_only_rows: int = 0  # that have neither usage nor a reply


ChatGroup = Group[ChatTotals]


def calls_in_group(group: ChatGroup) -> int:
    """Return how many calls a group has, with the free ones."""
    # Results that were stored before `calls` existed have one call in each row.
    return max(group.ok_rows, group.totals.calls + group.totals.free_rows)


class ShapeCalls(Struct, kw_only=True):
    shape: str
    rows: int
    calls: int  # that are charged


class CountAgreement(Struct, kw_only=True):
    """This compares our counts of prompts with the logged ones, over the calls that have both."""

    rows: int
    exact_rows: int
    logged_tokens: int
    difference: int  # our tokens less the logged ones
    absolute_difference: int  # the same without its sign, call by call


class ModelBill(Struct, kw_only=True):
    model: str | None  # None for the calls that name none
    rows: int
    totals: ChatTotals
    against_logged: CountAgreement


class DayCost(Struct, kw_only=True):
    """This is what one model cost on one day."""

    day: str | None  # None for the calls that have no time
    model: str | None
    rows: int
    cost_usd: Decimal
    unpriced_rows: int
    # These are None if some of the calls were stored before they existed.
    estimated_cost_rows: int | None = None
    paid_prompt_tokens: int | None = None  # of the calls that have a price and are not free
    cached_tokens: int | None = None  # of those


class Cause(Struct, kw_only=True):
    """This is one part of the difference between a day's cost and the usual one."""

    key: dict[str, Any]  # whose calls changed; empty for all those that are too small to list
    # This is "calls", "length", "cache" or "price". It is None if the calls were stored before
    # the sums that tell these apart.
    cause: str | None
    usd: Decimal


class Trend(Struct, kw_only=True):
    """This says what the last whole day cost, why that was unusual, and how its month will end."""

    day: str | None = None  # None if the log began today
    cost_usd: Decimal | None = None
    usual_usd: Decimal | None = None  # the median of the days before; None if the log has none
    causes: list[Cause] = []  # add up to `cost_usd - usual_usd`
    # These two are None if --since cuts off the start of the month.
    month_usd: Decimal | None = None
    forecast_usd: Decimal | None = None


class ReasonCalls(Struct, kw_only=True):
    """This counts the calls that are estimates for one reason."""

    reason: str
    rows: int


class CostDifference(Struct, kw_only=True):
    """This adds up the calls to one model whose logged cost is not the price table's."""

    model: str | None
    rows: int
    logged_cost_usd: Decimal
    table_cost_usd: Decimal


class ComparedTotals(Struct, kw_only=True):
    """Each total means what it does in `ChatTotals`."""

    calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cost_usd: Decimal = Decimal(0)
    estimated: int = 0
    unpriced_rows: int = 0
    over_context: int = 0


class ComparedBill(Struct, kw_only=True):
    """This is what the same calls would come to on a model of --compare."""

    model: str
    totals: ComparedTotals


class PricesUsed(Struct, kw_only=True):
    source: str  # the package and version that the price table came from
    date: str  # the day whose prices hold for a call that has no time
    outdated: list[str]  # the models whose price --reprice would change


class ChatSummary(Summary, kw_only=True):
    totals: ChatTotals
    groups: Sequence[ChatGroup]
    shapes: list[ShapeCalls]  # the commonest first
    cost_by_kind: dict[str, Decimal]  # adds up to `totals.cost_usd`
    models: list[ModelBill]
    days: list[DayCost]  # empty if no call has a time, unless --time-column is given
    trend: Trend | None = None  # None if no call has a time
    estimates: list[ReasonCalls]  # the commonest first
    cost_estimates: list[ReasonCalls]  # the same, where the reason bears on the cost
    cost_differences: list[CostDifference]
    breakdown: dict[str, int]  # tokens by part of the prompt; empty without --breakdown
    compared: list[ComparedBill]
    prices: PricesUsed
    tokenizer: TokenizerDescription | UnsetType = UNSET  # with --tokenizer

    @property
    def all_calls(self) -> int:
        """This is the number of calls, with the free ones."""
        return sum(bill.rows for bill in self.models)

    @property
    def unread_paths(self) -> list[str]:
        """These are the paths of the figures that nothing accounts for, the commonest first."""
        return [
            estimate.reason.removeprefix(start)
            for estimate in self.estimates
            for start in (UNREAD_KEY, UNREAD_FIGURE)
            if estimate.reason.startswith(start)
        ]

    @property
    def prompt_lengths(self) -> Distribution:
        return self.distribution("prompt_tokens")

    @property
    def whole_lengths(self) -> Distribution:
        """These are the lengths of prompts with their replies."""
        return self.distribution("total_tokens")

    def main_table(self) -> Iterable[FlatRow]:
        """Return the groups, or without `--group-by` the totals of each model."""
        if self.common_options.group_by:
            return self.group_rows()
        return (
            {"model": bill.model, "rows": bill.rows, **bill.totals.by_name()}
            for bill in self.models
        )

    @classmethod
    def upgrade_format_1(cls, stored: dict[str, Any]) -> None:
        super().upgrade_format_1(stored)
        stored["shapes"] = []
        stored["cost_by_kind"] = {}
        stored["cost_estimates"] = []
        stored["cost_differences"] = []
        stored["breakdown"] = {}
        stored["compared"] = []
        stored.setdefault("days", [])
