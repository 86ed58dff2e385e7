"""A partition is a set of requests that share a cache. This module gives each request its key."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from tokmill.base import columns
from tokmill.inputs import column_types
from tokmill.tasks.cache import CacheOptions
from tokmill.traffic.common_fields import COMMON_FIELDS

_ALWAYS_APART = {"model", "maker"}  # Each model has its own cache, even without --partition-by.


class Partitioning:
    def __init__(self, options: CacheOptions) -> None:
        self._names = sorted(set(options.partition_by) - _ALWAYS_APART)
        fields_of_calls = () if options.prompt_column else COMMON_FIELDS
        # These names in --partition-by are columns of the input, and the rest are fields of calls.
        self.input_columns = [name for name in self._names if name not in fields_of_calls]

    def keys(self, requests: Mapping[str, pa.Array], inputs: Mapping[str, pa.Array]) -> pa.Array:
        """Return a text for each request, which is equal for those that share a cache.

        `inputs` has each request's values in the `input_columns`.
        """
        parts = [pc.utf8_lower(requests["model"]), requests["salt"], requests["trace_block"]]
        for name in self._names:
            parts.append(column_types.as_texts(inputs[name]) if name in inputs else requests[name])
        texts = [part.cast(pa.string()) for part in parts]
        # The key starts with the parts' lengths, so that a comma in a part confuses nothing.
        lengths = [pc.binary_length(text).cast(pa.string()) for text in texts]
        separator = columns.to_arrow_strings([","])[0]
        return pc.binary_join_element_wise(*lengths, *texts, separator, null_handling="replace")
