"""This package reads the calls to a model that logs and datasets hold, with their usage."""
