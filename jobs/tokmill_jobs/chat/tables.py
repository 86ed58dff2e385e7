"""The terminal and the report both show these tables of a bill."""

from decimal import Decimal

from tokmill.tasks.chat.summary import (
    ChatSummary,
    ChatTotals,
    ComparedTotals,
    CostDifference,
    ModelBill,
)
from tokmill_jobs.chat import wording
from tokmill_jobs.spelling import dollars, figure, label_of, largest, share

Row = list[str]

COMPARED_HEADERS = (
    "on this model",
    "cost",
    "change",
    "prompt tokens",
    "too long",
    "estimated calls",
)
DIFFERENCE_HEADERS = ("logged cost differs", "calls", "logged", "by the table")
AGREEMENT_HEADERS = ("model", "calls with both counts", "exact", "counted", "logged", "off by")

_MODELS_IN_AGREEMENT = 20


def compared_rows(summary: ChatSummary) -> list[Row]:
    """Return a row for each model of --compare."""
    return [
        [
            label_of(bill.model, wording.SHORT_MODEL_LABEL),
            wording.compared_cost(bill.totals),
            _change(summary.totals, bill.totals),
            figure(bill.totals.prompt_tokens),
            figure(bill.totals.over_context),
            figure(bill.totals.estimated),
        ]
        for bill in summary.compared
    ]


def _change(present: ChatTotals, compared: ComparedTotals) -> str:
    if not present.cost_usd or present.unpriced_rows or compared.unpriced_rows:
        return "-"
    return f"{compared.cost_usd / present.cost_usd - 1:+.0%}"


def difference_rows(summary: ChatSummary, most: int) -> list[Row]:
    """Return a row for each of the models whose logged cost is furthest from the table's."""
    ranked = sorted(summary.cost_differences, key=_gap, reverse=True)
    return [
        [
            label_of(difference.model),
            figure(difference.rows),
            dollars(difference.logged_cost_usd),
            dollars(difference.table_cost_usd),
        ]
        for difference in ranked[:most]
    ]


def _gap(difference: CostDifference) -> Decimal:
    return abs(difference.logged_cost_usd - difference.table_cost_usd)


def agreement_rows(summary: ChatSummary) -> tuple[list[Row], str]:
    """Compare our counts of prompts with the logged ones, by model.

    Return the rows, and a sentence to show with them if some models are left out.
    """
    with_both = [bill for bill in summary.models if bill.against_logged.logged_tokens]
    listed, notice = largest(with_both, lambda bill: bill.rows, "model", _MODELS_IN_AGREEMENT)
    return [_agreement_row(bill) for bill in listed], notice


def _agreement_row(bill: ModelBill) -> Row:
    agreement = bill.against_logged
    return [
        label_of(bill.model),
        figure(agreement.rows),
        share(agreement.exact_rows / agreement.rows),
        figure(agreement.logged_tokens + agreement.difference),
        figure(agreement.logged_tokens),
        f"{agreement.difference / agreement.logged_tokens:+.2%}",
    ]
