"""A chat template is a program from a stranger. This package stops one that would never end.

Each run of a template has a budget, which only the size of its input decides. `code` makes the
compiled template pay for its loops and its operators, and `costs` for all that it calls.
"""
