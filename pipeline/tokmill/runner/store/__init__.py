"""This package keeps a run's results: the files that hold them, and the manifest of those."""
