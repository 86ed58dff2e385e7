"""The options of `count`, and its function. The work is in job.py."""

from typing import TYPE_CHECKING

from tokmill.base import options
from tokmill.runner.function import job_function
from tokmill.runner.options import RunOptions
from tokmill.tasks.common_options import column_option, tokenizer_option

if TYPE_CHECKING:
    from tokmill.runner.job import Job


class CountOptions(RunOptions):
    """Count the tokens of a text column."""

    job_name = "count"

    column: options.Text = column_option("The column of text.", default="text")
    tokenizer: options.Text = tokenizer_option(default="o200k_base")

    def job(self) -> "Job":
        from tokmill.tasks.count.job import Count

        return Count(self)


count = job_function(CountOptions)
