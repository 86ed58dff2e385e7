"""This package turns a batch into the table of its requests, whichever kind of row they are in."""
