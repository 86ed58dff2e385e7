"""This module groups and adds Arrow columns with NumPy.

Arrow's own `group_by` imports pandas where it is installed, and adds floats in any order.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from tokmill.base import columns

_DIGIT_BITS = 32
_DIGIT_MASK = (1 << _DIGIT_BITS) - 1
_DIGITS_OF_DECIMAL = 128 // _DIGIT_BITS
_DECIMAL_PRECISION = 38
_DENSE_RANGE = 2  # times their count: numbers below this are ranked with no sorting


def group_numbers(keys: Iterable[pa.Array], rows: int) -> np.ndarray:
    """Give rows with equal keys equal numbers, counted from 0 with no gaps."""
    numbers = None
    for key in keys:
        if key.type == pa.null():
            continue
        if numbers is None:
            numbers = _numbered(key)
        else:
            of_key = _numbered(key)
            numbers = _ranks(numbers * (of_key.max(initial=0) + 1) + of_key)
    return np.zeros(rows, np.int64) if numbers is None else numbers


def _numbered(key: pa.Array) -> np.ndarray:
    if _is_for_numpy(key):
        return _ranks(columns.to_numpy(key))
    if pa.types.is_dictionary(key.type):  # Such a key has no nulls.
        return _ranks(columns.to_numpy(key.indices))
    encoded = key.dictionary_encode(null_encoding="encode")
    return columns.to_numpy(encoded.indices).astype(np.int64)


def _ranks(values: np.ndarray) -> np.ndarray:
    """Number the distinct values from the lowest up, and return each value's number."""
    is_dense = len(values) and values.min() >= 0 and values.max() < _DENSE_RANGE * len(values)
    if not is_dense:  # Sorting takes far less memory than a hash table.
        return np.unique_inverse(values).inverse_indices
    occurs = np.zeros(values.max() + 1, bool)
    occurs[values] = True
    return np.asarray(np.cumsum(occurs)[values] - 1)


def keys_at(key: pa.Array, rows: np.ndarray) -> pa.Array:
    if _is_for_numpy(key):
        return columns.to_arrow(columns.to_numpy(key)[rows])
    if pa.types.is_dictionary(key.type):
        return key.dictionary.take(key.indices.take(columns.to_arrow(rows)))
    return key.take(columns.to_arrow(rows))


def _is_for_numpy(key: pa.Array) -> bool:
    """A count with no groups has only such keys, and is spared importing Arrow's functions."""
    return bool(key.type == pa.int64() and not key.null_count)


def sums_by_group(array: pa.Array, groups: np.ndarray, group_count: int) -> pa.Array:
    """Add each value to the sum of its group, in the order of the rows. Nulls add nothing."""
    if pa.types.is_decimal128(array.type):
        return _decimal_sums(array, groups, group_count)
    sums = np.zeros(group_count, np.float64 if pa.types.is_floating(array.type) else np.int64)
    if array.null_count < len(array):
        values = columns.to_numpy(array)
        if values.any():  # many counts of rows are all zeros
            values = _with_zeros_for_nulls(values, array).astype(sums.dtype, copy=False)
            np.add.at(sums, groups, values)
    return columns.to_arrow(sums)


def _decimal_sums(array: pa.Array, groups: np.ndarray, group_count: int) -> pa.Array:
    """A decimal128 is an integer in four 32-bit digits, lowest first: add each, then carry."""
    kind = pa.decimal128(_DECIMAL_PRECISION, array.type.scale)
    if array.null_count == len(array):
        zeros = pa.py_buffer(np.zeros(group_count * _DIGITS_OF_DECIMAL, np.uint32))
        return pa.Array.from_buffers(kind, group_count, [None, zeros])
    words = np.frombuffer(array.buffers()[1], np.int64, 2 * (array.offset + len(array)))
    low_and_high_words = words.reshape(-1, 2)[array.offset :].T
    digits = np.zeros((_DIGITS_OF_DECIMAL, group_count), np.int64)
    for index, stored_word in enumerate(low_and_high_words):
        word = _with_zeros_for_nulls(stored_word, array)
        if word.any():
            np.add.at(digits[2 * index], groups, word & _DIGIT_MASK)
            np.add.at(digits[2 * index + 1], groups, (word >> _DIGIT_BITS) & _DIGIT_MASK)
    for digit in range(1, _DIGITS_OF_DECIMAL):
        digits[digit] += digits[digit - 1] >> _DIGIT_BITS
    sums = pa.py_buffer(digits.T.astype(np.uint32, order="C").ravel())
    return pa.Array.from_buffers(kind, group_count, [None, sums])


def _with_zeros_for_nulls(values: np.ndarray, array: pa.Array) -> np.ndarray:
    return np.where(columns.present(array), values, 0) if array.null_count else values
