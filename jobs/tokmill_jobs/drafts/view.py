"""This is what the terminal shows of a replay of drafts."""

import re
from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.text import Text

from tokmill.serving.drafters.shared.drafter import Setting
from tokmill.serving.figures import AdvisedSetting, SettingFigures
from tokmill.tasks.drafts.summary import DraftsGroup, DraftsSummary
from tokmill_jobs import terminal
from tokmill_jobs.drafts import choices, wording
from tokmill_jobs.spelling import counted, figure, key_labels, label_of, largest, share, times

_SETTINGS_ON_FIRST_SCREEN = 8
_GROUPS_ON_FIRST_SCREEN = 4
_GROUPS_IN_DETAILS = 40
_LONGEST_LISTED_LENGTH = 12  # Longer accepted lengths share its row.

# These are in characters.
_FLAGS_WIDTH = 94
_SHORT_SPEC_WIDTH = 52
_FULL_SPEC_WIDTH = 1000

# A line of flags can be broken between two flags, or after a comma in quotes, and still be pasted.
_SAFE_BREAK = re.compile(r" (?=--)|(?<=,) ")


def blocks(summary: DraftsSummary) -> Iterator[RenderableType]:
    yield Text(wording.answer(summary), "bold")
    if not summary.reply_tokens:
        return
    if advised := choices.advised(summary):
        yield Text("\n").join(_advice(summary, choice) for choice in advised)

    # After a search for all engines, the advice alone fills the screen.
    if not summary.searched:
        yield _ranking(choices.by_rank(summary)[:_SETTINGS_ON_FIRST_SCREEN], _SHORT_SPEC_WIDTH)
        yield from _groups(summary, _GROUPS_ON_FIRST_SCREEN, _SHORT_SPEC_WIDTH)
    elif summary.engine:
        yield _ranking(choices.figures_of_best(summary), _SHORT_SPEC_WIDTH)
        yield from _groups(summary, _GROUPS_ON_FIRST_SCREEN, _SHORT_SPEC_WIDTH)
    yield Text("\n".join(_closing_notes(summary)))


def details(summary: DraftsSummary) -> Iterator[RenderableType]:
    if not summary.reply_tokens:
        return
    ranked = choices.by_rank(summary)
    yield _ranking(ranked, _FULL_SPEC_WIDTH)
    yield from _as_vllm_reports(choices.figures_of_best(summary))
    yield from _accepted_lengths(ranked[0])
    yield from _groups(summary, _GROUPS_IN_DETAILS, _FULL_SPEC_WIDTH)
    for best in summary.best:
        if best.old:
            yield _advice(summary, best)
    yield from map(Text, summary.notes)


def _advice(summary: DraftsSummary, choice: AdvisedSetting) -> Text:
    """Show what a setting gains on its engine. If it pays, show its flags and any doubts too."""
    name = wording.name_of(choice.drafter)
    gain = f"{times(choice.tokens_per_step)} tokens per step, {times(choice.estimated_speedup)}x"
    if summary.cost_model.assumed:
        gain += " assumed"
    if not choice.pays:
        gain += ", would not pay"

    lines = [Text.assemble((choice.engine, "bold"), f": {name}, {gain}")]
    if choice.pays:
        lines += [Text(f"  {line}") for line in _wrapped_flags(choice.settings)]
        if doubts := "; ".join(wording.doubts(choice)):
            lines.append(Text(f"  ({doubts})", "dim"))
    return Text("\n").join(lines)


def _wrapped_flags(flags: str) -> Iterator[str]:
    line, *pieces = _SAFE_BREAK.split(flags)
    for piece in pieces:
        if len(line) + len(piece) < _FLAGS_WIDTH:
            line += f" {piece}"
            continue
        is_between_flags = piece.startswith("--")  # Inside quotes, a shell needs no backslash.
        yield f"{line} \\" if is_between_flags else line
        line = piece
    yield line


def _closing_notes(summary: DraftsSummary) -> Iterator[str]:
    yield wording.cost_note(summary)
    yield from summary.caveats

    # With a drafter that remembers, each file is one shard.
    files = summary.shards.computed + summary.shards.reused
    if files > 1 and _some_setting_remembers(summary):
        yield (
            f"Drafters that remember earlier requests start afresh in each of {files:,} files. If "
            "these are one server's log, join them into one file."
        )
    if old_names := ", ".join(wording.name_of(best.drafter) for best in summary.best if best.old):
        yield f"Only earlier versions of an engine run {old_names}. Give yours with --engine."
    if summary.null_rows:
        rows = counted(summary.null_rows, "row")
        yield f"Left out: {rows} with no whole prompt or no reply, or whose call reached no model."

    requests = counted(summary.requests, "request")
    settings = counted(len(summary.drafters), "setting")
    more = "the groups and more" if summary.groups else "more"
    yield f"{requests} ({_origin_of_ids(summary)}), {settings}. --verbose has {more}."


def _some_setting_remembers(summary: DraftsSummary) -> bool:
    return any(choices.setting_of(figures.drafter).remembers for figures in summary.drafters)


def _origin_of_ids(summary: DraftsSummary) -> str:
    if summary.served_requests == summary.requests:
        return "from served ids"
    if summary.served_requests:
        return f"{summary.served_requests:,} from served ids"
    if summary.framing:
        return f"from text, {summary.framing} framing"
    return "from text"


def _fitted_spec(spec: str, width: int) -> str:
    """Shorten a spec that is too long. It first loses the keys that have their defaults."""
    if len(spec) > width:
        members = choices.setting_of(spec).members
        spec = "+".join(map(_spec_without_defaults, members))
    return label_of(spec, width)


def _spec_without_defaults(setting: Setting) -> str:
    defaults = setting.drafter.completed({})
    pairs = [
        f"{key}={value}" for key, value in setting.values.items() if value != defaults.get(key)
    ]
    if not pairs:
        return setting.name
    return f"{setting.name}:{','.join(pairs)}"


def _ranking(listed: Sequence[SettingFigures], spec_width: int) -> RenderableType:
    rows = [
        [
            _rank_cell(figures),
            _fitted_spec(figures.drafter, spec_width),
            times(figures.tokens_per_step),
            wording.break_even(figures.break_even_verify_cost),
            wording.marked_speedup(figures),
        ]
        for figures in listed
    ]
    headers = ["rank", "setting", "tokens/step", "break-even", "speed-up"]
    return terminal.table(headers, rows, labels=2)


def _rank_cell(figures: SettingFigures) -> str:
    rank = "-" if figures.rank is None else str(figures.rank)
    return f"{rank} old" if figures.old else rank


def _as_vllm_reports(listed: Sequence[SettingFigures]) -> Iterator[RenderableType]:
    yield Text(
        "As vLLM reports them, these figures leave out steps with no draft, and are not speed-ups.",
        "bold",
    )
    rows = [
        [
            _fitted_spec(figures.drafter, _SHORT_SPEC_WIDTH),
            share(figures.acceptance_rate),
            times(figures.mean_acceptance_length),
        ]
        for figures in listed
    ]
    yield terminal.table(["drafter", "acceptance rate", "mean acceptance length"], rows)


def _accepted_lengths(figures: SettingFigures) -> Iterator[RenderableType]:
    """Show how many of a setting's drafts had each number of tokens accepted."""
    histogram = figures.accepted_lengths
    if not histogram:
        return
    longest = len(histogram) - 1
    rates = [None, *figures.acceptance_by_position]  # by length; vLLM has none for the length 0
    rows = []
    for length in range(min(longest, _LONGEST_LISTED_LENGTH) + 1):
        label = str(length)
        drafts = histogram[length]
        if length == _LONGEST_LISTED_LENGTH and length < longest:
            label = f"{length} or more"
            drafts = sum(histogram[length:])
        rows.append([label, figure(drafts), share(rates[length])])
    yield Text(f"Drafts of {figures.drafter}", "bold")
    headers = ["tokens accepted", "drafts", "vLLM's rate at this position"]
    yield terminal.table(headers, rows, labels=0)


def _groups(summary: DraftsSummary, most: int, spec_width: int) -> Iterator[RenderableType]:
    """Show the best setting of each group, or of the largest if there are too many."""
    groups, notice = largest(summary.groups, lambda group: group.reply_tokens, most=most)
    if not groups:
        return
    if notice:
        yield Text(notice)
    key_names = list(groups[0].key)
    headers = [*key_names, "best setting", "tokens/step", "speed-up"]
    rows = [[*key_labels(group), *_best_setting_cells(group, spec_width)] for group in groups]
    yield terminal.table(headers, rows, labels=len(key_names) + 1)


def _best_setting_cells(group: DraftsGroup, spec_width: int) -> list[str]:
    choice = choices.foremost(group)
    if choice is None:
        return [wording.NONE_WOULD_PAY, times(None), times(None)]
    spec = _fitted_spec(choice.drafter, spec_width) if choice.pays else wording.NONE_WOULD_PAY
    return [spec, times(choice.tokens_per_step), times(choice.estimated_speedup)]
