"""This module makes a job a Python function. It is imported for `--help`, so it stays light."""

import inspect
import os
import textwrap
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeAlias, cast

from tokmill.base.arrow_stream import ArrowStream
from tokmill.base.options import Option
from tokmill.runner.options import RunOptions

if TYPE_CHECKING:
    from tokmill.runner.result import Result

Keywords = ParamSpec("Keywords")


class HuggingFaceDataset(Protocol):
    def with_format(self, type: str) -> Any: ...


OneSource: TypeAlias = str | os.PathLike[str] | ArrowStream | HuggingFaceDataset
Source: TypeAlias = OneSource | Sequence[OneSource]

_DOCSTRING_WIDTH = 96
_ABOUT_SOURCES = """\
`source` is a path, a glob or a URI, or a list of them; or a pyarrow, pandas, Polars or DuckDB
table; or a Hugging Face dataset. Raises `UsageError` for options that cannot work, and
`DataError` for bad data. A total that is over its budget is only noted in the summary."""


class JobFunction(Protocol[Keywords]):
    options_class: type[RunOptions]

    def __call__(
        self, source: Source, *args: Keywords.args, **options: Keywords.kwargs
    ) -> "Result": ...


def job_function(make_options: Callable[Keywords, RunOptions]) -> JobFunction[Keywords]:
    """Return the public function of a job. Its keywords are the fields of that class of options."""
    options_class = cast(type[RunOptions], make_options)

    def function(source: Source, **options: Any) -> "Result":
        from tokmill.runner.runner import run

        return run(options_class(inputs=source, **options).job(), returns_rows=True)

    keywords = [option for name, option in options_class.declared().items() if name != "inputs"]
    # With these names, `pickle` finds the function in the job's own package.
    function.__name__ = options_class.job_name
    function.__qualname__ = options_class.job_name
    function.__module__ = options_class.__module__
    function.__doc__ = _docstring(options_class, keywords)
    vars(function).update(options_class=options_class, __signature__=_signature(function, keywords))
    return cast(JobFunction[Keywords], function)


def _docstring(options_class: type[RunOptions], keywords: Sequence[Option[Any, Any]]) -> str:
    entries = "\n".join(
        textwrap.fill(f"{option.name}: {option.help}", _DOCSTRING_WIDTH, subsequent_indent="    ")
        for option in keywords
    )
    return f"{inspect.getdoc(options_class)}\n\n{_ABOUT_SOURCES}\n\n{entries}"


def _signature(
    function: Callable[..., Any], keywords: Sequence[Option[Any, Any]]
) -> inspect.Signature:
    """Return the function's signature, with each option in place of `**options`."""
    signature = inspect.signature(function)
    parameters = [
        inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=option.default)
        for option in keywords
    ]
    return signature.replace(parameters=[signature.parameters["source"], *parameters])
