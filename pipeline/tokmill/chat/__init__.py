"""Chat requests: their shapes, the tokens that they are billed for, their limits and prices."""
