"""Each format of input has one file here."""
