"""Sample data for each job, and the tour that `make demo` gives."""
