"""A made-up shape of log, whose rows spell out a call's keys, and a naive twin of their bill."""

import collections
from decimal import Decimal

from tokmill.calls.call import Call
from tokmill.calls.figures.accounts import Accounts
from tokmill.calls.shape import Shape, all_apis

SONNET = "claude-sonnet-4-5"
HAIKU = "claude-haiku-4-5"
PROMPT_KINDS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
KINDS = (*PROMPT_KINDS, "output_tokens")
_DOLLARS_FOR_A_MILLION = {SONNET: ("3", "3.75", "0.3", "15"), HAIKU: ("1", "1.25", "0.1", "5")}


class PlainCalls(Shape):
    name = "plain-calls"
    identifying_columns = (("plain",),)
    accounts = Accounts(charged=("plain.usage.*", "plain.tool_cost"))

    def calls(self, row):
        fields = dict(row["plain"])
        for name in ("covers", "covered_by"):
            fields[name] = tuple(fields.get(name, ()))
        fields["api"] = next((api for api in all_apis() if api.name == fields.get("api")), None)
        return [Call(**fields)] if "model" in fields else []


def call(fresh=0, written=0, read=0, output=0, model=SONNET, **fields):
    usage = dict(zip(KINDS, (fresh, written, read, output), strict=True))
    return {"plain": {"model": model, "usage": usage, **fields}}


def part(key, *tokens, **fields):
    return call(*tokens, covers=[key], **fields)


def total(key, *tokens, **fields):
    return call(*tokens, total_of=key, is_sum=True, **fields)


def no_call():
    return {"plain": {"note": "nothing happened"}}


def naive_cost(rows):
    """Bill rows that are in input order, one at a time."""
    calls = [row["plain"] for row in rows if "model" in row["plain"]]
    winners = {}
    for one in calls:
        rival = winners.get(one.get("identity"), one)
        if one.get("identity") and one.get("rank", 0) >= rival.get("rank", 0):
            winners[one["identity"]] = one

    def winner_of(one):
        return winners.get(one.get("identity"), one)

    joined = collections.defaultdict(set)
    for one in calls:
        keys = {one.get("total_of"), winner_of(one).get("total_of")}
        if None not in keys:
            keys = keys.union(*(joined[key] for key in keys))
            joined.update(dict.fromkeys(keys, keys))

    counting = [one for one in calls if winner_of(one) is one]
    left = {id(one): dict(one["usage"]) for one in counting}
    for keys in set(map(frozenset, joined.values())):
        totals = [one for one in counting if one.get("total_of") in keys]
        parts = {
            id(winner_of(one)): winner_of(one) for one in calls if keys & {*one.get("covers", ())}
        }
        if parts:
            _subtract(parts.values(), totals, left)
    return sum(_cost(one["model"], left[id(one)]) for one in counting)


def _subtract(parts, totals, left):
    nested = [one for one in totals if one.get("may_nest")]
    for smaller in sorted(nested, key=lambda one: -sum(one["usage"].values()))[1:]:
        left[id(smaller)] = dict.fromkeys(KINDS, 0)
        totals = [one for one in totals if one is not smaller]
    models = {one["model"] for one in totals}
    for model in models:
        own_totals = [left[id(one)] for one in totals if one["model"] == model]
        _take([one for one in parts if one["model"] == model], own_totals)
    _take([one for one in parts if one["model"] not in models], [left[id(one)] for one in totals])


def _take(parts, totals):
    def pay(owed, kind):
        for tokens in totals:
            paid = min(owed, tokens[kind])
            tokens[kind] -= paid
            owed -= paid
        return owed

    surplus = {kind: pay(sum(one["usage"][kind] for one in parts), kind) for kind in KINDS}
    owed = sum(surplus[kind] for kind in PROMPT_KINDS)
    for kind in PROMPT_KINDS:
        owed = pay(owed, kind)


def _cost(model, tokens):
    rates = zip(KINDS, _DOLLARS_FOR_A_MILLION[model], strict=True)
    return sum(tokens[kind] * Decimal(rate) for kind, rate in rates) / 10**6


def random_row(rng):
    """Return a call, a part, a total or no call. Keys are few, so that rows often share them."""
    kind = rng.choice(["none", "call", "part", "part", "part", "total"])
    if kind == "none":
        return no_call()
    most = 3000 if kind == "total" else 700
    tokens = [rng.randint(1, most), *(rng.choice([0, rng.randint(1, most)]) for _ in range(3))]
    fields = {"model": rng.choice([SONNET, SONNET, HAIKU]), "rank": rng.randint(0, 1)}
    fields["time"] = f"2026-03-0{rng.randint(1, 3)}T12:00:00Z"
    if rng.random() < 0.5:
        fields["identity"] = (
            f"sum {rng.randint(0, 3)}" if kind == "total" else f"{rng.randint(0, 9)}"
        )
    key = rng.choice("abcde")
    if kind == "total":
        return total(key, *tokens, may_nest=rng.random() < 0.3, **fields)
    return part(key, *tokens, **fields) if kind == "part" else call(*tokens, **fields)
