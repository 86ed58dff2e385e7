"""This module has the options of `drafts` and its function. The work is in job.py."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from tokmill.base import options
from tokmill.base.errors import UsageError
from tokmill.runner.function import job_function
from tokmill.runner.options import RunOptions
from tokmill.serving.engines import NAMES, Engine, parse_engine
from tokmill.serving.step_cost import ASSUMED_VERIFY_COST, StepCost, parse_step_cost
from tokmill.tasks.common_options import column_option, map_option, shape_option, tokenizer_option
from tokmill.tasks.template_options import TemplateOptions

if TYPE_CHECKING:
    from tokmill.runner.job import Job

_MOST_COST = 10**6  # in plain steps


def _number_or_column(text: str) -> int | str:
    try:
        number = int(text)
    except ValueError:
        return text
    if number < 1:
        raise ValueError(f"must be 1 or more, or a column, not {number}")
    return number


class DraftsOptions(TemplateOptions, RunOptions):
    """Estimate from logs what speculative decoding would gain.

    Reads conversations and logged calls, or --prompt-column and --reply-column.
    """

    job_name = "drafts"
    examples: ClassVar[tuple[str, str]] = (
        "tokmill drafts calls.jsonl --tokenizer Qwen/Qwen3-8B --engine vllm",
        "tokmill drafts calls.jsonl --engine llama.cpp --step-cost 1=26,2=54,9=169,33=282",
    )

    drafter: options.Several[str] = options.repeatable(
        options.text(
            "SPEC",
            "A drafter and the values to try for its keys, as in vllm-suffix:k=1..4|8. The chain "
            "A+B tries B where A has no draft. By default, the best settings are searched for.",
            decides_results=False,  # The settings that it expands to decide them instead.
        )
    )
    engine: options.Option[options.TextLike | None, Engine | None] = options.text(
        "NAME[@VERSION]",
        f"Rank only what this engine runs: {', '.join(NAMES)}. By default, its newest version.",
        parse=parse_engine,
        decides_results=False,
    )
    step_cost: options.Option[str | Mapping[int, float] | None, StepCost | None] = options.Option(
        "The measured time of a step of so many tokens, in any unit, as in 1=26,2=54,9=169.",
        parse_step_cost,
        metavar="TOKENS=TIME,...",
        decides_results=False,  # Costs enter only the summary.
    )
    verify_cost: options.OptionalNumber = options.number(
        "SHARE",
        "In place of --step-cost: what each drafted token adds to a step, as a share of a plain "
        f"step. With neither, {ASSUMED_VERIFY_COST} is assumed.",
        least=0,
        most=_MOST_COST,
        decides_results=False,
    )
    max_tokens: options.Option[options.TextLike | int | None, int | str | None] = options.text(
        "N|COL",
        "The most tokens that the server let a reply have. It cuts its drafts to fit.",
        parse=_number_or_column,
    )
    draft_column: options.OptionalText = options.text(
        "COL", "For draft-model: that model's most probable id for each token of the reply."
    )
    draft_cost: options.OptionalNumber = options.number(
        "SHARE",
        "The time of the draft model's step, as a share of the main model's.",
        least=0,
        most=_MOST_COST,
        decides_results=False,
    )
    prompt_column: options.OptionalText = options.text(
        "COL", "The prompts, as text or as lists of token ids."
    )
    reply_column: options.OptionalText = options.text(
        "COL", "The replies to --prompt-column, as text or as lists of token ids."
    )
    column: options.OptionalText = column_option(
        "The column of conversations or requests. By default, each row's shape is recognised."
    )
    shape: options.OptionalText = shape_option()
    map: options.Option[Mapping[str, Any] | str | list[str], tuple[str, ...]] = map_option(
        "request or response"
    )
    turns: options.Text = options.choice(
        ("last", "all"), "Which assistant turns of a conversation to replay.", default="last"
    )
    tokenizer: options.Text = tokenizer_option(
        "The tokenizer, whose chat template frames conversations", default="o200k_base"
    )

    def check(self) -> None:
        super().check()
        if self.step_cost and self.verify_cost is not None:
            raise UsageError("--step-cost and --verify-cost each give a step's cost. Give one.")
        if self.prompt_column:
            self.refuse_template_options("is for conversations, and cannot go with --prompt-column")

    def job(self) -> "Job":
        from tokmill.tasks.drafts.job import Drafts

        return Drafts(self)


drafts = job_function(DraftsOptions)
