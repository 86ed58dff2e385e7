"""The terminal and the report show the figures in tables that have these columns."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec import UNSET

from tokmill.tasks.logprobs.summary import Figure, LogprobsGroup, LogprobsSummary
from tokmill_jobs.spelling import figure

Part = LogprobsSummary | LogprobsGroup  # the whole run, or a group of its rows


class ShownFigure(NamedTuple):
    """This says how a figure is shown, as a column of a table."""

    header: str
    value_of: Callable[[Part], Figure]
    is_share: bool = False
    # Where two models are compared, the groups on the first screen have room only for these.
    is_essential: bool = False
    standard_error: Figure = UNSET  # of the whole run's value

    def cell(self, part: Part) -> str:
        value = self.value_of(part)
        return percentage(value) if self.is_share else figure(value)


def percentage(share: Figure) -> str:
    if share is None or share is UNSET:
        return figure(share)
    return f"{share:.2%}"


def of_main_model(summary: LogprobsSummary) -> list[ShownFigure]:
    options = summary.job_options
    noun = "tokens" if options.has_tokens else "rows"
    top_k = f"top-{options.top_k}"
    columns = [
        ShownFigure(noun, lambda part: part.scored_rows, is_essential=True),
        ShownFigure(
            "perplexity",
            lambda part: part.perplexity,
            is_essential=True,
            standard_error=summary.perplexity_error,
        ),
        ShownFigure("top-1", lambda part: part.top1_accuracy, is_share=True),
        ShownFigure(top_k, lambda part: part.top_k_accuracy, is_share=True),
        ShownFigure(f"{top_k} mass", lambda part: part.top_k_mass, is_share=True),
        ShownFigure("entropy", lambda part: part.mean_entropy),
        ShownFigure("tail", lambda part: part.mean_tail_mass, is_share=True),
        ShownFigure("entropy at least", lambda part: part.mean_entropy_at_least),
        ShownFigure("at most", lambda part: part.mean_entropy_at_most),
    ]
    return _present_in(summary, columns)


def of_comparison(summary: LogprobsSummary) -> list[ShownFigure]:
    """Return the columns that compare the two models. There are none without `--against`."""
    columns = [
        ShownFigure("other's perplexity", lambda part: part.against_perplexity, is_essential=True),
        ShownFigure(
            "mean KL",
            lambda part: part.mean_kl,
            is_essential=True,
            standard_error=summary.mean_kl_error,
        ),
        ShownFigure("KL at least", lambda part: part.mean_kl_at_least, is_essential=True),
        ShownFigure("median KL", lambda part: part.median_kl),
        ShownFigure("99% KL", lambda part: part.p99_kl, is_essential=True),
        ShownFigure("99.9% KL", lambda part: part.p999_kl),
        ShownFigure("same top", lambda part: part.top1_agreement, is_share=True, is_essential=True),
        ShownFigure(
            "acceptance", lambda part: part.mean_accept_prob, is_share=True, is_essential=True
        ),
    ]
    return _present_in(summary, columns)


def _present_in(summary: LogprobsSummary, columns: Sequence[ShownFigure]) -> list[ShownFigure]:
    return [column for column in columns if column.value_of(summary) is not UNSET]


def overall_cell(summary: LogprobsSummary, column: ShownFigure) -> str:
    """Spell the whole run's figure, with its standard error if it has one."""
    cell = column.cell(summary)
    if not column.standard_error:
        return cell
    error_to_two_digits = float(f"{column.standard_error:.2g}")
    return f"{cell} ± {figure(error_to_two_digits)}"
