"""This package writes sample data for each job, and gives the tour of `make demo`."""
