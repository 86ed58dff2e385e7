"""A *figure* is a number in a log that looks like tokens or money. None may go unaccounted for.

`looks` tells a figure by its path alone, in any row. A shape's `Accounts` say which figures it
knows. `traffic/billing/unread.py` marks the rest.
"""
