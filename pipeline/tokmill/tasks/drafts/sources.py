"""A source finds the requests to replay in a batch of rows. This module says what it must give."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from tokmill.base.array_types import I64
from tokmill.inputs.batch import Batch
from tokmill.runner.required_columns import RequiredColumn
from tokmill.serving.drafters.shared.requests import Traffic
from tokmill.traffic.calls import Calls
from tokmill.traffic.duplicates import SeenCalls


class RequestChunk(NamedTuple):
    """A chunk has all the requests of some rows, which are replayed together.

    Each array has a value for each request.
    """

    traffic: Traffic
    rows: I64  # its row in the batch
    calls: I64  # the index of its call, or its row if the source reads no calls
    turns: I64  # how many of the assistant's turns come before its reply
    is_served: np.ndarray  # whether its ids are the log's own, and not from our tokenizer


class BatchRequests(NamedTuple):
    """These are the requests of a batch, in order. A null or rejected row has none."""

    chunks: Iterable[RequestChunk]
    calls: Calls | None = None  # None if the source reads no calls


class RequestSource(ABC):
    required_columns: tuple[RequiredColumn, ...]
    optional_columns: tuple[str, ...] = ()
    reads_calls = False
    framing: str | None = None  # how messages are laid out as ids, if the source reads messages

    @abstractmethod
    def resolved_options(self) -> dict[str, Any]:
        """Return what an output folder stores of how requests are read, but for the tokenizer."""

    @abstractmethod
    def read(self, batch: Batch, seen: SeenCalls | None) -> BatchRequests:
        """Find a batch's requests. With `seen`, a call that repeats an earlier one has none."""
