from typing import TYPE_CHECKING, Any

from tokmill_jobs.options import choice, column_option, job_command, option, tokenizer_option

if TYPE_CHECKING:
    from tokmill.runner.job import Job


@job_command(
    column_option("text"),
    tokenizer_option(default="o200k_base"),
    option(
        "--format",
        "layout",
        type=choice("parquet", "megatron", "bin"),
        default="parquet",
        help="A list column in rows/; tokens.bin with tokens.idx; or a flat tokens.bin.",
    ),
    option("--eos", is_flag=True, help="Append the end token to each document."),
    option("--eos-token", metavar="TEXT", help="Append this token in place of the usual one."),
)
def tokenize(**options: Any) -> "Job":
    """Write the token ids of a text column to --out."""
    from tokmill.tasks.tokenize.job import Tokenize

    return Tokenize(**options)
