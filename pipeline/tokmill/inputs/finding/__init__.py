"""From what a user names to a list of inputs."""
