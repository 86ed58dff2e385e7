"""Reading the tokenizer files of open models. Pickles name `tokenizer_json.from_content`."""
