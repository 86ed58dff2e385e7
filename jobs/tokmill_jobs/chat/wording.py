"""What the terminal and the report both say of a bill."""

from collections.abc import Iterator, Mapping
from typing import Any

from tokmill_jobs.spelling import counted, figure, label_of, largest, share

Summary = Mapping[str, Any]
Rows = list[list[str]]

CAVEATS = {
    "unpriced_rows": "with no known price, left out of the cost",
    "uncounted_rows": "with no public tokenizer or no request, left out of the counted tokens",
    "unchecked_rows": "not checked against a context window",
    "control_token_rows": "with a control token's text in a message, counted as that token",
    "estimated": "with an estimated count or cost",
    "estimated_cost_rows": "with an estimated cost",
    "prompt_only_rows": "with neither usage nor a reply, charged for the prompt alone",
    "free_rows": "that failed or came from a gateway's cache, which are free",
}
_REMEDIES = {
    "tokens logged for another model": "To count them again for that model, use --compare.",
    "reply without usage": "Log each response's usage. In OpenAI's streams, set include_usage.",
    "maker's price, at a host with no known prices": "Give that host's prices in a --models file.",
    "time that cannot be read": "If the dates are such as 01/02/2026, give --date-order.",
    "rate by time of day, and no time": "Name the column of times with --time-column.",
}
COMPARED_HEADERS = [
    "on this model",
    "cost",
    "change",
    "prompt tokens",
    "too long",
    "estimated calls",
]
DIFFERENCE_HEADERS = ["logged cost differs", "calls", "logged", "by the table"]


def dollars(amount: Any) -> str:
    """With at least three digits that are not zero, down to a millionth."""
    places = 2 if amount >= 1 or not amount else 4 if amount >= 0.01 else 6
    return f"${amount:,.{places}f}"


def calls_in(part: Summary) -> int:
    """Results that were stored before calls were counted have one in each row."""
    if "models" in part:
        return sum(model["rows"] for model in part["models"])
    rows = part["rows"] - sum(
        part.get(f"{kind}_rows", 0) for kind in ("null", "rejected", "duplicate")
    )
    return int(max(rows, part["totals"].get("calls", 0) + part["totals"].get("free_rows", 0)))


def cost_of(totals: Summary, calls: int) -> str:
    if calls and totals["unpriced_rows"] == calls:
        return "unknown"
    hedge = (
        "at least "
        if totals["unpriced_rows"]
        else "about " * bool(totals.get("estimated_cost_rows"))
    )
    return hedge + dollars(totals["cost_usd"])


def answer(summary: Summary) -> str:
    totals, calls = summary["totals"], calls_in(summary)
    cost = cost_of(totals, calls)
    said = counted(calls, "request") + (
        " of no known price" if cost == "unknown" else f" cost {cost}"
    )
    if over := totals["over_context"]:
        return f"{said}; {over:,} did not fit the context window."
    logged = "logged_" if totals["logged_prompt_tokens"] else ""
    if sent := totals[f"{logged}prompt_tokens"]:
        written = totals[f"{logged}completion_tokens"]
        said += f", for {sent:,} prompt and {written:,} completion tokens" + " logged" * bool(
            logged
        )
    return f"{said}."


def main_costs(summary: Summary) -> Iterator[str]:
    """Where a saving would count most."""
    whole = summary["totals"]["cost_usd"]
    if not whole:
        return
    dearest = max(summary["models"], key=lambda model: model["totals"]["cost_usd"])
    if len(summary["models"]) > 1:
        part = share(dearest["totals"]["cost_usd"] / whole)
        yield f"The largest part, {part}, goes to {label_of(dearest['model'])}."
    whole_bills = [one for one in summary.get("compared", ()) if not one["totals"]["unpriced_rows"]]
    if best := min(whole_bills, key=lambda one: one["totals"]["cost_usd"], default=None):
        cost = _compared_cost(best["totals"])
        yield f"On {label_of(best['model'])}, the same calls would cost {cost}."


def _compared_cost(totals: Summary) -> str:
    return cost_of({**totals, "estimated_cost_rows": totals["estimated"]}, totals["calls"])


def advice(summary: Summary) -> Iterator[str]:
    """What the reader has to do about the answer."""
    totals = summary["totals"]
    if unpriced := [model for model in summary["models"] if model["totals"]["unpriced_rows"]]:
        unpriced.sort(key=lambda model: -model["totals"]["unpriced_rows"])
        names = ", ".join(label_of(model["model"], 30) for model in unpriced[:2])
        more = f" and {len(unpriced) - 2:,} more" * (len(unpriced) > 2)
        yield f"The cost leaves out {counted(totals['unpriced_rows'], 'call')} to {names}{more}."
        yield "Give their prices in a --models file, or log their usage if it is missing."
    if unanswered := totals.get("prompt_only_rows"):
        calls = counted(unanswered, "call")
        yield f"Only the prompt is charged for {calls} with neither usage nor a reply."
    if (rough := totals.get("estimated_cost_rows")) and summary.get("cost_estimates"):
        reason = summary["cost_estimates"][0]["reason"]
        why = label_of(reason, 55)
        yield f"The cost of {counted(rough, 'call')} is an estimate, mostly for: {why}."
        if reason in _REMEDIES:
            yield _REMEDIES[reason]
    if totals["over_context"]:
        yield "With --out, drop_turns says how many old messages each long prompt must lose."
    if totals.get("whole_over_context", 0) > totals["over_context"]:
        whole = counted(totals["whole_over_context"], "conversation")
        yield f"With the reply, the window is too small for {whole}: see whole_over_context."
    if (
        summary["groups"]
        and not summary.get("days")
        and "_time" in str(summary["options"]["group_by"])
    ):
        yield "No call has a time. Name the column of times with --time-column."


def shares(amounts: Mapping[str, Any]) -> list[tuple[str, Any, str]]:
    """The names, amounts and shares of those above zero, from the largest down."""
    whole, ranked = sum(amounts.values()), sorted(amounts, key=amounts.__getitem__, reverse=True)
    return [
        (n.replace("_", " "), amounts[n], share(amounts[n] / whole))
        for n in ranked
        if amounts[n] > 0
    ]


def compared_rows(summary: Summary) -> Rows:
    now, rows = summary["totals"], []
    for other in summary.get("compared", ()):
        totals = other["totals"]
        is_comparable = now["cost_usd"] and not (now["unpriced_rows"] or totals["unpriced_rows"])
        change = f"{totals['cost_usd'] / now['cost_usd'] - 1:+.0%}" if is_comparable else "-"
        cost = _compared_cost(totals)
        counts = (totals[name] for name in ("prompt_tokens", "over_context", "estimated"))
        rows.append([label_of(other["model"], 30), cost, change, *map(figure, counts)])
    return rows


def difference_rows(summary: Summary, most: int) -> Rows:
    def size(one: Summary) -> Any:
        return abs(one["logged_cost_usd"] - one["table_cost_usd"])

    listed = sorted(summary.get("cost_differences", ()), key=size, reverse=True)[:most]
    return [
        [
            label_of(one["model"]),
            figure(one["rows"]),
            dollars(one["logged_cost_usd"]),
            dollars(one["table_cost_usd"]),
        ]
        for one in listed
    ]


def agreement_table(summary: Summary) -> tuple[list[str], Rows, str]:
    """Our prompt tokens against the logged ones: headers, rows and any notice."""
    with_both = [model for model in summary["models"] if model["against_logged"]["logged_tokens"]]
    models, notice = largest(with_both, lambda model: model["rows"], "model", 20)
    rows = []
    for model in models:
        found = model["against_logged"]
        logged, difference = found["logged_tokens"], found["difference"]
        exact, off = share(found["exact_rows"] / found["rows"]), f"{difference / logged:+.2%}"
        tokens = map(figure, (logged + difference, logged))
        rows.append([label_of(model["model"]), figure(found["rows"]), exact, *tokens, off])
    return ["model", "rows with both", "exact", "counted", "logged", "off by"], rows, notice
