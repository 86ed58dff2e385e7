"""Replaying speculative decoding."""
