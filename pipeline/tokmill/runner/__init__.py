"""The runner that every job shares. It knows files, rows and metrics, and nothing of tokens.

    inputs -> shards -> batches -> `Job.measure` -> parts and tallies -> summary

Start at `runner.py`.
"""
