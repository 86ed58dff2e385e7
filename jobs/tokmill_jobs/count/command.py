from typing import TYPE_CHECKING, Any

from tokmill_jobs.options import column_option, job_command, tokenizer_option

if TYPE_CHECKING:
    from tokmill.runner.job import Job


@job_command(column_option("text"), tokenizer_option(default="o200k_base"))
def count(**options: Any) -> "Job":
    """Count the tokens of a text column."""
    from tokmill.tasks.count.job import Count

    return Count(**options)
