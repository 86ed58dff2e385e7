"""This module works out what the totals in Copilot CLI's events add to the earlier ones."""

from typing import NamedTuple

from tokmill.calls.json_values import Object, count_in, identifier_in, object_in, objects_in

CHARGE = "totalNanoAiu"  # what GitHub charged, in billionths of an AI credit
REQUESTS = "requests"
OUTPUT = "outputTokens"
COUNTS = ("inputTokens", OUTPUT, "cacheReadTokens", "cacheWriteTokens", "reasoningTokens")

Sums = dict[str, float]  # by the name of a count


class Replies(NamedTuple):
    number: int = 0
    tokens: int = 0  # Some versions do not log these.


class Totals(NamedTuple):
    """These are the totals of a shutdown or of a checkpoint."""

    by_model: dict[str | None, Sums]
    charge: float  # of the whole session

    def total(self, name: str) -> float:
        return sum(sums.get(name, 0) for sums in self.by_model.values())

    def since(self, earlier: "Totals", replies: Replies) -> "Totals":
        """Return what is new in these totals, given the replies that came after the earlier ones.

        Early versions start their counts anew when a session is resumed, and some do so after a
        compaction. The counts have run on if none has fallen, and their growth fits the replies.
        """
        charge = self.charge - earlier.charge if self.charge >= earlier.charge else self.charge
        anew = Totals(self.by_model, charge)
        growth = Totals({model: dict(sums) for model, sums in self.by_model.items()}, charge)
        for model, earlier_sums in earlier.by_model.items():
            for name, earlier_count in earlier_sums.items():
                if self.by_model.get(model, {}).get(name, 0) < earlier_count:
                    return anew
                if earlier_count > 0:
                    growth.by_model[model][name] -= earlier_count

        # Totals also have calls that leave no reply, so a growth may well be above the replies.
        name, expected = (OUTPUT, replies.tokens) if replies.tokens else (REQUESTS, replies.number)
        shortfall = expected - growth.total(name)
        has_run_on = shortfall <= 0 or shortfall < abs(expected - anew.total(name))
        return growth if has_run_on else anew

    def with_models_charged(self) -> "Totals":
        """Give the session's charge to its only model, if that has no charge of its own."""
        used = {model: sums for model, sums in self.by_model.items() if not _is_idle(sums)}
        if len(used) == 1:
            used = {model: {CHARGE: self.charge} | sums for model, sums in used.items()}
        return Totals(used, self.charge)

    def charge_beyond_the_models(self) -> float:
        """Return 0 if a model has no charge of its own, since it is then priced by its tokens."""
        if not all(CHARGE in sums for sums in self.by_model.values()):
            return 0
        return max(self.charge - sum(sums[CHARGE] for sums in self.by_model.values()), 0)


NO_TOTALS = Totals({}, 0)


def _is_idle(sums: Sums) -> bool:
    """Tell whether a model's counts are there, and say that it was not used."""
    return "inputTokens" in sums and not any(sums.values())


def totals_in(data: Object) -> Totals:
    """Read an event's totals. A count that is no number raises a ValueError."""
    by_model: dict[str | None, Sums] = {}
    for model, metrics in _metrics_in(data):
        sums = by_model.setdefault(model, {})
        usage = object_in(metrics, "usage")
        logged = {name: count_in(usage, name) for name in COUNTS if name in usage}
        logged[REQUESTS] = count_in(object_in(metrics, REQUESTS), "count")
        if CHARGE in metrics:
            logged[CHARGE] = count_in(metrics, CHARGE)
        for name, count in logged.items():
            sums[name] = sums.get(name, 0) + count
    return Totals(by_model, count_in(data, CHARGE))


def _metrics_in(data: Object) -> list[tuple[str | None, Object]]:
    """Return each model with its metrics. One that several providers served comes several times."""
    by_model = object_in(data, "modelMetrics")
    by_model = by_model or object_in(data, "accountingSnapshot", "modelMetrics")
    if by_model:
        return [(model, object_in(metrics)) for model, metrics in by_model.items()]
    return [
        (identifier_in(entry, "modelId"), object_in(entry, "metrics"))
        for entry in objects_in(data, "providerModelMetrics")
    ]
