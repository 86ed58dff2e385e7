"""This package models what a server would do with logged traffic.

`replay.py` replays replies through the drafters of speculative decoding, and `caches/` replays
prompts through prefix caches.
"""
