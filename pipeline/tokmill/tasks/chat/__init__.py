"""Counting and pricing chat calls."""
