"""Replaying logged replies through the drafters of speculative decoding. Start at `replay.py`."""
