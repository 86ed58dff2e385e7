"""The terminal and the report share these sentences."""

import math

from tokmill.tasks.logprobs.summary import Figure, LogprobsSummary
from tokmill_jobs.logprobs.figure_columns import percentage
from tokmill_jobs.spelling import counted, figure


def answer(summary: LogprobsSummary) -> str:
    """Sum the run up in one sentence."""
    if not summary.scored_rows:
        return "No row was scored, so there are no figures."
    main_model = _of_main_model(summary)
    if other_model := _of_other_model(summary):
        return f"{main_model}; {other_model}."
    if isinstance(summary.top1_accuracy, float):
        accuracy = percentage(summary.top1_accuracy)
        return f"{main_model}, and {accuracy} of them are the model's first choice."
    return f"{main_model}."


def _of_main_model(summary: LogprobsSummary) -> str:
    if not summary.job_options.has_tokens:
        rows = counted(summary.scored_rows, "row")
        return f"The mean entropy is {figure(summary.mean_entropy)} nats over {rows}"
    return f"Perplexity is {_perplexity(summary)} over {counted(summary.scored_rows, 'token')}"


def _perplexity(summary: LogprobsSummary) -> str:
    if summary.perplexity is None and summary.job_options.reads_responses:
        return "unknown"
    value = _number_or_infinite(summary.perplexity)
    is_lower_bound = summary.totals.floored_tokens or summary.totals.unknown_logprobs
    return f"at least {value}" if is_lower_bound else value


def _of_other_model(summary: LogprobsSummary) -> str | None:
    """Say how the other model differs, unless there is none or no token was compared."""
    options = summary.job_options
    if not options.against:
        return None
    if not options.reads_responses:
        kl = _number_or_infinite(summary.mean_kl)
    elif summary.totals.compared_tokens:
        kl = f"at least {figure(summary.mean_kl_at_least)}"
    else:
        return None
    clause = f"the other model has a mean KL of {kl}"
    if summary.top1_agreement is not None:
        clause += f" and the same first choice in {percentage(summary.top1_agreement)}"
    return clause


def _number_or_infinite(value: Figure) -> str:
    """Spell a figure that is known. A stored summary has null in place of infinity."""
    if value is None or value in (math.inf, -math.inf):
        return "infinite"
    return figure(value)


def bounds_note(summary: LogprobsSummary) -> str:
    """Explain the bounds and the gaps in a log's figures. Logits need no note."""
    if not summary.job_options.reads_responses:
        return ""
    note = (
        "A log lists only the top tokens, so entropy and KL are bounds. The tail is the "
        "probability of all other tokens."
    )
    if summary.top1_accuracy is None:
        return f"{note} Accuracy needs top_logprobs in every request."
    if summary.totals.short_tops:
        return f"{note} Some lists are shorter than --top-k. For the missing figures, lower it."
    return note
