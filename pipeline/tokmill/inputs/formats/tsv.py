"""Tab-separated values are read as CSV is, but a tab is their likeliest separator."""

from tokmill.inputs.formats.csv import Csv


class Tsv(Csv):
    name = "tsv"
    extensions = ("tsv",)
    separators = "\t,;|"
