"""What a tokenizer does to text before it splits it: added tokens, a normal form, a prefix."""
