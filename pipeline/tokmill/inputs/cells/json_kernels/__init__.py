"""These kernels find values in JSON text without building them.

A value is a span of the text. The grammar is that of Python's `json`, which also takes NaN,
Infinity and half a surrogate pair. Bytes over 127 pass: the caller checks UTF-8.
"""
