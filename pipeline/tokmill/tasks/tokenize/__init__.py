"""The options of `tokenize`, and its function. The work is in job.py."""

from typing import TYPE_CHECKING

from tokmill.base import options
from tokmill.runner.function import job_function
from tokmill.runner.options import RunOptions
from tokmill.tasks.common_options import column_option, tokenizer_option

if TYPE_CHECKING:
    from tokmill.runner.job import Job


class TokenizeOptions(RunOptions):
    """Write the token ids of a text column."""

    job_name = "tokenize"

    column: options.Text = column_option("The column of text.", default="text")
    tokenizer: options.Text = tokenizer_option(default="o200k_base")
    format: options.Text = options.choice(
        ("parquet", "megatron", "bin"),
        "A list column in rows/; tokens.bin with tokens.idx; or a flat tokens.bin.",
        default="parquet",
    )
    eos: options.Switch = options.switch("Append the end token to each document.")
    eos_token: options.OptionalText = options.text(
        "TEXT",
        "Append this token in place of the usual one.",
        decides_results=False,  # its id does
    )

    def job(self) -> "Job":
        from tokmill.tasks.tokenize.job import Tokenize

        return Tokenize(self)


tokenize = job_function(TokenizeOptions)
