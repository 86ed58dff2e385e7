"""This twin hashes a row's text with Python's own integers."""

MIXER = 0x5851F42D4C957F2D
SPACES_AND_CONTROLS = bytes(range(33))


def row_hash(text):
    """Return the signed 64-bit hash of a text, without the spaces at its end."""
    text = text.rstrip(SPACES_AND_CONTROLS)
    hashed = len(text)
    for at in range(0, len(text), 8):
        word = int.from_bytes(text[at : at + 8], "little")
        hashed = (hashed ^ (hashed >> 29) ^ word) * MIXER % 2**64
    return hashed - 2**64 if hashed >= 2**63 else hashed
