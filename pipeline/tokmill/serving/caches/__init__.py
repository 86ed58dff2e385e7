"""Prefix caches. Requests go into a tree once, and every policy is replayed over its outline."""
