"""This type has a file of its own, since `--help` needs it and must not import pyarrow."""

from typing import Any, Protocol


class ArrowStream(Protocol):
    """Any table or column that speaks Arrow's C stream interface is one of these."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...
