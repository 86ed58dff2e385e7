"""Cells are the values of one column. There is a class for each way that formats hold them."""
