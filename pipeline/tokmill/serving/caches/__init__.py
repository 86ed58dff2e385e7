"""This package models prefix caches.

The requests go into one tree of ids (`tree.py`), which is reduced to the prefixes that matter
(`outline.py`). Each policy is then replayed over that outline: `vllm.py` and `sglang.py` for a
server of your own, and `hosted.py` for a provider. `analysis/` runs those replays on a
run's requests, and explains their outcome.
"""
