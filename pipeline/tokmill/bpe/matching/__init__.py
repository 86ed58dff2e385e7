"""This package splits by any regex, for the patterns that `kernels/split.py` does not know."""
