"""This package has the parts that drafters are made of."""
