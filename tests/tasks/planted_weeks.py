"""These helpers make eight days of several teams' calls, with one change planted on the last."""

import dataclasses
import datetime as dt
import json
import random
import statistics

# Dollars for a million tokens: uncached, read, written and output.
RATES = {
    "gpt-4o": (2.5, 1.25, 0, 10),
    "gpt-4.1": (2, 0.5, 0, 8),
    "gpt-4.1-mini": (0.4, 0.1, 0, 1.6),
    "claude-haiku-4-5": (1, 0.1, 1.25, 5),
    "claude-sonnet-4-5": (3, 0.3, 3.75, 15),
}
MONDAY = dt.date(2026, 3, 2)


@dataclasses.dataclass(frozen=True)
class Traffic:
    """These are one team's calls to one model on one day. The tokens are those of each call."""

    team: str
    model: str = "gpt-4.1"
    calls: int = 10
    prompt: int = 10_000
    cached: float = 0.8
    output: int = 100

    def but(self, **changes):
        return dataclasses.replace(self, **changes)

    @property
    def reads(self):
        return round(self.prompt * self.cached)

    @property
    def writes(self):
        """Claude writes all that it does not read, but for the last few tokens."""
        return max(self.prompt - self.reads - 10, 0) if "claude" in self.model else 0

    @property
    def cost(self):
        tokens = (self.prompt - self.reads - self.writes, self.reads, self.writes, self.output)
        rates = RATES[self.model]
        return self.calls * sum(n * rate for n, rate in zip(tokens, rates, strict=True)) / 1e6

    def usage(self):
        if "claude" in self.model:
            return {
                "input_tokens": self.prompt - self.reads - self.writes,
                "cache_read_input_tokens": self.reads,
                "cache_creation_input_tokens": self.writes,
                "output_tokens": self.output,
            }
        return {
            "prompt_tokens": self.prompt,
            "prompt_tokens_details": {"cached_tokens": self.reads},
            "completion_tokens": self.output,
        }


def cost_of(day):
    return sum(traffic.cost for traffic in day)


def write_days(path, days, first=MONDAY):
    lines = []
    for number, day in enumerate(days):
        time = f"{first + dt.timedelta(number)}T12:00:00Z"
        for traffic in day:
            row = {"time": time, "team": traffic.team, "model": traffic.model}
            lines += [json.dumps(row | {"usage": traffic.usage()})] * traffic.calls
    path.write_text("\n".join(lines) + "\n")
    return path


def _moved(traffic, model, share=1.0):
    calls = round(share * traffic.calls)
    return [traffic.but(calls=traffic.calls - calls), traffic.but(model=model, calls=calls)]


def _with_uncached_text(traffic):
    return [traffic.but(prompt=2 * traffic.prompt, cached=traffic.cached / 2)]


# Each has its cause, the team's usual model and output, and the change to a day's traffic.
PLANTS = {
    "reads stop": ("cache", "gpt-4.1", 100, lambda day: [day.but(cached=0.05)]),
    "reads become writes": ("cache", "claude-sonnet-4-5", 100, lambda day: [day.but(cached=0)]),
    "more calls": ("calls", "gpt-4.1", 100, lambda day: [day.but(calls=3 * day.calls)]),
    "no calls": ("calls", "gpt-4.1", 100, lambda day: []),
    "longer prompts": ("length", "gpt-4.1", 100, lambda day: [day.but(prompt=3 * day.prompt)]),
    "more uncached text": ("length", "gpt-4.1", 100, _with_uncached_text),
    "longer replies": ("length", "gpt-4.1", 1000, lambda day: [day.but(output=4 * day.output)]),
    "a dearer model": ("price", "gpt-4.1-mini", 100, lambda day: _moved(day, "gpt-4.1")),
    "a dearer maker": ("price", "claude-haiku-4-5", 100, lambda day: _moved(day, "gpt-4o")),
    "half move": ("price", "gpt-4.1-mini", 100, lambda day: _moved(day, "gpt-4.1", 0.5)),
}


def _noisy(rng, usual, date):
    """Calls vary by 12% from day to day, lengths by 5%, and a weekend has 40% of the calls."""
    volume = rng.lognormvariate(0, 0.12) * (0.4 if date.weekday() >= 5 else 1)
    return usual.but(
        calls=round(usual.calls * volume),
        prompt=round(usual.prompt * rng.lognormvariate(0, 0.05)),
        cached=usual.cached + rng.uniform(-0.02, 0.02),
        output=round(usual.output * rng.lognormvariate(0, 0.05)),
    )


def _costing(traffic, dollars):
    return traffic.but(calls=max(1, round(traffic.calls * dollars / traffic.cost)))


def planted_days(plant, seed, size=0.6):
    """Return the first date, the days, and the dollars that were planted in the team "victim".

    Those are about `size` times what each of two noisy teams costs. The last day is a weekday, on
    which a new team appears. The median day has the victim's change too.
    """
    _, model, output, change = PLANTS[plant]
    rng = random.Random(f"{plant} {seed}")
    first = MONDAY + dt.timedelta(rng.randrange(5))
    victim = Traffic("victim", model, calls=40, output=output)
    large_cost = abs(cost_of(change(victim)) - victim.cost) / size
    large = [
        _costing(Traffic("ads", "gpt-4o", prompt=4000, cached=0.3), large_cost),
        _costing(Traffic("search", "claude-sonnet-4-5", output=300), large_cost),
    ]
    dates = [first + dt.timedelta(number) for number in range(8)]
    days = [[_noisy(rng, usual, date) for usual in [*large, victim]] for date in dates]

    costs = [cost_of(day) for day in days[:7]]
    median_day = days[costs.index(statistics.median(costs))]
    odd = change(median_day[2])
    surplus = cost_of(odd) - median_day[2].cost
    median_day[:] = [_costing(team, team.cost - surplus / 2) for team in median_day[:2]] + odd

    unchanged = days[7].pop()
    days[7] += [*change(unchanged), _costing(Traffic("new"), 0.15 * large_cost)]
    return first, days, cost_of(change(unchanged)) - unchanged.cost
