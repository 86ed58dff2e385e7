"""This module has the options of `count`, and its function. The work is in job.py."""

from typing import TYPE_CHECKING

from tokmill.base import options
from tokmill.runner.function import job_function
from tokmill.runner.options import RunOptions
from tokmill.tasks.common_options import column_option, tokenizer_option
from tokmill.tasks.special_token_options import SpecialTokenOptions

if TYPE_CHECKING:
    from tokmill.runner.job import Job


class CountOptions(SpecialTokenOptions, RunOptions):
    """Count the tokens of one or more text columns."""

    job_name = "count"
    examples = (
        "tokmill count corpus/ -t gpt-4o --group-by source",
        "tokmill count alpaca.json -c instruction -c output --where 'lang = en' --sample 1%",
    )

    column: options.Several[str] = options.repeatable(
        column_option("A column of text. Several are counted apart, and added.", default="text")
    )
    tokenizer: options.Several[str] = options.repeatable(tokenizer_option(default="o200k_base"))

    def job(self) -> "Job":
        from tokmill.tasks.count.job import Count

        return Count(self)


count = job_function(CountOptions)
