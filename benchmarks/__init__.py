"""The benchmarks measure speed as a ratio to a peer in the same run.

A suite is a module here that defines `run(samples)`, which prints the suite's tables.
`python -m benchmarks --help` lists the suites.
"""
