"""This package decides which rows are wanted: by conditions, a span of time, or a sample."""
