"""What formats share: ways to cut a source into blocks."""
