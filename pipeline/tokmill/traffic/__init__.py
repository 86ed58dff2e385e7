"""This package decides what a log means, once, for every job that reads calls.

`Calls` says which calls a batch has, where they went, and which of them failed.
`duplicate_keys` gives the keys by which a run finds repeats. `Turns` gives what was said, and
`billing/` gives the price.
"""
