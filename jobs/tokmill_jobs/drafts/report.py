"""This is what the HTML report shows of a replay of drafts."""

from collections.abc import Iterator, Sequence

from tokmill.serving.figures import AdvisedSetting, SettingFigures
from tokmill.tasks.drafts.summary import DraftsGroup, DraftsSummary
from tokmill_jobs.drafts import choices, wording
from tokmill_jobs.report import charts
from tokmill_jobs.report.sections import Section, Table, largest_groups
from tokmill_jobs.report.stored import StoredRun
from tokmill_jobs.spelling import figure, share, times

SUMMARY_CLASS = DraftsSummary

_CEILING = "ceiling"
_CHARTED_DRAFTERS = 5
_CHARTED_POSITIONS = 16
_BEST_SETTING_HEADERS = (
    "drafter",
    "speed-up",
    "break-even verify cost",
    "tokens per step",
    "95% interval",
    "steps with a draft",
    "vLLM's acceptance rate",
    "keys",
)


def answer(run: StoredRun[DraftsSummary]) -> str:
    return wording.answer(run.summary)


def sections(run: StoredRun[DraftsSummary]) -> Iterator[Section]:
    summary = run.summary
    if not summary.reply_tokens:
        return
    if summary.cost_model.assumed:
        yield Section("First, measure your server", wording.cost_note(summary))
    for choice in choices.advised(summary):
        if choice.pays:
            yield _setting_to_paste(summary, choice)
    yield from _what_this_rests_on(summary)
    yield _speedup_by_draft_length(summary)
    if summary.best:
        yield _best_of_each_drafter(summary)
        yield from _acceptance_by_position(summary)
    yield from _best_of_each_group(summary.groups)


def _setting_to_paste(summary: DraftsSummary, choice: AdvisedSetting) -> Section:
    sentences = [f"This gives {wording.gain(summary, choice)}."]
    sentences += map(_as_sentence, wording.doubts(choice))
    title = f"The setting to paste into {choice.engine}"
    return Section(title, " ".join(sentences), code=choice.settings)


def _as_sentence(clause: str) -> str:
    return f"{clause[0].upper()}{clause[1:]}."


def _what_this_rests_on(summary: DraftsSummary) -> Iterator[Section]:
    sentences = list(summary.caveats)
    if not summary.cost_model.assumed:  # An assumed cost has a section of its own.
        sentences.insert(0, wording.cost_note(summary))
    if sentences:
        yield Section("What this rests on", " ".join(sentences))


def _charted_names(summary: DraftsSummary) -> list[str]:
    """Name the drafters that the charts show: those that are advised, and then the next best.

    Both charts have them in this order, so that a drafter has the same colour in each.
    """
    leading = [*choices.advised(summary), *summary.best]
    names = dict.fromkeys(wording.name_of(choice.drafter) for choice in leading)
    return list(names)[:_CHARTED_DRAFTERS]


def _speedup_by_draft_length(summary: DraftsSummary) -> Section:
    best_speedups: dict[str, dict[int, float]] = {}  # by drafter, and by its longest draft
    for figures in summary.drafters:
        setting = choices.setting_of(figures.drafter)
        by_length = best_speedups.setdefault(setting.name, {})
        length = setting.longest_draft
        by_length[length] = max(by_length.get(length, 0), figures.speedup)

    series: dict[str, charts.Points] = {}
    for name in [*_charted_names(summary), _CEILING]:
        if name in best_speedups:
            lengths = sorted(best_speedups[name])
            speedups = [best_speedups[name][length] for length in lengths]
            series[name] = (lengths, speedups)

    note = "Each line shows a leading drafter's best setting for each length of draft."
    if _CEILING in series:
        note += (
            " The ceiling is the most that copying one span of a request's own history can give."
        )
    chart = charts.lines(
        series, "longest draft, tokens", "estimated speed-up", bound=_CEILING, level=1
    )
    return Section("Speed-up against draft length", note, chart)


def _best_of_each_drafter(summary: DraftsSummary) -> Section:
    rows = [_best_setting_row(figures) for figures in choices.figures_of_best(summary)]
    table = Table(_BEST_SETTING_HEADERS, rows)
    return Section("Each drafter's best setting", " ".join(summary.notes), table=table)


def _best_setting_row(figures: SettingFigures) -> list[str]:
    name = wording.name_of(figures.drafter)
    interval = figures.tokens_per_step_interval
    return [
        f"{name} (old)" if figures.old else name,
        wording.marked_speedup(figures),
        wording.break_even(figures.break_even_verify_cost),
        times(figures.tokens_per_step),
        " - ".join(map(times, interval)) if interval else times(None),
        share(figures.draft_share),
        share(figures.acceptance_rate),
        wording.keys_of(figures.drafter),
    ]


def _acceptance_by_position(summary: DraftsSummary) -> Iterator[Section]:
    best_by_name = {
        wording.name_of(figures.drafter): figures for figures in choices.figures_of_best(summary)
    }
    series: dict[str, charts.Points] = {}
    for name in _charted_names(summary):
        rates = best_by_name[name].acceptance_by_position[:_CHARTED_POSITIONS]
        if rates:
            positions = range(1, len(rates) + 1)
            series[name] = (positions, [100 * rate for rate in rates])
    if not series:
        return
    note = (
        "Each line shows the share of drafts that were accepted at least this far, as vLLM reports "
        "it. That leaves out steps with no draft, so a drafter that seldom drafts can score high "
        "and gain little."
    )
    chart = charts.lines(series, "position in the draft", "% of drafts", level=0)
    yield Section("Acceptance by position", note, chart)


def _best_of_each_group(groups: Sequence[DraftsGroup]) -> Iterator[Section]:
    return largest_groups(
        groups,
        size=lambda group: group.reply_tokens,
        cells={
            "setting": _setting_cell,
            "requests": lambda group: figure(group.requests),
            "estimated speed-up": _speedup_cell,
        },
        title="The best setting for each group",
        labels=1,
    )


def _setting_cell(group: DraftsGroup) -> str:
    choice = choices.foremost(group)
    return choice.drafter if choice and choice.pays else wording.NONE_WOULD_PAY


def _speedup_cell(group: DraftsGroup) -> str:
    choice = choices.foremost(group)
    return times(choice.estimated_speedup if choice else None)
