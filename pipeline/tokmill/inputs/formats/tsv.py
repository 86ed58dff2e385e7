"""Tab-separated values, which are read as CSV is."""

from tokmill.inputs.formats.csv import Csv


class Tsv(Csv):
    name = "tsv"
    extensions = ("tsv",)
    separators = "\t,;|"
