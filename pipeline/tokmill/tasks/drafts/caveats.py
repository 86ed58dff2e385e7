"""This module words what a reader should know before acting on the advice."""

from collections.abc import Iterator, Mapping, Sequence

from tokmill.serving.advice import engines_for
from tokmill.serving.drafters.shared.chain import LLAMA_CPP_ORDER
from tokmill.serving.drafters.shared.drafter import Setting
from tokmill.serving.figures import Advice
from tokmill.tasks.drafts import DraftsOptions


def notes_on_memory(settings: Sequence[Setting]) -> list[str]:
    """Say how the drafters that remember were replayed, if there are any."""
    names = []
    for setting in settings:
        names += [member.name for member in setting.members if member.remembers]
    if not names:
        return []
    listed = ", ".join(dict.fromkeys(names))
    note = (
        f"Drafters that remember earlier requests ({listed}) took each input file as one server's "
        "traffic: in order, as one shard, from an empty memory of bounded size."
    )
    return [note]


def caveats_on_advice(
    advice: Advice, settings: Sequence[Setting], options: DraftsOptions
) -> list[str]:
    """Return each caveat once."""
    by_spec = {setting.spec: setting for setting in settings}
    caveats = list(_on_recommended_settings(advice, by_spec, options))
    if options.sample and any(setting.remembers for setting in settings):
        caveats.append(
            "Drafters that remember earlier requests saw only the sample, and may do better."
        )
    caveats += _on_settings_passed_over(advice, by_spec)
    if any(setting.is_chain and not engines_for(setting, None) for setting in settings):
        order = ", ".join(name.removeprefix("llamacpp-") for name in LLAMA_CPP_ORDER)
        caveats.append(
            "Some chains are not ranked. Only llama.cpp runs chains, and only in the order "
            f"{order}."
        )
    return list(dict.fromkeys(caveats))


def _on_recommended_settings(
    advice: Advice, by_spec: Mapping[str, Setting], options: DraftsOptions
) -> Iterator[str]:
    for recommendation in advice.recommended:
        setting = by_spec[recommendation.drafter]
        for member in setting.members:
            if recommendation.pays and member.drafter.caveat:
                yield member.drafter.caveat
        if setting.needs_draft_ids and options.draft_cost is None:
            yield "The draft model's own time is left out. Give it with --draft-cost."


def _on_settings_passed_over(advice: Advice, by_spec: Mapping[str, Setting]) -> Iterator[str]:
    """Explain why a setting that ranks above the advice was not advised, if its replay is why."""
    advised_speedup = max((choice.estimated_speedup for choice in advice.recommended), default=0)
    for figures in advice.drafters:
        if figures.rank and figures.speedup > advised_speedup:
            for member in by_spec[figures.drafter].members:
                if member.replay_is_optimistic:
                    yield member.drafter.caveat
