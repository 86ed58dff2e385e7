"""The options of `drafts`, and its function. The work is in job.py."""

from typing import TYPE_CHECKING

from tokmill.base import options
from tokmill.runner.function import job_function
from tokmill.runner.options import RunOptions
from tokmill.tasks.common_options import column_option, tokenizer_option

if TYPE_CHECKING:
    from tokmill.runner.job import Job


class DraftsOptions(RunOptions):
    """Estimate from logs what speculative decoding would gain.

    Reads conversations, or --prompt-column and --reply-column.
    """

    job_name = "drafts"

    drafter: options.Several[str] = options.repeatable(
        options.text(
            "SPEC",
            "A drafter and its keys, as in vllm-ngram:min=1..4,max=4,k=3|5. By default, a sweep "
            "for each engine.",
            decides_results=False,  # the settings that it expands to do
        )
    )
    prompt_column: options.OptionalText = options.text(
        "COL", "Prompts, as text or as lists of token ids."
    )
    reply_column: options.OptionalText = options.text(
        "COL", "Their replies, as text or as lists of ids."
    )
    column: options.OptionalText = column_option(
        "The column of conversations. By default, messages or conversations."
    )
    turns: options.Text = options.choice(
        ("last", "all"), "Which assistant turns of a conversation to replay.", default="last"
    )
    tokenizer: options.Text = tokenizer_option(
        "The tokenizer, whose chat template frames conversations", default="o200k_base"
    )
    verify_cost: options.Number = options.number(
        "SHARE",
        "What verifying one more token adds to a step, as a share of a plain step: less on an "
        "idle GPU, more on a busy one or a CPU.",
        least=0,
        default=0.05,
        decides_results=False,  # it only enters the summary
    )

    def job(self) -> "Job":
        from tokmill.tasks.drafts.job import Drafts

        return Drafts(self)


drafts = job_function(DraftsOptions)
