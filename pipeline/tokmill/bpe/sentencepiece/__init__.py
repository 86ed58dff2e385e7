"""SentencePiece-style BPE merges characters, writes a blank as `▁`, and falls back on bytes."""
