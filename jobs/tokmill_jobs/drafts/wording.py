"""This module puts the advice into words, for the terminal and the report alike."""

from collections.abc import Iterator

from tokmill.serving.figures import (
    AdvisedSetting,
    BestSetting,
    Recommendation,
    RunnerUp,
    SettingFigures,
)
from tokmill.tasks.drafts.summary import DraftsSummary
from tokmill_jobs.drafts import choices
from tokmill_jobs.spelling import counted, times

NONE_WOULD_PAY = "none would pay"  # stands in place of a group's best setting


def name_of(spec: str) -> str:
    """Return a spec without its keys, such as `llamacpp-simple+llamacpp-mod`."""
    return "+".join(member.partition(":")[0] for member in spec.split("+"))


def keys_of(spec: str) -> str:
    """Return a spec's keys without its names, such as `n=3, m=4 + n=2`."""
    keys_by_member = [member.partition(":")[2] for member in spec.split("+")]
    return " + ".join(keys_by_member).replace(",", ", ")


def break_even(cost: float | None) -> str:
    return "-" if cost is None else f"{cost:.3f}"


def marked_speedup(figures: SettingFigures) -> str:
    """Spell a speed-up, with a question mark if it rests on costs that were not measured."""
    speedup = times(figures.estimated_speedup)
    return f"{speedup}?" if figures.extrapolated else speedup


def answer(summary: DraftsSummary) -> str:
    if not summary.reply_tokens:
        return "There is no reply to replay: no row has both a prompt and its reply."
    choice = choices.foremost(summary)
    if choice is None:
        requests = counted(summary.requests, "request")
        engine = summary.engine or "an engine"
        return f"{requests} replayed, but with no drafter that {engine} runs."
    if not choice.pays:
        return f"Speculation would not pay: {gain(summary, choice)}."
    return f"Best on {choice.engine}: {gain(summary, choice)}."


def gain(summary: DraftsSummary, choice: AdvisedSetting) -> str:
    """Say what a setting gains. The speed-up comes first only if the cost was given."""
    tokens_per_step = f"{times(choice.tokens_per_step)} tokens per step"
    speedup = f"{times(choice.estimated_speedup)}x"
    if summary.cost_model.assumed:
        cost = break_even(choice.break_even_verify_cost)
        return f"{tokens_per_step}, break-even verify cost {cost}; {speedup} is an assumption"
    return f"{speedup} at the given cost, from {tokens_per_step}"


def doubts(choice: AdvisedSetting) -> Iterator[str]:
    """Yield the reasons to doubt the advice, as clauses with no capital and no full stop."""
    if isinstance(choice, BestSetting) and choice.old:
        yield "only earlier versions of the engine run this"
    if not isinstance(choice, Recommendation):
        return
    if choice.extrapolated:
        yield "some of its steps are larger than any in --step-cost: measure larger ones"
    if choice.at_edge:
        edges = " and ".join(f"the {side} {key}" for key, side in choice.at_edge.items())
        yield f"at the edge, with {edges} that was tried: try values beyond it with --drafter"
    if choice.runner_up:
        yield from _doubt_about_lead(choice, choice.runner_up)


def _doubt_about_lead(choice: Recommendation, runner_up: RunnerUp) -> Iterator[str]:
    rival = f"the runner-up, {_difference(runner_up.drafter, choice.drafter)}"
    if runner_up.within_noise is None:
        yield f"there are too few requests to rule out {rival}"
    elif runner_up.within_noise:
        yield f"{rival}, is within noise"


def _difference(spec: str, other_spec: str) -> str:
    """Tell a setting from another: by its keys if they have the same drafter, or else by name."""
    name, _, keys = spec.partition(":")
    other_name, _, other_keys = other_spec.partition(":")
    has_chain = "+" in spec or "+" in other_spec
    if has_chain or name != other_name:
        return name_of(spec)
    other_pairs = other_keys.split(",")
    return ",".join(pair for pair in keys.split(",") if pair not in other_pairs)


def cost_note(summary: DraftsSummary) -> str:
    """Say which cost of a step the speed-ups rest on."""
    model = summary.cost_model
    if model.step_cost:
        note = "Each step is charged by its size, on the curve of --step-cost."
        if any(figures.extrapolated and figures.rank for figures in summary.drafters):
            note += " A ? marks a setting whose steps go past the end of that curve."
        return note
    cost = f"a drafted token adds {model.verify_cost:g} of a step"
    if model.assumed:
        return (
            f"The speed-up assumes that {cost}. Measure your server's step times and give "
            "--step-cost: the true speed-up can be under 1."
        )
    return f"The speed-up is for the given --verify-cost: {cost}."
