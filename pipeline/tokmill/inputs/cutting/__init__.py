"""This package has the ways to cut a source into blocks, which formats share."""
