"""The advice in words, for the terminal and the report alike. A summary of format 1 lacks much."""

from collections.abc import Iterator
from typing import Any

from tokmill_jobs.spelling import counted

Figures = dict[str, Any]

MEASURE = "Measure your server's step times and give --step-cost: the true speed-up can be under 1."


def choices(part: Figures) -> list[Figures]:
    """One for each engine; or else the best of the old drafters."""
    return list(part.get("recommended") or part["best"][:1])


def is_assumed(summary: Figures) -> bool:
    return bool(summary["cost_model"].get("assumed", True))


def entry_of(part: Figures, choice: Figures) -> Figures:
    entries: list[Figures] = part["drafters"]
    return next(entry for entry in entries if entry["drafter"] == choice["drafter"])


def name_of(spec: str) -> str:
    return "+".join(link.partition(":")[0] for link in spec.split("+"))


def keys_of(spec: str) -> str:
    return " + ".join(link.partition(":")[2].replace(",", ", ") for link in spec.split("+"))


def break_even(entry: Figures) -> str:
    saved = entry["tokens"] - entry["steps"]
    return f"{saved / entry['drafted']:.3f}" if entry["drafted"] else "-"


def gain(summary: Figures, choice: Figures) -> str:
    entry = entry_of(summary, choice)
    steps, speedup = f"{entry['tokens_per_step']:.2f} tokens per step", entry["estimated_speedup"]
    if is_assumed(summary):
        return (
            f"{steps}, break-even verify cost {break_even(entry)}; {speedup:.2f}x is an assumption"
        )
    return f"{speedup:.2f}x at the given cost, from {steps}"


def answer(summary: Figures) -> str:
    if not summary["reply_tokens"]:
        return "There is no reply to replay: no row has both a prompt and its reply."
    if not (listed := choices(summary)):
        engine = summary.get("engine") or "an engine"
        requests = counted(summary["requests"], "request")
        return f"{requests} replayed, but with no drafter that {engine} runs."
    verdict = f"Best on {listed[0]['engine']}" if listed[0]["pays"] else "Speculation would not pay"
    return f"{verdict}: {gain(summary, listed[0])}."


def doubts(choice: Figures) -> Iterator[str]:
    if choice.get("old"):
        yield "old: the engine's newest version does not run this"
    if choice.get("extrapolated"):
        yield "its steps go past the end of --step-cost: measure larger ones"
    if edges := choice.get("at_edge"):
        listed = " and ".join(f"the {side} {key}" for key, side in edges.items())
        yield f"at the edge, with {listed} that was tried: try further with --drafter"
    if (second := choice.get("runner_up")) and second["within_noise"] is not False:
        rival = f"the runner-up, {_difference(second['drafter'], choice['drafter'])}"
        is_close = second["within_noise"]
        yield f"{rival}, is within noise" if is_close else f"too few requests to rule out {rival}"


def _difference(spec: str, other: str) -> str:
    (name, _, keys), (other_name, _, other_keys) = spec.partition(":"), other.partition(":")
    if name != other_name or "+" in spec + other:
        return name_of(spec)
    return ",".join(pair for pair in keys.split(",") if pair not in other_keys.split(","))


def cost_note(summary: Figures) -> str:
    model = summary["cost_model"]
    if model.get("step_cost"):
        note = "Each step is charged by its size, on the curve of --step-cost."
        is_past = any(entry["extrapolated"] and entry["rank"] for entry in summary["drafters"])
        return note + " A ? marks steps past its end." * is_past
    verb = "assumes" if is_assumed(summary) else "takes it"
    note = f"The speed-up {verb} that a drafted token adds {model['verify_cost']:g} of a step."
    return f"{note} {MEASURE}" if is_assumed(summary) else note
