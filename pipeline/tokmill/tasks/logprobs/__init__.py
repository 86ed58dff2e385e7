"""Scoring logits."""
