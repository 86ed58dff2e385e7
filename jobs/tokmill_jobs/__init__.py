"""This is the `tokmill` command. Each job has a package here, with its view and its report."""
