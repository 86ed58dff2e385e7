"""This package reads Claude Code's transcripts, and what it and the Agent SDKs print.

- `shape.py` tells which rows are such lines, and `accounts.py` what each of their figures is.
- `lines.py` finds the parts of a line, in each of its layouts.
- `messages.py`, `totals.py` and `side_calls.py` make the three kinds of call.
- `survey.py` finds what a line's call depends on elsewhere in its file.
"""
