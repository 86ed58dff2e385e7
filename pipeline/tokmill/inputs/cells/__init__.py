"""The values of one column, in each of the ways that formats hold them."""
