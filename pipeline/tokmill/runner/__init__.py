"""Every job shares this runner. It knows files, rows and metrics, and nothing of tokens.

    inputs -> shards -> batches -> `Job.measure` -> parts and tallies -> summary

Start at `runner.py` to follow a run, or at `job.py` to write a job.
"""
