"""One package for each job."""
