"""This module has the options of `chat`, and its function. The work is in job.py."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tokmill.base import options
from tokmill.base.errors import UsageError
from tokmill.runner.function import job_function
from tokmill.runner.options import RunOptions
from tokmill.tasks.common_options import (
    column_option,
    map_option,
    mapped_paths,
    shape_option,
    tokenizer_option,
)
from tokmill.tasks.template_options import TemplateOptions

if TYPE_CHECKING:
    from tokmill.runner.job import Job

_MOST_TOKENS = 10**12


class ChatOptions(TemplateOptions, RunOptions):
    """Work out the bill for logged calls, count their prompts, and check that they fit."""

    job_name = "chat"
    examples = (
        "tokmill chat logs/ --group-by _time:day --budget cost_usd=50 --budget-per _time",
        "tokmill chat requests.jsonl --breakdown --compare gpt-5-mini",
    )

    column: options.OptionalText = column_option(
        "The column of requests. By default, request, messages, conversations or body."
    )
    shape: options.OptionalText = shape_option()
    map: options.Option[Mapping[str, Any] | str | list[str], tuple[str, ...]] = map_option(
        "model, time or prompt_tokens"
    )
    breakdown: options.Switch = options.switch(
        "Split the prompts' tokens into system text, tools, history, tool results and images."
    )
    compare: options.Several[str] = options.repeatable(
        options.text("MODEL", "Count and price the same calls on this model too.")
    )
    model: options.OptionalText = options.text(
        "NAME", "The model of every row, whatever the row says.", short="-m"
    )
    tokenizer: options.OptionalText = tokenizer_option(
        "An open model, counted with its chat template"
    )
    # A ledger must be able to learn of a new model. So a change to this file is not refused as one
    # of the options, but changes the job's revision.
    models: options.OptionalText = options.path(
        "FILE",
        "A TOML file of your own aliases, windows, prices and discounts.",
        decides_results=False,
    )
    fallback_model: options.OptionalText = options.text(
        "NAME",
        "Count with this model the rows whose own model is unknown or has no public tokenizer, "
        "and mark them as estimates.",
    )
    rules: options.Text = options.choice(
        ("billed", "cookbook", "golc"),
        "How to count a request. billed counts what the model really reads, and the other two are "
        "simple formulas.",
        default="billed",
    )
    context_window: options.OptionalInteger = options.integer(
        "N", "The tokens that fit. By default, the model's input limit.", least=1, most=_MOST_TOKENS
    )
    reserve: options.Integer = options.integer(
        "N",
        "Tokens of the window to keep free for the reply.",
        least=0,
        most=_MOST_TOKENS,
        default=0,
    )
    usage_column: options.OptionalText = options.text(
        "COL", "The column of logged usage. By default, usage, or the usage inside response."
    )
    # Like --models, this changes the job's revision, so that a ledger can learn of a new figure.
    harmless: options.Several[str] = options.repeatable(
        options.text(
            "PATH",
            "A figure in the log that looks like tokens or money, but is no spend. "
            "A * stands for any text.",
            decides_results=False,
        )
    )
    price_date: options.OptionalText = options.text(
        "DATE",
        "Price the rows that have no time as of this day. By default, today.",
        decides_results=False,
    )
    batch: options.Switch = options.switch(
        "Charge Batch rates for all rows, and not only for those of Batch files."
    )
    reprice: options.Switch = options.switch(
        "Charge the stored calls at the present prices, as new ones are.", decides_results=False
    )

    def paths(self) -> dict[str, str]:
        """Return the columns that --map names, by field."""
        return mapped_paths(self.map)

    def uses_own_times(self) -> bool:
        """Say whether rows are grouped or chosen by the times that calls were logged with."""
        by_period = any(group.column == "_time" for group in self.group_by)
        return not self.time_column and bool(by_period or self.since or self.until)

    def check(self) -> None:
        super().check()
        self.paths()  # This refuses a field that is mapped twice.
        if self.context_window and self.reserve >= self.context_window:
            raise UsageError(
                f"--reserve {self.reserve} leaves no room for a prompt in --context-window "
                f"{self.context_window}. Reserve fewer tokens than the window has."
            )

    def job(self) -> "Job":
        from tokmill.tasks.chat.job import Chat

        return Chat(self)


chat = job_function(ChatOptions)
