"""Reading the tokenizer files of open models. Pickles name both `from_content` functions."""
