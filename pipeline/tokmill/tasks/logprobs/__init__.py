"""The options of `logprobs`, and its function. The work is in job.py."""

from typing import TYPE_CHECKING

from tokmill.base import options
from tokmill.base.errors import UsageError
from tokmill.runner.function import job_function
from tokmill.runner.options import RunOptions
from tokmill.tasks.common_options import column_option, tokenizer_option
from tokmill.tasks.logprobs.dump_names import ColumnOrDump, column_or_dump

if TYPE_CHECKING:
    from tokmill.runner.job import Job


class LogprobsOptions(RunOptions):
    """Score logits: perplexity, top-K, and a second model's KL and acceptance."""

    job_name = "logprobs"

    column: options.Text = column_option("The column of logits.", default="logits")
    token_column: ColumnOrDump = column_or_dump(
        "The id of the token that each row predicts: the next one, not the row's input. A "
        "column, a .npy file, FILE.safetensors[:TENSOR], or FOLDER/ with a dump for each input."
    )
    ignore_id: options.OptionalInteger = options.integer(
        "ID", "Count rows with this token id as null, such as the -100 of Transformers' labels."
    )
    against: ColumnOrDump = column_or_dump(
        "The logits of a draft or a quantized model, to compare with."
    )
    top_k: options.Integer = options.integer(
        "K", "How many of the most probable tokens to list for each row.", least=0, default=5
    )
    temperature: options.Number = options.number(
        "T", "Divide the logits of both models by this.", default=1.0
    )
    tokenizer: options.OptionalText = tokenizer_option(
        "Add the text of tokens, from this tokenizer"
    )

    def check(self) -> None:
        super().check()
        if self.ignore_id is not None and not self.token_column:
            raise UsageError("--ignore-id needs a --token-column.")

    def job(self) -> "Job":
        from tokmill.tasks.logprobs.job import Logprobs

        return Logprobs(self)


logprobs = job_function(LogprobsOptions)
