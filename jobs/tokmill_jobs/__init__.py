"""The `tokmill` command: one module for each job."""
