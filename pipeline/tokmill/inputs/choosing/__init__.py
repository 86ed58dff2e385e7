"""Which rows are wanted: conditions, a span of time, and a sample."""
