"""This package finds the numbers in rows, at any depth, each with the path that leads to it."""
