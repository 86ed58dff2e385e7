import re
from typing import TYPE_CHECKING, Any

import click

from tokmill.tasks.logprobs.dump_names import DumpName
from tokmill_jobs.options import Location, column_option, job_command, option, tokenizer_option

if TYPE_CHECKING:
    from tokmill.runner.job import Job

_DUMP = re.compile(
    r"(?P<path>.*(?:(?P<extension>\.npy|\.safetensors)|/))(?::(?P<tensor>[^/].*))?",
    re.IGNORECASE | re.DOTALL,
)


class _ColumnOrDump(click.ParamType):  # type: ignore[type-arg]
    """The spelling decides which it is, and never what files there happen to be."""

    name = "column or dump"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> str | DumpName:
        if not value:
            self.fail("it is empty.", param, ctx)
        if not (dump := _DUMP.fullmatch(value) or ("/" in value and _DUMP.fullmatch(f"{value}/"))):
            return str(value)
        path = Location().convert(dump["path"], param, ctx)
        return DumpName(path, dump["tensor"], is_folder=not dump["extension"])


@job_command(
    column_option("logits"),
    option(
        "--token-column",
        type=_ColumnOrDump(),
        metavar="COL|DUMP",
        help="The id of the token that each row predicts: the next one, not the row's input. A "
        "column, a .npy file, FILE.safetensors[:TENSOR], or FOLDER/ with a dump for each input.",
    ),
    option(
        "--ignore-id",
        type=int,
        metavar="ID",
        help="Count rows with this token id as null, such as the -100 of Transformers' labels.",
    ),
    option(
        "--against",
        type=_ColumnOrDump(),
        metavar="COL|DUMP",
        help="The logits of a draft or a quantized model, to compare with.",
    ),
    option(
        "--top-k",
        type=click.IntRange(min=0),
        default=5,
        metavar="K",
        help="How many of the most probable tokens to list for each row.",
    ),
    option(
        "--temperature",
        type=float,
        default=1.0,
        metavar="T",
        help="Divide the logits of both models by this.",
    ),
    tokenizer_option("Add the text of tokens, from this tokenizer"),
    inputs="a Parquet, JSON Lines, .npy or .safetensors file",
)
def logprobs(**options: Any) -> "Job":
    """Score logits: perplexity, top-K, and a second model's KL and acceptance."""
    from tokmill.tasks.logprobs.job import Logprobs

    return Logprobs(**options)
