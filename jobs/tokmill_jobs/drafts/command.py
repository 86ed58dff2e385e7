from typing import TYPE_CHECKING, Any

import click

from tokmill_jobs.options import choice, column_option, job_command, option, tokenizer_option

if TYPE_CHECKING:
    from tokmill.runner.job import Job


@job_command(
    option(
        "--drafter",
        "specs",
        multiple=True,
        metavar="SPEC",
        help="A drafter and its keys, as in vllm-ngram:min=1..4,max=4,k=3|5. Repeatable.  "
        "[default: a sweep for each engine]",
    ),
    option("--prompt-column", metavar="COL", help="Prompts, as text or as lists of token ids."),
    option("--reply-column", metavar="COL", help="Their replies, as text or as lists of ids."),
    column_option("messages, or conversations"),
    option(
        "--turns",
        type=choice("last", "all"),
        default="last",
        help="Which assistant turns of a conversation to replay.",
    ),
    tokenizer_option(
        "The tokenizer, whose chat template frames conversations", default="o200k_base"
    ),
    option(
        "--verify-cost",
        type=click.FloatRange(min=0),
        default=0.05,
        metavar="SHARE",
        help="What verifying one more token adds to a step, as a share of a plain step: less on an "
        "idle GPU, more on a busy one or a CPU.",
    ),
)
def drafts(**options: Any) -> "Job":
    """Estimate from logs what speculative decoding would gain.

    Reads conversations, or --prompt-column and --reply-column.
    """
    from tokmill.tasks.drafts.job import Drafts

    return Drafts(**options)
