"""These modules read the columns that hold the pieces of a conversation, in any layout."""
