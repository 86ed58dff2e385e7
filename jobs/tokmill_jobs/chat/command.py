from typing import TYPE_CHECKING, Any

import click

from tokmill_jobs.options import (
    Location,
    choice,
    column_option,
    job_command,
    option,
    tokenizer_option,
)

if TYPE_CHECKING:
    from tokmill.runner.job import Job

_MOST_TOKENS = 10**12


@job_command(
    column_option("request, messages, conversations or body"),
    option("--model", "-m", metavar="NAME", help="The model of every row, whatever the row says."),
    tokenizer_option("An open model, counted with its chat template"),
    option(
        "--models",
        "models_file",
        type=Location(),
        metavar="FILE",
        help="A TOML file of your own aliases, windows and prices.",
    ),
    option(
        "--fallback-model",
        metavar="NAME",
        help="Count as this model, and mark as estimates, the rows that cannot be counted.",
    ),
    option(
        "--rules",
        type=choice("billed", "cookbook", "golc"),
        default="billed",
        help="What the model really reads, or one of the two simple formulas.",
    ),
    option(
        "--context-window",
        type=click.IntRange(1, _MOST_TOKENS),
        metavar="N",
        help="The tokens that fit.  [default: the model's input limit]",
    ),
    option(
        "--reserve",
        type=click.IntRange(0, _MOST_TOKENS),
        default=0,
        metavar="N",
        help="Tokens of the window to keep free for the reply.",
    ),
    option(
        "--usage-column",
        metavar="COL",
        help="The logged usage.  [default: usage, or that of response]",
    ),
    option("--time-column", metavar="COL", help="Price each row as of its time in COL."),
    option(
        "--price-date",
        metavar="DATE",
        help="Price the rows that have no time as of this day.  [default: the first run's]",
    ),
    option(
        "--batch", is_flag=True, help="Charge Batch rates for all rows, not only a Batch file's."
    ),
    option("--reprice", is_flag=True, help="Bring stored costs up to the present price list."),
)
def chat(**options: Any) -> "Job":
    """Count chat requests as they are billed, check that they fit, and price them."""
    from tokmill.tasks.chat.job import Chat

    return Chat(**options)
