"""These are the bytes that give JSON its structure, for the kernels that scan it."""

QUOTE = ord('"')
BACKSLASH = ord("\\")
COMMA = ord(",")
COLON = ord(":")
LIST_START = ord("[")
LIST_END = ord("]")
OBJECT_START = ord("{")
OBJECT_END = ord("}")
